"""spec.collectors.torch"""

from typing import Annotated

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
    """Ask for each allocation of tensor memory. Torch 2.13 records none on demand; the status then says so."""
    flops: bool = False
    """Ask for estimates of floating-point operations, which implies shapes. Torch 2.13 writes none to a trace."""
    modules: bool = False
    """Record the module hierarchy. Torch does this for TorchScript models only."""
    gpu_buffer_mb: Annotated[int, Field(ge=1, le=65536, alias="gpuBufferMB")] = 128
    """Host memory, in MB per process, for GPU events. Collection stops early when it is full."""
