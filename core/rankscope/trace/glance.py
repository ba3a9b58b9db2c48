"""Other names for the scan of a trace's bytes."""

from rankscope.trace._scan import TraceScan as Glance
from rankscope.trace._scan import scan as glance

__all__ = ["Glance", "glance"]
