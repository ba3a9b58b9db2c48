"""The part of a trace over which means are taken: its whole steps, or if it has none, all of it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rankscope.trace.intervals import Floats, Intervals


@dataclass(frozen=True)
class Window:
    time: Intervals
    steps: int  # 0 if it is not made of steps

    @classmethod
    def of(cls, edges: Floats, kept: NDArray[np.intp], first: float, last: float, horizon: float) -> "Window | None":
        """The `kept` steps between the edges that end by the horizon. None if there is no time at all."""
        kept = kept[edges[kept + 1] <= horizon]
        if len(kept) and (time := Intervals.of(edges[kept], edges[kept + 1])).length >= len(kept):
            return cls(time, len(kept))
        last = min(last, horizon)
        return cls(Intervals(np.array([first]), np.array([last])), 0) if last >= first + 1 else None

    @property
    def step_us(self) -> float:
        return self.mean(self.time.length)

    def mean(self, total: float) -> float:
        return float(total) / max(1, self.steps)

    def holds(self, times: Floats) -> NDArray[np.bool_]:
        """A moment on the edge between two steps belongs to the later one."""
        return self.time.starts.searchsorted(times, side="right") > self.time.ends.searchsorted(times, side="right")

    def mean_us(self, intervals: Intervals) -> float:
        if len(self.time) == 1:
            edges = self.time.starts[0], self.time.ends[0]
            return self.mean((intervals.ends.clip(*edges) - intervals.starts.clip(*edges)).sum())
        return self.mean((intervals.before(self.time.ends) - intervals.before(self.time.starts)).sum())
