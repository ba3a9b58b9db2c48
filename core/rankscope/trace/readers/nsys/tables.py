"""The tables of an export, by columns. Which tables and columns there are depends on the release and on the job."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankscope.trace.readers import format, sqlite

Numbers = NDArray[np.int64]

KERNELS, COPIES, FILLS, GRAPHS, CALLS = (
    f"CUPTI_ACTIVITY_KIND_{name}" for name in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "RUNTIME")
)
RANGES = "NVTX_EVENTS"
SEPARATOR = "\x1f"
NEVER = 2**63 - 1

_BATCH = 50_000  # rows
_SAMPLES = 1000


def process_of(column: str) -> str:
    return f"({column} >> 24) & 16777215"


def taken_apart(ids: Numbers) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """A global id holds a thread's in its lowest 24 bits, and its process's in the next 24. -1 stands for none."""
    processes = np.where(ids < 0, -1, ids >> 24 & 0xFFFFFF)
    return processes.astype(np.int32), (ids & 0xFFFFFF).astype(np.int32)


class Tables:
    def __init__(self, database: sqlite.Tables) -> None:
        self._connection, self._names = database.connection, database.names
        self.horizon_ns = min(self._horizon(table) for table in (KERNELS, COPIES, FILLS, GRAPHS, CALLS, RANGES))

    def __contains__(self, table: str) -> bool:
        return table in self._names

    def columns(self, table: str) -> set[str]:
        return {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")} if table in self else set()

    def first_of(self, table: str, *columns: str) -> str:
        """For a query: the first of those that the table has."""
        return next((column for column in columns if column in self.columns(table)), "NULL")

    def rows(self, table: str, what: str, where: str = "1", *values: object) -> Iterator[Any]:
        """None where the table or a column is missing."""
        try:
            if table in self:
                query = f"SELECT {what} FROM {table} WHERE {where} LIMIT {2 * format.MAX_EVENTS}"
                yield from self._connection.execute(query, values)
        except sqlite3.OperationalError as error:
            if "no such column" not in str(error):
                raise

    def _horizon(self, table: str) -> int:
        """The time by which the table has as many events as are read, by a sample of its rows."""
        size = next(self.rows(table, "max(rowid)"), [0])[0] or 0
        if size <= format.MAX_EVENTS:
            return NEVER
        sample = ",".join(str(1 + at * size // _SAMPLES) for at in range(_SAMPLES))
        starts = sorted(
            start for (start,) in self.rows(table, "CAST(start AS INTEGER)", f"rowid IN ({sample}) AND start")
        )
        return starts[len(starts) * format.MAX_EVENTS // size] if starts else NEVER

    def numbers(
        self, table: str, what: Sequence[str], text: tuple[str, Callable[[str], Numbers]] | None = None
    ) -> list[Numbers]:
        """The events' starts and ends, and then a column for each of `what`, with -1 for a missing value.

        `text` adds a last column: an expression, and what numbers its values when they are joined by SEPARATOR.
        SQLite writes many rows as one text, and numpy reads that. It is much quicker than a tuple for each row.
        """
        asked = "start", "end - start", *what
        columns = [
            "NULL" if one == "NULL" else f"group_concat(ifnull(({one}) | 0, -1))" for one in asked
        ]  # whole numbers
        if text:
            columns.append(f"group_concat(replace(ifnull({text[0]}, ''), '{SEPARATOR}', ' '), '{SEPARATOR}')")
        where = f"rowid > ? AND rowid <= ? AND start < {self.horizon_ns} AND end IS NOT NULL"
        parts: list[list[Any]]
        parts, size, after = [[np.empty(0, np.int64)] * len(columns)], 0, -1
        while size < 2 * format.MAX_EVENTS:
            first = next(self.rows(table, "min(rowid)", "rowid > ?", after), [None])[0]
            if first is None or first > NEVER - _BATCH:
                break
            joined = next(self.rows(table, ", ".join(columns), where, after, after := first + _BATCH), [""])
            if joined[0]:
                starts, lengths, *others = (
                    values and np.fromstring(values, np.int64, sep=",") for values in joined[: len(asked)]
                )
                missing = np.full(len(starts), -1)
                parts.append([starts, starts + lengths, *(missing if one is None else one for one in others)])
                parts[-1] += [text[1](joined[-1] or "")] if text else []
                size += len(parts[-1][0])
        return [np.concatenate([part.pop(0) for part in parts]) for _ in columns]

    def strings(self, ids: Numbers) -> dict[int, str]:
        wanted = ",".join(map(str, np.unique(ids)[: format.MAX_EVENTS // 10].tolist()))
        return dict(self.rows("StringIds", "id, substr(value, 1, 2000)", f"id IN ({wanted}) AND value IS NOT NULL"))
