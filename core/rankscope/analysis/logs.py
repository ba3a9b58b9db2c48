"""Find and read the logs of a dead job."""

import codecs
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

from rankscope.analysis.walking import files_among
from rankscope.errors import UserError
from rankscope.logs import verdict
from rankscope.logs.endings import Log, read_log
from rankscope.messages.wording import size, some
from rankscope.records.analysis import Finding
from rankscope.trace.readers.compression import head_of, plain_name, unpacked

MAX_BYTES = 1 << 30  # of all logs together
_MAX_LINE = 1 << 16
_NAME = re.compile(r"(\.(log|out|err|txt|[oe]\d+)|std(out|err))(\.\d+)?$", re.IGNORECASE)
_SLURM_JOB = re.compile(r"slurm[-_](\d+)|(\d+)_\d+_log\.")


def is_a_log(name: str) -> bool:
    return bool(_NAME.search(plain_name(name)))


def logs_among(paths: Sequence[Path]) -> list[Path]:
    return files_among(paths, lambda file: is_a_log(file.name) and file.is_file())


def first_failure(paths: Sequence[Path], name_of: Callable[[Path], str]) -> tuple[Finding | None, list[str]]:
    """With a sentence on each file that could not be read to its end."""
    if len(jobs := {found[1] or found[2] for path in paths if (found := _SLURM_JOB.match(path.name))}) > 1:
        raise UserError(f"These are the logs of {len(jobs):,} Slurm jobs: {some(sorted(jobs))}. Name those of one.")
    if (total := sum(path.stat().st_size for path in paths)) > MAX_BYTES:
        raise UserError(f"These logs have {size(total)}, and the limit is {size(MAX_BYTES)}. Keep the end of each.")
    unread: list[str] = []
    logs: list[Log] = [read_log(name_of(path), _lines(path, name_of(path), unread)) for path in paths]
    return verdict.explain(logs), unread


def _lines(path: Path, name: str, unread: list[str]) -> Iterator[tuple[int, str]]:
    """Each with its number. A progress bar draws over its own line, so a CR begins a new one only where no LF does."""
    damage: list[str] = []
    try:
        with _text_of(path, []) as text:
            end, number, left = "\n" if _has_a_line_feed(text) else "\r", 1, MAX_BYTES
        with _text_of(path, damage) as text:
            while line := text.readline(_MAX_LINE):
                if (left := left - len(line)) < 0:
                    raise UserError(f"{name} unpacks to more than {size(MAX_BYTES)}. Keep its end.")
                yield number, line
                number += line.endswith(end)
    except OSError as error:
        damage.append(error.strerror or str(error))
    unread += (f"{name} could not be read to its end: {cause}." for cause in damage)


@contextmanager
def _text_of(path: Path, damage: list[str]) -> Iterator[io.TextIOWrapper]:
    with path.open("rb") as stored:
        file = unpacked(stored, damage)
        encoding = "utf-16" if head_of(file).startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"  # as PowerShell saves
        yield io.TextIOWrapper(file, encoding, "replace", newline="")


def _has_a_line_feed(text: io.TextIOWrapper) -> bool:
    blocks = iter(partial(text.read, io.DEFAULT_BUFFER_SIZE), "")
    return any("\n" in block for block in islice(blocks, MAX_BYTES // io.DEFAULT_BUFFER_SIZE + 1))
