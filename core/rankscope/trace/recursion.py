"""An operator that calls itself is counted once."""

import numpy as np
from numpy.typing import NDArray

from rankscope.trace.intervals import Floats


class Recursion:
    """Finds operators that run inside another of the same name, whose time already holds theirs."""

    def __init__(self) -> None:
        self._open: Floats = np.zeros((3, 0))  # key, start and end of those that later events may lie in

    def nested(self, keys: NDArray[np.intp], starts: Floats, ends: Floats) -> NDArray[np.bool_]:
        """`keys` tell names and threads apart. Events come roughly in the order of their starts."""
        carried = self._open.shape[1]
        table = np.concatenate((self._open, np.array([keys, starts, ends])), axis=1)
        # By key, start and length. A sort of events that are nearly in order is quick, and so is one of short numbers.
        order = (table[1] - 1j * table[2]).argsort(kind="stable")
        whole = table[0, order].astype(np.uint32)
        order = order[np.lexsort((whole.astype(np.uint16), (whole >> 16).astype(np.uint8)))]
        key, start, end = table.take(order, axis=1)
        # Each key gets a stretch of the time line to itself, so that one running maximum serves all.
        shift = np.cumsum(np.diff(key, prepend=key[:1]) > 0) * (end.max() - start.min() + 1)
        is_inside = np.append(False, np.maximum.accumulate(end + shift)[:-1] > (start + end)[1:] / 2 + shift[1:])
        self._open = table[:, order[~is_inside & (end > starts[-1])][-len(keys) - 256 :]]
        nested = np.empty(len(order), bool)
        nested[order] = is_inside
        return nested[carried:]
