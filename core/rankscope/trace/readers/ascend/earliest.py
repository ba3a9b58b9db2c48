"""Bounded tables of events that come in any order. Past the limit, all keep the same first part of the time."""

from array import array

import numpy as np

from rankscope.trace.intervals import Floats

_SLACK = 1.25  # so that a table is not thinned out again for each row
_BLOCK = 50_000  # rows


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
                first_left_out = float(np.partition(self._table()[:, 0], self._most)[self._most])
                self._horizon.us = min(self._horizon.us, first_left_out)
                self._keep(self._horizon.us)

    def _table(self) -> Floats:
        return np.frombuffer(self._rows).reshape(-1, self._width)

    def _keep(self, before: float) -> None:
        """In place, since a copy of a full table would not fit beside it in the sidecar."""
        table, size = self._table(), 0
        for at in range(0, len(table), _BLOCK):
            kept = table[at : at + _BLOCK][table[at : at + _BLOCK, 0] < before]
            table[size : size + len(kept)] = kept
            size += len(kept)
        del table  # an array cannot shrink while numpy looks at it
        del self._rows[size * self._width :]

    def take(self, before: float) -> list[Floats]:
        """Its columns."""
        self._keep(before)
        table, self._rows = self._table(), array("d")
        return list(table.T)
