"""Bounded tables of events that come in any order. Past the limit, all keep the same first part of the time."""

from array import array

import numpy as np

from rankscope.trace.intervals import Floats

_SLACK = 1.25  # so that a table is not thinned out again for each row


class Horizon:
    """The tables have every row before this time."""

    us: float = np.inf


class Earliest:
    """A row's first number is its time."""

    def __init__(self, width: int, most: int, horizon: Horizon) -> None:
        self._rows, self._width, self._most, self._horizon = array("d"), width, most, horizon
        self._full = _SLACK * most * width

    def add(self, *row: float) -> None:
        if row[0] < self._horizon.us:
            self._rows.extend(row)
            if len(self._rows) > self._full:
                table = self._table()
                self._horizon.us = min(self._horizon.us, float(np.partition(table[:, 0], self._most)[self._most]))
                self._rows = array("d")
                self._rows.frombytes(table[table[:, 0] < self._horizon.us].view(np.uint8).ravel().data)

    def _table(self) -> Floats:
        return np.frombuffer(self._rows).reshape(-1, self._width)

    def take(self, before: float) -> list[Floats]:
        """Its columns."""
        table, self._rows = self._table(), array("d")
        return list((table[table[:, 0] < before] if before < np.inf else table).T)
