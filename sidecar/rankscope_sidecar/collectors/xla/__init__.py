"""The profiler server of JAX or PyTorch/XLA."""

from rankscope_sidecar.collectors.xla.collector import collect

__all__ = ["collect"]
