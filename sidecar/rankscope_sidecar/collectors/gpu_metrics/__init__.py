"""Network and InfiniBand counters."""

from rankscope_sidecar.collectors.gpu_metrics.collector import collect

__all__ = ["collect"]
