"""What a reader of one profiler's files gives. Every format becomes the same events, so one set of rules serves all.

A reader hands `Gathered.read` its events as `Span`s, in batches, with the categories and names that `kinds.py` knows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from rankscope.trace.gathering import Gathered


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


class TraceFormat(Protocol):
    suffixes: tuple[str, ...]  # of the files that are read when a folder is named

    def matches(self, head: bytes) -> bool:
        """By the first bytes of the file as it is stored."""

    def read(self, file: BinaryIO) -> Iterator[RankEvents]:
        """One for each process. Raises TraceError."""
