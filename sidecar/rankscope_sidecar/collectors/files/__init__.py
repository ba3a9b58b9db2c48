"""What the job's own profiler writes."""

from rankscope_sidecar.collectors.files.collector import collect

__all__ = ["collect"]
