"""spec.collectors.torch"""

from typing import Annotated, Literal

from pydantic import Field

from rankscope.api.model import Collector


class Torch(Collector):
    has_every_rank = True
    needs_polling = True

    shapes: bool = False
    """Record the shapes of each operator's inputs."""
    stacks: bool = False
    """Record Python call stacks. This is the costliest option, in trace size and in step time."""
    memory: bool = False
    """Record each allocation of tensor memory. This takes torch.profiler, and so the probe."""
    flops: bool = False
    """Estimate each operator's floating-point operations, which implies shapes. This takes torch.profiler too."""
    modules: bool = False
    """Record the module hierarchy. Torch does this for TorchScript models only."""
    gpu_buffer_mb: Annotated[int, Field(ge=1, le=65536, alias="gpuBufferMB")] = 128
    """Host memory, in MB per process, for GPU events. Collection stops early when it is full."""
    method: Literal["auto", "profiler"] | None = None
    """How to record. auto, the default, takes Kineto's daemon mode where that works; profiler takes torch.profiler."""
