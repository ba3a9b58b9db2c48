"""Find and read the logs of a dead job."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from rankscope.analysis.discovery import files_among
from rankscope.errors import UserError
from rankscope.logs import verdict
from rankscope.logs.endings import Log, read_log
from rankscope.messages.wording import size, some
from rankscope.records.analysis import Finding

MAX_BYTES = 1 << 30  # of all logs together
_MAX_LINE = 1 << 16
_NAME = re.compile(r"(\.(log|out|err|txt|[oe]\d+)|std(out|err))(\.\d+)?(\.gz)?$", re.IGNORECASE)
_SLURM_JOB = re.compile(r"slurm[-_](\d+)|(\d+)_\d+_log\.")


def logs_among(paths: Sequence[Path]) -> list[Path]:
    return files_among(paths, lambda file: bool(_NAME.search(file.name)) and file.is_file())


def first_failure(paths: Sequence[Path]) -> tuple[Finding | None, list[str]]:
    """With a sentence on each file that could not be read to its end."""
    if len(jobs := {found[1] or found[2] for path in paths if (found := _SLURM_JOB.match(path.name))}) > 1:
        raise UserError(f"These are the logs of {len(jobs):,} Slurm jobs: {some(sorted(jobs))}. Name those of one.")
    if (total := sum(path.stat().st_size for path in paths)) > MAX_BYTES:
        raise UserError(f"These logs have {size(total)}, and the limit is {size(MAX_BYTES)}. Keep the end of each.")
    unread: list[str] = []
    logs: list[Log] = [read_log(str(path), _lines(path, unread)) for path in paths]
    return verdict.explain(logs), unread


def _lines(path: Path, unread: list[str]) -> Iterator[tuple[int, str]]:
    """Each with its number. A progress bar draws over its own line, so a CR begins a new one only where no LF does."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            encoding = "utf-16" if file.peek(2).startswith(codecs.BOM_UTF16_LE) else "utf-8-sig"  # as PowerShell saves
            text = io.TextIOWrapper(file, encoding, "replace", newline="")
            end, number, left = "\n" if _has_a_line_feed(text) else "\r", 1, MAX_BYTES
            text.seek(0)
            while line := text.readline(_MAX_LINE):
                if (left := left - len(line)) < 0:
                    raise UserError(f"{path} unpacks to more than {size(MAX_BYTES)}. Keep its end.")
                yield number, line
                number += line.endswith(end)
    except (OSError, EOFError, zlib.error) as error:
        unread.append(f"{path} could not be read to its end: {error}.")


def _has_a_line_feed(text: io.TextIOWrapper) -> bool:
    blocks = iter(partial(text.read, io.DEFAULT_BUFFER_SIZE), "")
    with suppress(OSError, EOFError, zlib.error):  # the lines before the damage are still read
        return any("\n" in block for block in islice(blocks, MAX_BYTES // io.DEFAULT_BUFFER_SIZE + 1))
    return True
