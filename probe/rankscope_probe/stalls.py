"""The job's latest stalls, such as its checkpoints. A window of a few seconds would seldom hold one.

The probe's own thread looks about once a second, so the training thread does nothing for this.
"""

from __future__ import annotations

from collections import Counter, deque
from itertools import takewhile
from typing import Callable, NamedTuple, Tuple

from .steps import Source

Places = Tuple[Tuple[str, str, int], ...]  # function, file and line; the outermost first

_MAX_STALLS = 16
_MIN_SECONDS = 0.5
_MIN_STEPS = 4  # to know what is usual
_MAX_SAMPLES = 30  # of one stall
_STEADY_STEPS = 3  # so many long steps in a row are the job's new pace. Two may be an evaluation and a checkpoint.


class Stall(NamedTuple):
    step: int  # the one that it followed
    seconds: float  # beyond a usual step
    places: Places  # where the training thread was most often
    is_on_an_idle_device: bool = False


def _median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]


class StallLog:
    def __init__(self) -> None:
        self._ended: deque[Stall] = deque(maxlen=_MAX_STALLS)
        self._source: Source | None = None
        self._samples: Counter[Places] = Counter()
        self._by_work: Counter[bool | None] = Counter()  # the same samples
        self._first_sample = 0.0
        self.step, self.stepped_at, self.usual_seconds = 0, 0.0, 0.0
        self.plain_seconds = 0.0  # of a step with no pause in it, even if every other one has one
        self.steady_seconds = 0.0  # of a step, for the first while after the job has become much slower

    def look(
        self, source: Source | None, now: float, sample: Callable[[], Places], has_work: bool | None = None
    ) -> None:
        """`sample` is called only while a step is overdue. `has_work` is of the device, if that is known."""
        if source is not self._source:
            self._source, self.usual_seconds, self.steady_seconds, self.plain_seconds = source, 0.0, 0.0, 0.0
            self._ended.clear()
            self._samples.clear()
        if source is None:
            return
        step, times = source.step, list(source.times.copy())
        if step != self.step:
            if self._samples:
                self._note(times[-1] - self.stepped_at - (step - self.step) * self.usual_seconds)
            self.step, self.stepped_at = step, times[-1]
            self._learn([later - earlier for earlier, later in zip(times, times[1:])])
        if self.is_overdue(now - self.stepped_at) and sum(self._samples.values()) < _MAX_SAMPLES:
            if not self._samples:
                self._first_sample, self._by_work = now, Counter()
            self._samples[() if has_work else sample()] += 1
            self._by_work[has_work] += 1

    def is_overdue(self, seconds: float) -> bool:
        return bool(self.usual_seconds) and self._is_long(seconds)

    def _is_long(self, seconds: float) -> bool:
        return seconds > 1.5 * self.usual_seconds + _MIN_SECONDS / 4

    def _learn(self, gaps: list[float]) -> None:
        """The median of the latest steps follows a slowdown only after half of them."""
        self.usual_seconds, self.steady_seconds = _median(gaps) if len(gaps) >= _MIN_STEPS else 0.0, 0.0
        self.plain_seconds = sorted(gaps)[(len(gaps) - 1) // 2] if self.usual_seconds else 0.0
        slow = list(takewhile(self._is_long, reversed(gaps))) if self.usual_seconds else []
        if len(slow) >= _STEADY_STEPS:
            self.usual_seconds = self.steady_seconds = self.plain_seconds = _median(slow)
            while self._ended and self._ended[-1].step >= self.step - len(slow):
                self._ended.pop()

    def _note(self, seconds: float) -> None:
        if stall := self._stall(seconds):
            self._ended.append(stall)
        self._samples.clear()

    def _stall(self, seconds: float) -> Stall | None:
        places = self._samples.most_common(1)[0][0] if self._samples else ()
        # A process that was stopped or frozen is sampled only as it wakes, wherever it happens to be.
        went_on = self.stepped_at + seconds > self._first_sample + self.usual_seconds / 4 + _MIN_SECONDS / 5
        seconds *= 1 - self._by_work[True] / max(1, sum(self._by_work.values()))  # a wait for the device is no loss
        stall = Stall(self.step, seconds, places, self._by_work[False] > self._by_work[None])
        return stall if places and went_on and seconds >= _MIN_SECONDS else None

    @property
    def is_stalled(self) -> bool:
        return bool(self._samples)

    def stalls(self, now: float) -> list[Stall]:
        """One that has not ended counts as far as it has come."""
        going_on = self._stall(now - self.stepped_at - self.usual_seconds)
        return [*self._ended, *([going_on] if going_on else [])]
