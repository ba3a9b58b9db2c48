"""Each rank's latest runs of steps that teach nothing. No I/O."""

import time
from collections import deque
from collections.abc import Callable, Iterator

from rankscope.records.protocol import MAX_PROCESSES
from rankscope.records.pulses import Sample
from rankscope.records.wasted_steps import KINDS, WASTED_STEPS, BadRun
from rankscope_sidecar.probes.status import ProbeStatus

_REMEMBERED_SECONDS = 180.0  # after a process's end, since its last words may be that it has recovered


class WastedSteps:
    name = WASTED_STEPS

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._statuses: dict[tuple[str, int], ProbeStatus] = {}
        self._left = deque[tuple[float, ProbeStatus]](maxlen=MAX_PROCESSES)

    def heard(self, container: str, status: ProbeStatus) -> None:
        if status.learning:
            self._statuses[container, status.pid] = status
        else:
            self._statuses.pop((container, status.pid), None)

    def forget(self, container: str, pid: int) -> None:
        if status := self._statuses.pop((container, pid), None):
            self._left.append((self._clock(), status))

    def read(self) -> list[Sample]:
        """First the number of ranks that look. A run's sample has its place among them, and those that left."""
        now = self._clock()
        ranks = [(status, False) for status in self._statuses.values()]
        ranks += [(status, True) for at, status in self._left if now - at < _REMEMBERED_SECONDS]
        runs = [Sample(place, kind, run=run) for place, rank in enumerate(ranks) for kind, run in _runs(*rank, now)]
        return [Sample(len(self._statuses)), *runs][:MAX_PROCESSES] if self._statuses or runs else []


def _runs(status: ProbeStatus, has_left: bool, now: float) -> Iterator[tuple[str, BadRun]]:
    for kind in KINDS:
        for run in getattr(status.learning, kind):
            ages = max(0, now - run.start), None if run.end is None else max(0, now - run.end)
            yield kind, BadRun(status.rank[0], run.first_step, run.last_step, run.good_step, run.looks, *ages, has_left)
