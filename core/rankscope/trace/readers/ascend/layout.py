"""Which files are one rank's. People also copy them out of their folders, as rank3_step_trace_time.csv."""

import re
from contextlib import suppress
from enum import IntEnum, auto
from pathlib import Path

from rankscope.trace.readers.compression import plain_name

OUTPUT = "ASCEND_PROFILER_OUTPUT"


class Part(IntEnum):
    """The richest first."""

    TRACE_VIEW = auto()
    DATABASE = auto()
    STEP_TIMES = auto()
    ANALYSIS = auto()
    COMMUNICATION = auto()
    MATRIX = auto()
    INFO = auto()
    METADATA = auto()


# What the groups hold is the user's own addition to the name.
_NAMES = {
    Part.TRACE_VIEW: re.compile(r"(.*)trace_view(.*)\.json"),
    Part.DATABASE: re.compile(r"(.*)ascend_pytorch_profiler(?:_\d+)?(.*)\.db"),
    Part.STEP_TIMES: re.compile(r"(.*)step_trace_time(.*)\.csv"),
    Part.ANALYSIS: re.compile(r"(?!cluster_)(.*)analysis(.*)\.db"),
    Part.MATRIX: re.compile(r"(.*)communication_matrix(.*)\.json"),
    Part.COMMUNICATION: re.compile(r"(.*)communication(.*)\.json"),
    Part.INFO: re.compile(r"(.*)profiler_info(?:_\d+)?(.*)\.json"),
    Part.METADATA: re.compile(r"(.*)profiler_metadata(.*)\.json"),
}


def _parsed(name: str) -> tuple[Part, tuple[str, ...]] | None:
    name = plain_name(name).lower()
    return next(
        ((part, found.groups()) for part, pattern in _NAMES.items() if (found := pattern.fullmatch(name))), None
    )


def part_of(name: str) -> Part | None:
    return parsed[0] if (parsed := _parsed(name)) else None


def folder_of(path: Path) -> Path:
    """The rank's, of any file."""
    return path.parent.parent if path.parent.name == OUTPUT else path.parent


def _poorer(path: Path) -> list[tuple[Part, Path]]:
    """The rank's other files that say less than this one."""
    found = []
    if own := _parsed(path.name):
        for folder in dict.fromkeys((path.parent, folder_of(path))):
            with suppress(OSError):
                others = ((_parsed(other.name), other) for other in sorted(folder.iterdir()))
                found += [(told[0], other) for told, other in others if told and told[0] > own[0] and told[1] == own[1]]
    return found


def read_with(path: Path) -> list[Path]:
    return [other for part, other in _poorer(path) if part >= Part.ANALYSIS and other.is_file()]


def stood_for(path: Path) -> list[Path]:
    """With CANN's raw data, which has a timeline of its own. The names are those before any compression."""
    raw = folder_of(path).glob("PROF_*/**/*") if part_of(path.name) else ()
    return [other.with_name(plain_name(other.name)) for other in (*(other for _, other in _poorer(path)), *raw)]
