"""spec.collectors.nsys"""

from typing import Annotated

from pydantic import Field

from rankscope.api.model import Collector

_Api = Annotated[str, Field(max_length=32, pattern=r"^[a-z][-a-z0-9]*$")]


class Nsys(Collector):
    trace: Annotated[list[_Api], Field(min_length=1, max_length=16)] | None = None
    """The APIs to trace. The pod's rankscope.dev/nsys-trace fixes them at launch; the status says if they differ."""
    cuda_memory_usage: bool | None = None
    """Track GPU memory. The pod's rankscope.dev/nsys-cuda-memory-usage fixes it; the status says if it differs."""
    gpu_metrics: bool = False
    """Sample the GPUs' counters, from one pod on each node. It needs SYS_ADMIN, or a driver that lets any user."""
    nic_metrics: bool = False
    """Sample the network cards' counters, from one pod on each node."""
    cpu_sampling: bool = False
    """Sample CPU stacks and context switches. It needs perf_event_open."""
