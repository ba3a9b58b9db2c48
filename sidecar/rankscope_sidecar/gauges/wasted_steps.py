"""Each rank's latest runs of steps that teach nothing. No I/O."""

import time
from collections.abc import Callable

from rankscope.records.protocol import MAX_PROCESSES
from rankscope.records.pulses import Sample
from rankscope.records.wasted_steps import LOSSES, UPDATES, WASTED_STEPS, BadRun
from rankscope_sidecar.probes.status import ProbeStatus


class WastedSteps:
    name = WASTED_STEPS

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._statuses: dict[tuple[str, int], ProbeStatus] = {}

    def heard(self, container: str, status: ProbeStatus) -> None:
        if status.learning:
            self._statuses[container, status.pid] = status
        else:
            self.forget(container, status.pid)

    def forget(self, container: str, pid: int) -> None:
        self._statuses.pop((container, pid), None)

    def read(self) -> list[Sample]:
        """First the number of ranks that look. A run's sample has its place among them."""
        now, samples = self._clock(), [Sample(len(self._statuses))]
        for place, status in enumerate(self._statuses.values()):
            assert status.learning
            for kind, runs in (LOSSES, status.learning.losses), (UPDATES, status.learning.updates):
                for run in runs:
                    ages = max(0, now - run.start), None if run.end is None else max(0, now - run.end)
                    told = BadRun(status.rank[0], run.first_step, run.last_step, run.good_step, run.looks, *ages)
                    samples.append(Sample(place, kind, run=told))
        return samples[:MAX_PROCESSES] if self._statuses else []
