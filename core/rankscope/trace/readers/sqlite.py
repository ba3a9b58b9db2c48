"""The tables of an SQLite file. Which tables and columns there are depends on the profiler and its release."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, BinaryIO

from rankscope.trace.readers.format import TraceError, on_disk

MAGIC = b"SQLite format 3\0"


class Tables:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        # A view or a virtual table could compute for ever.
        names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
        self.names = {name for (name,) in names}

    def __contains__(self, table: str) -> bool:
        return table in self.names

    def column(self, table: str, name: str, otherwise: str = "NULL") -> str:
        """For a query."""
        columns = self.connection.execute(f"PRAGMA table_info({table})")
        return name if any(column[1] == name for column in columns) else otherwise

    def rows(self, tables: str, what: str, rest: str = "") -> Iterator[Any]:
        """None if one of the tables, which are apart by commas, is missing."""
        if all(table.split()[0] in self for table in tables.split(",")):
            yield from self.connection.execute(f"SELECT {what} FROM {tables} {rest}")


@contextmanager
def opened(file: BinaryIO) -> Iterator[Tables]:
    try:
        with (
            on_disk(file) as path,
            closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as connection,
        ):
            connection.execute("PRAGMA trusted_schema = OFF")
            yield Tables(connection)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        raise TraceError(
            f"is a damaged SQLite database: {error}. If it was cut off, export or copy it again."
        ) from None
