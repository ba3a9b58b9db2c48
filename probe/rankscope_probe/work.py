"""How many samples and tokens a step trains on. The loaders' batches are counted anyway, so few are looked at."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from types import FrameType
from typing import Any, NamedTuple

from . import hooks
from .batch_shapes import Shapes, sampling_of
from .shield import tolerating
from .steps import LOADER, OPTIMIZER, Source

_MAX_LOADERS = 16
_KEPT_INTERVALS = 512
_MEMORY = 0.8  # of how regular a loader was, at each turn
_REGULAR, _REGULAR_BESIDE_THE_BEST = 0.15, 0.7  # in how many of the steps a loader that feeds the training has a batch
_STEADY_LOOKS, _STEADY_TURNS = 4, 4  # after so many batches that are alike, one in so many turns is looked at
_STEADY = 0.05  # of a step


class Interval(NamedTuple):
    """Between two turns. The amounts are for each of its steps."""

    steps: int
    samples: float
    tokens: float
    replicas: int


class _Loader:
    def __init__(self) -> None:
        self.calls: int | None = None  # at the end of the last interval
        self.regularity = 0.0
        self.size = 0, 0
        self.alike = self.replicas = 0


class Work:
    def __init__(self, torch: Any, sources: dict[int, Source]) -> None:
        self.latest: Interval | None = None
        self._shapes, self._sources = Shapes(torch), sources
        self._loaders: dict[Source, _Loader] = {}
        self._intervals: deque[tuple[float, Interval]] = deque(maxlen=_KEPT_INTERVALS)
        self._source: Source | None = None
        self._step = self._turns = 0
        self._is_steady, self._seconds = False, 0.0
        self._regularity = 0.0  # of a loader that has had a batch in every step

    def look_at_a_batch(self, key: int, iterator: dict[str, Any], call: FrameType) -> None:
        """On the job's thread. `call` is the iterator's `__next__`, which has the batch."""
        with tolerating(Exception):
            if (loader := self._loaders.get(self._sources[key])) and "data" in (names := call.f_locals):
                batch_size, loader.replicas = sampling_of(iterator)
                size = self._shapes.of(names["data"], batch_size)
                loader.size, loader.alike = size, loader.alike + 1 if size == loader.size else 0

    def follow(self, source: Source | None, is_wanted: bool, has_an_optimizer: bool) -> None:
        """At each report. A long evaluation's batches are steps to the probe, and no work."""
        hooks.look_at_a_batch = self.look_at_a_batch
        if not is_wanted or source is None or (has_an_optimizer and source.kind != OPTIMIZER):
            self._source = self.latest = None
            return
        # While neither the batches nor the steps change, most turns have nothing to add.
        self._turns += 1
        seconds = source.times[-1] - source.times[-2] if len(source.times) > 1 else 0
        is_steady = self._is_steady and source is self._source and abs(seconds - self._seconds) < _STEADY * seconds
        if is_steady and self._turns % _STEADY_TURNS:
            return
        keys = {other: key for key, other in list(self._sources.items()) if other.kind == LOADER and other.times}
        recent = sorted(keys, key=lambda loader: -loader.last)[:_MAX_LOADERS]
        self._loaders = {other: self._loaders.get(other) or _Loader() for other in recent}
        step, ends = source.step, source.times.copy()
        if source is not self._source or step != self._step:
            steps = step - self._step if source is self._source else 0
            self._source, self._step = source, step
            self._end_an_interval(steps, ends[-2] if len(ends) > 1 else 0, ends[-1])
        self._is_steady = all(
            loader.alike >= _STEADY_LOOKS for loader in self._loaders.values() if loader.regularity > 1
        )
        self._is_steady &= self.latest is not None or not keys
        self._seconds, hooks.batches_wanted = seconds, {keys[other] for other in recent}

    def _end_an_interval(self, steps: int, last_began: float, end: float) -> None:
        batches: dict[_Loader, int] = {}
        for other, loader in self._loaders.items():
            calls, times = other.calls, list(other.times.copy())
            earlier, loader.calls = loader.calls, calls - (len(times) - bisect_right(times, end))
            if steps and earlier is not None:
                batches[loader] = max(0, loader.calls - earlier)
            loader.regularity = _MEMORY * loader.regularity + (times[-1] > last_began)
        self._regularity = _MEMORY * self._regularity + 1
        best = max((loader.regularity for loader in batches), default=0)
        least = max(_REGULAR * self._regularity, _REGULAR_BESIDE_THE_BEST * best)
        training = [loader for loader in batches if loader.regularity >= least]
        if not training or not all(loader.size[0] for loader in training):
            self.latest = None
            return
        samples, tokens = (sum(batches[loader] * loader.size[at] for loader in training) / steps for at in (0, 1))
        self.latest = Interval(steps, round(samples, 3), round(tokens, 3), max(loader.replicas for loader in training))
        self._intervals.append((end, self.latest))

    def since(self, moment: float) -> Interval | None:
        """The mean of the intervals that have ended since."""
        found = [interval for end, interval in self._intervals.copy() if end >= moment]
        if not (steps := sum(interval.steps for interval in found)):
            return self.latest if self._is_steady else None
        samples = sum(interval.steps * interval.samples for interval in found) / steps
        tokens = sum(interval.steps * interval.tokens for interval in found) / steps
        return Interval(steps, round(samples, 3), round(tokens, 3), found[-1].replicas)
