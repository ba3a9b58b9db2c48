"""Which of a thread's nested calls is the innermost at each moment."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rankscope.trace.details import Spans
from rankscope.trace.intervals import Floats

_ROUNDING_US = 0.002  # by which a call may seem to outlast the start of the next


@dataclass(frozen=True)
class Innermost:
    times: Floats  # at which it changes, from -inf on
    names: NDArray[np.intp]  # from then on; 0 if there is no call

    @classmethod
    def of(cls, calls: Spans) -> "Innermost":
        outer_first = (calls.starts - 1j * calls.ends).argsort(kind="stable")
        times = np.concatenate((calls.starts[outer_first], calls.ends[outer_first] - _ROUNDING_US))
        order = times.argsort(kind="stable")
        opens = order < calls.size
        depths = np.where(opens, 1, -1).cumsum()
        # After a return, the thread is in the call that was last opened at the depth to which it returns.
        by_depth = depths.clip(0, 2**15 - 1).astype(np.int16).argsort(kind="stable")
        opener = np.empty(len(order), np.intp)
        opener[by_depth] = by_depth[np.maximum.accumulate(np.arange(len(order)) * opens[by_depth])]
        names = np.tile(calls.names[outer_first], 2)[order[opener]] * (depths > 0)
        return cls(np.append(-np.inf, times[order]), np.append(0, names))

    def at(self, times: Floats) -> NDArray[np.intp]:
        return self.names[self.times.searchsorted(times, side="right") - 1]
