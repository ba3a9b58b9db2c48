"""spec.collectors.gpuMetrics"""

from rankscope.api.model import Collector


class GpuMetrics(Collector):
    needs_a_rank = False

    gpus: bool = True
    """Read dcgm-exporter. Turn it off to get only the network's counters, as on a cluster without NVIDIA GPUs."""
    infiniband: bool = True
    """Read the counters of the InfiniBand and RoCE ports that each pod can see."""
