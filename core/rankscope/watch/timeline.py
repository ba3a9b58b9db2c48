"""A job's step times of the last while, for its charts. It takes 40 kB however long the job runs. No I/O."""

from array import array
from bisect import bisect_left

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
        start, seconds, steps = end - size * interval, [0.0] * size, [0.0] * size
        for at in range(bisect_left(self._ends, start), len(self._ends)):
            last, length = self._ends[at] - start, self._seconds[at]
            for slot in range(max(int((last - length) // interval), 0), min(int(last // interval) + 1, size)):
                overlap = min(last, (slot + 1) * interval) - max(last - length, slot * interval)
                seconds[slot] += overlap
                steps[slot] += overlap / length * abs(self._counts[at]) if length else 0
        micros = (
            str(round(1e6 * time / count)) if count > 0 else "" for time, count in zip(seconds, steps, strict=True)
        )
        return StepSeries(end=moment(end), interval_seconds=interval, micros=",".join(micros))

    def step_seconds(self, before: float = float("inf")) -> float | None:
        """The median of the latest, without those of a capture."""
        some = slice(max((last := bisect_left(self._ends, before)) - 60, 0), last)
        latest = zip(self._seconds[some], self._counts[some], strict=True)
        steps = sorted([seconds / count for seconds, count in latest if count > 0][-9:])
        return steps[len(steps) // 2] if steps else None
