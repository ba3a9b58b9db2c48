"""A job's step times of the last while, for its charts. It takes 40 kB however long the job runs. No I/O."""

from array import array
from bisect import bisect_left
from math import inf
from statistics import median_high

import numpy as np

from rankscope.api.watch import StepSeries
from rankscope.records.pulses import Steps
from rankscope.run.decisions.status import moment

_MAX_POINTS = 2400
_POINT_SECONDS = 1.0
_INTERVALS, _MAX_INTERVALS = (2, 4, 8, 16, 32), 90


class Timeline:
    def __init__(self) -> None:
        self._ends, self._seconds, self._counts = array("d"), array("f"), array("i")  # captured counts are negative

    @property
    def end(self) -> float:
        return self._ends[-1] if self._ends else 0

    def add(self, steps: Steps) -> None:
        count = min(steps.count, 2**24) * (-1 if steps.is_captured else 1)
        fits = bool(self._ends) and self._seconds[-1] + steps.seconds <= _POINT_SECONDS and not steps.is_first
        if fits and self._counts[-1] * count > 0 and abs(self._counts[-1]) < 2**24:
            self._ends[-1] = steps.end
            self._seconds[-1] += steps.seconds
            self._counts[-1] += count
            return
        self._ends.append(steps.end)
        self._seconds.append(steps.seconds)
        self._counts.append(count)
        if len(self._ends) > _MAX_POINTS + 100:
            del self._ends[:100], self._seconds[:100], self._counts[:100]

    def between(self, start: float, end: float) -> list[Steps]:
        """With at least some steps before the start, however long they are."""
        first = max(0, bisect_left(self._ends, start) - 10)
        return [
            Steps(self._ends[at], max(1e-6, round(self._seconds[at], 6)), abs(self._counts[at]), self._counts[at] < 0)
            for at in range(first, bisect_left(self._ends, end))
        ]

    def series(self, now: float) -> StepSeries | None:
        """A step counts in every interval that it overlaps, so that a long one leaves no gap."""
        if not self._ends:
            return None
        span = now - (self._ends[0] - self._seconds[0])
        interval = next((seconds for seconds in _INTERVALS if seconds * _MAX_INTERVALS >= span), _INTERVALS[-1])
        end, size = now // interval * interval, min(int(span // interval) + 1, _MAX_INTERVALS)
        seconds, steps = np.diff(self._done_by(end - interval * np.arange(size, -1, -1))).tolist()
        micros = (
            str(round(1e6 * time / count)) if time > 1e-4 else "" for time, count in zip(seconds, steps, strict=True)
        )
        return StepSeries(end=moment(end), interval_seconds=interval, micros=",".join(micros))

    def _done_by(self, moments: np.ndarray) -> np.ndarray:
        """The seconds of steps, and the steps, up to each moment."""
        ends, points = np.array(self._ends), np.abs(np.array([self._seconds, self._counts], float))
        at = np.minimum(ends.searchsorted(moments), len(ends) - 1)
        left = ((ends[at] - moments) / np.maximum(points[0, at], 1e-9)).clip(0, 1)
        return np.asarray(points.cumsum(axis=1)[:, at] - left * points[:, at])

    def step_seconds(self, before: float = inf) -> float | None:
        """The median of the latest, without those of a capture."""
        last, steps = bisect_left(self._ends, before), []
        for at in range(last - 1, max(last - 60, 0) - 1, -1):
            if (count := self._counts[at]) > 0:
                steps.append(self._seconds[at] / count)
                if len(steps) == 9:
                    break
        return median_high(steps) if steps else None
