"""Sets of time, as sorted intervals that do not touch."""

from array import array
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Intervals:
    starts: Floats
    ends: Floats

    @classmethod
    def of(cls, starts: Floats, ends: Floats, *, bridge: float = 0) -> "Intervals":
        """The union of any intervals, with gaps up to `bridge` closed. The arrays are sorted in place."""
        # The two can be sorted apart: a gap lies wherever the n-th end comes before the next start.
        starts.sort(kind="stable")
        ends.sort(kind="stable")
        gaps = np.empty(len(starts) + 1, dtype=bool)
        gaps[0] = gaps[-1] = True
        gaps[1:-1] = starts[1:] > (ends[:-1] + bridge if bridge else ends[:-1])
        at = gaps.nonzero()[0]
        return cls(starts[at[:-1]], ends[at[1:] - 1])

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def length(self) -> float:
        return float((self.ends - self.starts).sum())

    def __or__(self, other: "Intervals") -> "Intervals":
        if not self or not other:
            return self or other
        return Intervals.of(np.concatenate((self.starts, other.starts)), np.concatenate((self.ends, other.ends)))

    def __invert__(self) -> "Intervals":
        starts, ends = np.append(-np.inf, self.ends), np.append(self.starts, np.inf)
        real = starts < ends
        return Intervals(starts[real], ends[real])

    def __sub__(self, other: "Intervals") -> "Intervals":
        return ~(~self | other) if self and other else self

    def between(self, edges: Floats) -> Floats:
        """How much of the set lies between each edge and the next."""
        before = self.before(edges)
        return before[1:] - before[:-1]

    def before(self, times: Floats) -> Floats:
        """How much of the set lies before each time."""
        if not self:
            return np.zeros(len(times))
        if len(self) == 1 and np.isfinite(self.starts[0]):  # as most windows are
            return np.asarray(times.clip(self.starts[0], self.ends[0]) - self.starts[0])
        last = self.starts.searchsorted(times, side="right") - 1
        lengths = (self.ends - self.starts).cumsum()
        return np.where(last < 0, 0, lengths[last] - np.maximum(0, self.ends[last] - times))

    def holds(self, times: Floats) -> NDArray[np.bool_]:
        if not self:
            return np.zeros(len(times), dtype=bool)
        last = self.starts.searchsorted(times, side="right") - 1
        return (last >= 0) & (times <= self.ends[last])

    def holds_sorted(self, times: Floats) -> NDArray[np.bool_]:
        """The same for times in order. It is quicker when they outnumber the intervals."""
        if not self or len(times) < 4 * len(self):
            return self.holds(times)
        edges = np.empty(2 * len(self) + 2, np.intp)
        edges[0], edges[-1] = 0, len(times)
        edges[1:-1:2], edges[2:-1:2] = times.searchsorted(self.starts), times.searchsorted(self.ends, side="right")
        edges = np.maximum.accumulate(edges)  # in case two intervals touch
        return np.asarray(np.arange(len(edges) - 1) % 2 == 1).repeat(edges[1:] - edges[:-1])


NOTHING = Intervals(np.empty(0), np.empty(0))


class Collecting:
    """A set that grows. Past `most` intervals it closes its narrowest gaps, and so is bounded and approximate."""

    def __init__(self, most: int | None = None) -> None:
        self._most = most
        self._bridge = 0.0
        self._starts, self._ends = array("d"), array("d")

    def add(self, starts: Floats, ends: Floats) -> None:
        """The arrays are sorted in place."""
        self._append(Intervals.of(starts, ends, bridge=self._bridge))
        if self._most and len(self._starts) > self._most:
            merged = self.take()
            if len(merged) > self._most // 2:
                self._bridge = float(np.median(merged.starts[1:] - merged.ends[:-1]))
                merged = Intervals.of(merged.starts, merged.ends, bridge=self._bridge)
            self._append(merged)

    def _append(self, intervals: Intervals) -> None:
        self._starts.frombytes(intervals.starts.tobytes())
        self._ends.frombytes(intervals.ends.tobytes())

    def take(self) -> Intervals:
        """The set so far, which this then forgets."""
        starts, ends, self._starts, self._ends = self._starts, self._ends, array("d"), array("d")
        return Intervals.of(np.frombuffer(starts), np.frombuffer(ends), bridge=self._bridge)
