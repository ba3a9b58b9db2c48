"""PyTorch's profiler."""

from rankscope_sidecar.collectors.torch.collector import collect

__all__ = ["collect"]
