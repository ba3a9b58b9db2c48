"""What a reader of one profiler's files gives. Every format becomes the same events, so one set of rules serves all.

A reader hands `Gathered.read` its events as `Span`s, with the categories and names that `kinds.py` knows. Or it tells
their kinds itself, and hands `Gathered.add` whole columns.
"""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from io import BufferedReader, FileIO
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO

from msgspec import structs

from rankscope.records.summary import Platform, Summary, Transport
from rankscope.trace.gathering import Gathered

MAX_EVENTS = 1_000_000  # of one kind, that a reader by columns holds at once


class TraceError(Exception):
    """The file is refused. The text completes the sentence that begins with the file's name."""


class MergedTrace(TraceError):
    """We made the file from others, which may well lie beside it."""


@dataclass(frozen=True)
class RankEvents:
    events: Gathered
    rank: int | None = None
    world_size: int | None = None
    host: str | None = None
    base_us: float = 0  # the Unix time from which the events' times count
    has_a_gpu: bool = False
    gpu: str = ""  # its name, if all of the node's GPUs have the same
    group_size: int = 0  # that all of the rank's process groups have, or 0
    damage: Sequence[str] = ()  # clauses
    platform: Platform | None = None
    transports: Sequence[Transport] = ()


@dataclass(frozen=True)
class Beside:
    """The other files of a rank, where a profiler writes several."""

    folder: str = ""  # its name
    files: Mapping[str, BinaryIO] = field(default_factory=dict)  # by their names


ALONE = Beside()


class TraceFormat(ABC):
    suffixes: tuple[str, ...]  # of the files that are read when a folder is named
    reads_gzip = False  # True if it is given a gzipped file as it is

    def is_named(self, name: str) -> bool:
        """Whether a file of this name, in lower case, is read when its folder is named."""
        return name.endswith(self.suffixes)

    @abstractmethod
    def matches(self, head: bytes) -> bool:
        """By the first bytes of the file after its decompression. Of SQLite, its magic and its tables' names."""

    @abstractmethod
    def read(self, file: BinaryIO) -> Iterator[RankEvents]:
        """One for each process. Raises TraceError."""

    def read_with(self, file: BinaryIO, beside: Beside) -> Iterator[RankEvents | Summary]:
        """For a format of several files. Those that hold totals, and no events, give a Summary at once."""
        return self.read(file)

    def files_beside(self, path: Path) -> Iterable[Path]:
        """Those that `read_with` wants."""
        return ()

    def stands_for(self, path: Path) -> Iterable[Path]:
        """The files beside this one that hold the same events, or that are read with it. They need not exist.

        All names are without the suffix of their compression.
        """
        return ()


def with_damage(rank: RankEvents | Summary, damage: Sequence[str]) -> RankEvents | Summary:
    whole = list(dict.fromkeys((*rank.damage, *damage)))
    return replace(rank, damage=whole) if isinstance(rank, RankEvents) else structs.replace(rank, damage=whole)


@contextmanager
def on_disk(file: BinaryIO) -> Iterator[Path]:
    """For a format that is not read from its start to its end. A pipe or an unpacked stream is copied first."""
    if isinstance(file, BufferedReader) and isinstance(file.raw, FileIO) and file.seekable():
        yield Path(file.name if isinstance(file.name, str) else f"/dev/fd/{file.name}")
        return
    with NamedTemporaryFile(prefix="rankscope-") as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        yield Path(copy.name)


def only_the_start(seconds: float) -> str:
    """The damage of a file that has more events than a reader holds."""
    return f"it has more than {MAX_EVENTS:,} events of one kind, so only its first {seconds:.1f} s are read"
