"""The gauges, one in each file. Each pulse carries their samples, by the gauge's name."""

from collections.abc import Callable, Iterable
from typing import Protocol

from rankscope.records.pulses import Sample
from rankscope_sidecar.gauges import gpu_readings, loader_wait, memory, throughput, wasted_steps
from rankscope_sidecar.probes.status import ProbeStatus


class Gauge(Protocol):
    name: str

    def heard(self, container: str, status: ProbeStatus) -> None:
        """From a trainer's probe, unless a capture is slowing the trainer."""

    def forget(self, container: str, pid: int) -> None:
        """That process has gone."""

    def read(self) -> Iterable[Sample]:
        """For each pulse, so it must not block."""


GAUGES: list[Callable[[], Gauge]] = [
    gpu_readings.GpuReadings,
    loader_wait.LoaderWait,
    memory.Memory,
    throughput.Throughput,
    wasted_steps.WastedSteps,
]
