"""The pod's hottest GPU, and the lowest clock of those that are busy. No I/O."""

from rankscope.messages.gpu_troubles import busy_clock
from rankscope.records.gpu_health import GpuHealth
from rankscope.records.pulses import CELSIUS, CLOCK_MHZ, GPU_READINGS, Sample
from rankscope_sidecar.probes.status import ProbeStatus


class GpuReadings:
    name = GPU_READINGS

    def __init__(self) -> None:
        self._health: dict[tuple[str, int], GpuHealth] = {}

    def heard(self, container: str, status: ProbeStatus) -> None:
        if status.health:
            self._health[container, status.pid] = status.health

    def forget(self, container: str, pid: int) -> None:
        self._health.pop((container, pid), None)

    def read(self) -> list[Sample]:
        celsius = max((health.celsius for health in self._health.values()), default=0)
        clock = min(filter(None, map(busy_clock, self._health.values())), default=0)
        return [Sample(value, name) for name, value in ((CELSIUS, celsius), (CLOCK_MHZ, clock)) if value]
