"""Python stacks, from py-spy."""

from rankscope_sidecar.collectors.pyspy.collector import collect

__all__ = ["collect"]
