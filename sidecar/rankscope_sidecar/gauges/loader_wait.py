"""The share of their time that the pod's ranks wait for batches, over their latest steps. No I/O."""

from collections import defaultdict, deque

from rankscope.records.pulses import LOADER_WAIT, Sample
from rankscope_sidecar.probes.status import ProbeStatus

_MIN_STEPS = 10
_MAX_STEPS = 100
_START_STEPS = 3  # in which a loader starts its workers


class LoaderWait:
    name = LOADER_WAIT

    def __init__(self) -> None:
        self._steps = defaultdict[tuple[str, int], deque[tuple[float, float]]](lambda: deque(maxlen=_MAX_STEPS))

    def heard(self, container: str, status: ProbeStatus) -> None:
        if (status.step or 0) - len(status.new_steps) >= _START_STEPS and status.step_source == "optimizer":
            timed = [(marks.seconds, marks.loading) for marks in status.new_steps if marks.loading is not None]
            self._steps[container, status.pid].extend(timed)

    def forget(self, container: str, pid: int) -> None:
        self._steps.pop((container, pid), None)

    def read(self) -> list[Sample]:
        """Of the rank that waits most, since the others wait for it."""
        sums = (tuple(map(sum, zip(*steps, strict=True))) for steps in self._steps.values() if len(steps) >= _MIN_STEPS)
        shares = [min(round(waited / seconds, 3), 1) for seconds, waited in sums if seconds > 0]
        return [Sample(max(shares))] if shares else []
