"""The trace formats, one in each file or folder."""

from collections.abc import Iterator, Sequence
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

from rankscope.trace.readers import chrome_json, kineto, nsys, xla
from rankscope.trace.readers.format import RankEvents, TraceFormat

# The first that matches reads the file.
FORMATS: list[TraceFormat] = [
    xla.Xla(),
    nsys.NsysExport(),
    nsys.NsysReport(),
    kineto.Kineto(),
]

_HEAD_BYTES = 4096


def read(file: BinaryIO) -> Iterator[RankEvents]:
    """Raises TraceError for what is not a timeline, or is past a limit. The file may be a pipe."""
    if isinstance(file, BufferedReader):
        head = file.peek(_HEAD_BYTES)
    else:
        head = file.read(_HEAD_BYTES)
        file.seek(0)
    if (found := next((format for format in FORMATS if format.matches(head)), None)) is None:
        raise chrome_json.refusal(head)
    return found.read(file)


def without_copies(paths: Sequence[Path]) -> list[Path]:
    """Of the files in a folder, all but those that another of them stands for."""
    covered = {other for path in paths for format in FORMATS for other in format.stands_for(path)}
    return [path for path in paths if path not in covered]


def suffixes() -> tuple[str, ...]:
    return tuple(suffix for format in FORMATS for suffix in format.suffixes)
