"""The trace formats, one in each file or folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from isal import isal_zlib

from rankscope.records.summary import Summary
from rankscope.trace.readers import ascend, chrome_json, compression, kineto, nsys, sqlite, xla
from rankscope.trace.readers.format import ALONE, Beside, RankEvents, TraceError, TraceFormat, on_disk, with_damage

# The first that matches reads the file.
_TEXT_SUFFIXES = (".csv", ".log", ".txt")

FORMATS: list[TraceFormat] = [
    xla.Xla(),
    ascend.Ascend(),
    nsys.NsysExport(),
    nsys.NsysReport(),
    kineto.Kineto(),
]

_HEAD_BYTES = 1 << 13


def read(file: BinaryIO, beside: Beside = ALONE) -> Iterator[RankEvents | Summary]:
    """Raises TraceError for what is not a timeline, or is past a limit. The file may be compressed, or a pipe."""
    damage: list[str] = []
    try:
        with _recognised(file, damage) as (format, opened):
            yield from (with_damage(rank, damage) for rank in format.read_with(opened, beside))
    except TraceError:
        if damage:
            raise TraceError(f"cannot be read: {damage[0]}.") from None
        raise


@contextmanager
def _recognised(file: BinaryIO, damage: list[str]) -> Iterator[tuple[TraceFormat, BinaryIO]]:
    """Its format, and the file as that format reads it."""
    if (head := compression.head_of(file)).startswith(compression.GZIP):
        with suppress(*compression.ERRORS):
            head = isal_zlib.decompressobj(31).decompress(head, _HEAD_BYTES)
        if (format := _format_of(head)).reads_gzip:
            yield format, file
            return
    file = compression.unpacked(file, damage)
    if not (head := compression.head_of(file)).startswith(sqlite.MAGIC):
        yield _format_of(head), file
        return
    with on_disk(file) as path, path.open("rb") as stored:
        with sqlite.opened(stored) as tables:
            head = sqlite.MAGIC + " ".join(tables.names).encode()
        yield _format_of(head), stored


def _format_of(head: bytes) -> TraceFormat:
    if (found := next((format for format in FORMATS if format.matches(head)), None)) is None:
        raise chrome_json.refusal(head)
    return found


def files_beside(path: Path) -> list[Path]:
    """Those that are read with this one."""
    return [other for format in FORMATS for other in format.files_beside(path)]


def without_copies(paths: Sequence[Path]) -> list[Path]:
    """All but those that another of them stands for."""
    plain = {path: path.with_name(compression.plain_name(path.name)) for path in paths}
    covered = {other for path in paths for format in FORMATS for other in format.stands_for(plain[path])}
    return [path for path in paths if plain[path] not in covered]


def is_searched_for(name: str) -> bool:
    """Whether a file of this name is read when its folder is named. What is compressed may be anything but text."""
    name = name.lower()
    if (plain := compression.plain_name(name)).endswith(_TEXT_SUFFIXES):
        return any(format.is_named(plain) for format in FORMATS)
    return name.endswith((*compression.SUFFIXES, *chrome_json.OTHER_SUFFIXES)) or any(
        format.is_named(name) for format in FORMATS
    )
