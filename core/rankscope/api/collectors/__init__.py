"""The profilers that a ProfileSession can ask for, one model each."""

from typing import Any, get_args

from pydantic import ConfigDict

from rankscope.api.collectors.ascend import Ascend
from rankscope.api.collectors.files import Files
from rankscope.api.collectors.gpu_metrics import GpuMetrics
from rankscope.api.collectors.nsys import Nsys
from rankscope.api.collectors.pyspy import Pyspy
from rankscope.api.collectors.torch import Torch
from rankscope.api.collectors.xla import Xla
from rankscope.api.model import Collector, Model, rule, rules

__all__ = ["MODELS", "Collectors", "Torch"]

_CONFLICTS = [
    ("torch", "nsys", "CUPTI takes one subscriber"),
    ("xla", "nsys", "CUPTI takes one subscriber"),
    ("torch", "ascend", "torch_npu takes Kineto's variable for another profiler's"),
    ("nsys", "ascend", "a pod is prepared for one of them"),
]


class Collectors(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            *(
                rule(
                    f"!(has(self.{field}) && has(self.{other}))",
                    f"{field} and {other} cannot run together: {why}",
                    other,
                )
                for field, other, why in _CONFLICTS
            )
        )
    )

    torch: Torch | None = None
    """PyTorch's profiler (Kineto): operators, kernels and collectives of every rank."""
    pyspy: Pyspy | None = None
    """Python stacks of any running pod, through an ephemeral container. It finds the cause of a hang."""
    xla: Xla | None = None
    """The profiler server of JAX or PyTorch/XLA."""
    nsys: Nsys | None = None
    """Nsight Systems. The pod must have been created with the annotation rankscope.dev/nsys: enabled."""
    ascend: Ascend | None = None
    """torch_npu's profiler, by steps. The pod must have been created with rankscope.dev/ascend: enabled."""
    files: Files | None = None
    """What the job's own profiler writes into the shared folder."""
    gpu_metrics: GpuMetrics | None = None
    """The GPUs' figures from dcgm-exporter, and network and InfiniBand counters."""

    def chosen(self) -> dict[str, dict[str, Any]]:
        """Each collector that runs, with its options."""
        return self.as_json() or {"torch": Torch().as_json()}


MODELS: dict[str, type[Collector]] = {
    field.alias or name: get_args(field.annotation)[0] for name, field in Collectors.model_fields.items()
}
