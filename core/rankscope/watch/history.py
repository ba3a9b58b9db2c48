"""What a job's time line shows besides its ledger: steps, readings, late ranks and captures. No I/O."""

from collections.abc import Callable, Iterable, Mapping
from heapq import nlargest
from math import inf
from typing import TypeVar

from msgspec.structs import replace

from rankscope.records.growth import MEMORY, Resource
from rankscope.records.job_history import MAX_LATE_RANKS, JobHistory, LateRank, LateSpan, Readings, StepSpan
from rankscope.records.pulses import CELSIUS, CLOCK_MHZ, GPU_READINGS, Steps
from rankscope.watch.members import PodView
from rankscope.watch.thinning import MAX_SPANS, Span, thinned

_Span = TypeVar("_Span", bound=Span)

_STEPS_SECONDS = 2.0  # shorter spans of steps are joined at once
_SPARE_SECONDS, _ALIKE = 10.0, 0.03
_READ_SECONDS = 5.0
_PODS_A_SECOND = 500  # that are read, so that a large job is read less often
_LATE_SECONDS = 5.0  # a shorter gap between two rounds is none
_MAX_CAPTURES = 100


class History:
    def __init__(self) -> None:
        self._steps: list[StepSpan] = []
        self._readings: list[Readings] = []
        self._lateness: list[LateSpan] = []
        self._stored = JobHistory()
        self._read_at: float | None = None

    def stepped(self, steps: Steps) -> None:
        span = StepSpan(steps.start, steps.end, steps.seconds, steps.count, steps.seconds / steps.count)
        seconds = span.end - self._steps[-1].start if self._steps else inf
        # Once the series is nearly full, like neighbours would soon be joined anyway, and at a far higher cost.
        is_spare = len(self._steps) > MAX_SPANS * 0.8 and self._steps[-1].differs(span) < _ALIKE
        _add(
            self._steps, span, joins=seconds <= (_SPARE_SECONDS if is_spare else _STEPS_SECONDS) and not steps.is_first
        )

    def compared(self, start: float, end: float, shares: Mapping[int, float], node_of: Callable[[int], str]) -> None:
        """`shares` has the ranks that were late in that time."""
        latest = nlargest(MAX_LATE_RANKS, shares, key=shares.__getitem__)
        last = self._lateness[-1] if self._lateness else LateSpan(0, 0)
        follows = start - last.end < max(_LATE_SECONDS, (end - start) / 2)
        ranks = tuple(LateRank(rank, shares[rank], node_of(rank)) for rank in latest)
        span = LateSpan(last.end if follows else start, end, ranks)
        _add(self._lateness, span, joins=follows and not ranks and not last.ranks)

    def read(self, pods: Mapping[str, PodView], now: float) -> None:
        if self._read_at is not None and now - self._read_at < max(_READ_SECONDS, len(pods) / _PODS_A_SECOND):
            return
        since, self._read_at = self._read_at or now, now
        readings = _readings(since, now, [pod for pod in pods.values() if pod.ranks and pod.is_fresh(now)])
        if now > since and readings != Readings(since, now):
            last = self._readings[-1] if self._readings else None
            _add(self._readings, readings, joins=last is not None and last.end == since and not last.differs(readings))

    def take_up(self, stored: JobHistory) -> None:
        """What an earlier controller wrote. The sidecars have told of its latest steps again."""
        self._steps = _after(stored.steps, self._steps)
        self._readings = _after(stored.readings, self._readings)
        self._lateness = _after(stored.lateness, self._lateness)
        self._stored = JobHistory(captures=stored.captures, groups=stored.groups)

    def as_stored(self, known: JobHistory) -> JobHistory:
        """`known` has the phases, and the captures and groups that the job remembers now."""
        first = known.captures[0][0] if known.captures else float("inf")
        captures = [*(span for span in self._stored.captures if span[1] < first), *known.captures][-_MAX_CAPTURES:]
        self._stored = JobHistory(captures=captures, groups=known.groups or self._stored.groups)
        series = {"steps": self._steps[:], "readings": self._readings[:], "lateness": self._lateness[:]}
        return replace(self._stored, phases=known.phases, **series)


def _add(spans: list[_Span], span: _Span, joins: bool) -> None:
    spans.append(spans.pop().joined(span) if joins and spans else span)
    if len(spans) > MAX_SPANS:
        spans[:] = thinned(spans)


def _after(stored: list[_Span], own: list[_Span]) -> list[_Span]:
    until = stored[-1].end if stored else 0
    return thinned([*stored, *(span for span in own if (span.start + span.end) / 2 > until)])


def _readings(start: float, end: float, pods: Iterable[PodView]) -> Readings:
    held = dict.fromkeys((Resource.HOST.value, Resource.DEVICE.value), 0.0)
    celsius, clocks, faulty = 0.0, [], 0
    for pod in pods:
        gauges = pod.pulse.gauges if pod.pulse else {}
        faulty += len(pod.faulty_gpus)
        for sample in gauges.get(MEMORY, ()):
            if sample.peers and sample.of in held:
                held[sample.of] = max(held[sample.of], sample.peers.most)
        for sample in gauges.get(GPU_READINGS, ()):
            if sample.of == CELSIUS:
                celsius = max(celsius, sample.value)
            elif sample.of == CLOCK_MHZ and sample.value > 0:
                clocks.append(sample.value)
    return Readings(start, end, held[Resource.HOST], held[Resource.DEVICE], celsius, min(clocks, default=0), faulty)
