"""The samples and tokens that the pod's ranks train on in a second, over about the last half minute. No I/O."""

from collections import defaultdict, deque
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from rankscope.records.pulses import Sample
from rankscope.records.work import READERS, REPLICAS, SAMPLES, THROUGHPUT, TOKENS, Work
from rankscope_sidecar.probes.status import ProbeStatus

_MIN_INTERVALS, _MAX_INTERVALS = 3, 30


class _Interval(NamedTuple):
    seconds: float
    work: Work


class Throughput:
    name = THROUGHPUT

    def __init__(self) -> None:
        self._last: dict[tuple[str, int], tuple[int, float]] = {}
        self._intervals = defaultdict[tuple[str, int], deque[_Interval]](lambda: deque(maxlen=_MAX_INTERVALS))

    def heard(self, container: str, status: ProbeStatus) -> None:
        key, step = (container, status.pid), status.step or 0
        (earlier, then), self._last[key] = self._last.get(key, (step, 0)), (step, status.step_at)
        # There are many more steps after a capture, of which nothing is heard.
        if (work := status.work) and 0 < step - earlier <= 1.1 * work.steps + 1 and status.step_at > then:
            self._intervals[key].append(_Interval(status.step_at - then, replace(work, steps=step - earlier)))

    def forget(self, container: str, pid: int) -> None:
        self._last.pop((container, pid), None)
        self._intervals.pop((container, pid), None)

    def read(self) -> list[Sample]:
        if not (ranks := [rank for rank in self._intervals.values() if len(rank) >= _MIN_INTERVALS]):
            return []

        def mean(name: str) -> Sample:
            totals = (sum(work.steps * getattr(work, name) for _, work in rank) for rank in ranks)
            rates = (total / sum(seconds for seconds, _ in rank) for total, rank in zip(totals, ranks, strict=True))
            return Sample(min(round(fmean(rates), 3), 1e30), name)

        replicas = max(rank[-1].work.replicas for rank in ranks)
        return [mean(SAMPLES), mean(TOKENS), Sample(len(ranks), READERS), Sample(replicas, REPLICAS)]
