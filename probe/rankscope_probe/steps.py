"""What counts as one step of the job. No I/O.

Everything that recurs is counted from the start of the process: each optimizer, each loader, and the collectives. So
ranks that work together have the same numbers, whenever the choice between these sources is made.
"""

from __future__ import annotations

from collections import Counter, deque
from typing import Collection, Sequence

OPTIMIZER, LOADER, COLLECTIVES = "optimizer", "loader", "collectives"  # in the order of preference

_RECENT = 32
_RAREST_RATIO = 16  # a source that is rarer than this beside its like is an occasional task, and not the iteration
_RAREST_COLLECTIVE_RATIO = 256  # once in a step, beside one in a loop over the layers
_LONGEST_PAUSE_SECONDS = 30.0  # after this, as in a long evaluation, the next kind of source takes over
_LONGEST_FIRST_STEP_SECONDS = 300.0
_MAX_MICRO_BATCHES = 512
_LOOKS = 8
_BURST_RATIO = 4  # of the mean step to the median one


class Source:
    __slots__ = ("calls", "every", "kind", "looks", "order", "queued_seconds", "since", "times")

    def __init__(self, kind: str, order: int, now: float, every: int = 1) -> None:
        self.kind = kind
        self.order = order  # in which the sources were first seen
        self.since = now
        self.every = every  # how many calls make one step
        self.calls = 0
        self.times: deque[float] = deque(maxlen=_RECENT + 1)  # when its latest steps ended
        self.looks: deque[tuple[int, float]] | None = None  # a step and its end, about once a second
        self.queued_seconds = 0.0  # of a step, if the host queues many at once and then waits for them all

    @property
    def step(self) -> int:
        return self.calls // self.every

    @property
    def last(self) -> float:
        return self.times[-1]

    @property
    def period(self) -> float | None:
        times = self.times
        return (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else None

    @property
    def usual_seconds(self) -> float | None:
        """Of a step. Pauses that recur count, and a single stall does not."""
        return self.queued_seconds or _mean_step([(seconds, 1) for seconds in self._gaps()])

    def _gaps(self) -> list[float]:
        times = list(self.times.copy())  # with no GIL, only a copy is taken in one piece
        return sorted(later - earlier for earlier, later in zip(times, times[1:]))

    def look_for_bursts(self) -> None:
        """A burst may be longer than `times`, which then shows only how long a step takes to queue."""
        looks = self.looks = self.looks or deque(maxlen=_LOOKS + 1)
        if looks and looks[-1][0] == self.step:
            return
        looks.append((self.step, self.last))
        spans = [(end - start, last - first) for (first, start), (last, end) in zip(looks, list(looks)[1:])]
        mean, gaps = _mean_step(sorted(spans)) or 0.0, self._gaps()
        self.queued_seconds = mean if len(spans) > 1 and mean > _BURST_RATIO * gaps[len(gaps) // 2] else 0.0


def _mean_step(spans: list[tuple[float, int]]) -> float | None:
    """Each has its seconds and its steps, and the longest is last. That one is left out if it is a stall."""
    if len(spans) > 1 and spans[-1][0] > 3 * spans[-2][0]:
        spans = spans[:-1]
    return max(0.0, sum(seconds for seconds, _ in spans) / sum(count for _, count in spans)) if spans else None


def choose(sources: Collection[Source], has_an_optimizer: bool) -> Source | None:
    """The source whose steps are the job's iterations, or None if that cannot be told yet."""
    stepped = [source for source in sources if source.times]
    latest = max((source.last for source in stepped), default=0.0)
    for kind in (OPTIMIZER, LOADER, COLLECTIVES):
        if alike := [source for source in stepped if source.kind == kind]:
            source = _ending_the_cycle(alike)
            timeout = _LONGEST_FIRST_STEP_SECONDS if source.period is None else 4 * source.period
            if latest - source.last <= max(timeout, _LONGEST_PAUSE_SECONDS):
                return source
        elif kind == OPTIMIZER and has_an_optimizer and not any(map(_outlasts_a_first_step, stepped)):
            return None  # gradients are being accumulated
    return None


def _outlasts_a_first_step(source: Source) -> bool:
    return source.step > _MAX_MICRO_BATCHES or source.last - source.since > _LONGEST_FIRST_STEP_SECONDS


def _ending_the_cycle(alike: Sequence[Source]) -> Source:
    """Of those that take turns, the rarest sets the beat. Of equals, the one that came last ends the iteration."""
    if len(alike) == 1:
        return alike[0]
    newest = max(alike, key=lambda source: source.last)
    usual = newest.period or min(filter(None, (source.period for source in alike)), default=float("inf"))
    periods = {source: source.period or usual for source in alike}
    live = [source for source in alike if newest.last - source.last <= 2 * max(periods[source], usual)]
    fastest = min(periods[source] for source in live)
    regular = [source for source in live if periods[source] <= _RAREST_RATIO * fastest]
    rarest = max(regular, key=periods.__getitem__)
    equals = [
        source for source in regular if abs(source.step - rarest.step) <= 1 or periods[source] >= 0.7 * periods[rarest]
    ]
    return max(equals, key=lambda source: source.order)


def collectives_in_a_step(sites: Sequence[tuple[int, bool]]) -> int | None:
    """`sites` has where each of the latest collectives was called from, and whether that was inside a module.

    A module runs once in a forward pass, so its calls show the step best. Otherwise the rarest regular call does.
    """
    counts = Counter(sites)
    most = max(counts.values(), default=0)
    regular = [site for site, count in counts.items() if count >= max(3, most / _RAREST_COLLECTIVE_RATIO)]
    gaps = {site: _steady_gap(site, sites) for site in regular}
    steady = {site: gap for site, gap in gaps.items() if gap}
    in_modules = [gap for (_, is_in_a_module), gap in steady.items() if is_in_a_module]
    return max(in_modules or steady.values(), default=None)


def _steady_gap(site: tuple[int, bool], sites: Sequence[tuple[int, bool]]) -> int | None:
    """None for a call that has stopped coming, as those of the set-up have."""
    places = [at for at, other in enumerate(sites) if other == site]
    gap = Counter(later - earlier for earlier, later in zip(places, places[1:])).most_common(1)[0][0]
    return gap if len(sites) - places[-1] <= 2 * gap + 1 else None
