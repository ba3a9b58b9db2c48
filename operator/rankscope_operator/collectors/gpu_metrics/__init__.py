"""The GPUs' figures, from NVIDIA's dcgm-exporter."""

from rankscope_operator.collectors.gpu_metrics.collector import observe

__all__ = ["observe"]
