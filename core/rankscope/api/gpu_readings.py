"""What the driver said of a GPU, as an incident keeps it."""

from typing import Self

from rankscope.api.model import Model
from rankscope.records.gpu_health import GpuHealth


class GpuReadings(Model):
    clock_mhz: int | None = None
    """Its clock."""
    max_clock_mhz: int | None = None
    """Its highest possible clock."""
    celsius: int | None = None
    """Its temperature."""
    watts: int | None = None
    """The power that it draws."""
    limit_watts: int | None = None
    """Its power limit."""
    uncorrected: int | None = None
    """Uncorrectable ECC errors since its last reset."""
    new_corrected: int | None = None
    """Corrected ECC errors in the last five minutes."""
    new_pcie_replays: int | None = None
    """PCIe replays in that time."""
    new_nvlink_errors: int | None = None
    """NVLink errors in that time."""
    xids: list[int] | None = None
    """Its Xids in that time."""

    @classmethod
    def of(cls, health: GpuHealth) -> Self:
        return cls.model_validate({name: getattr(health, name) or None for name in cls.model_fields})
