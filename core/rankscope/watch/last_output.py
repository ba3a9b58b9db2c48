"""The last lines that the rank at fault wrote. No I/O."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from rankscope.diagnosis.deaths import where_of
from rankscope.messages.wording import clip, redact
from rankscope.records import hang_state
from rankscope.records.base import Record
from rankscope.records.frame import Where
from rankscope.stacks import fatal_dumps
from rankscope.storage.manifest import Manifest

READ_LINES, READ_BYTES = 1000, 1 << 20
_LINES, _LINE_CHARACTERS = 60, 400
_AFTER_SECONDS = 0.2  # what comes later is from the launcher, or from the other ranks
# As torch and mpirun's --tag-output mark a line. torchrun's --tee puts the local rank before that.
_OF_A_RANK = re.compile(r"(?:\[default\d+\]:)?(?:\[rank(\d{1,8})\]:|\[\d+,(\d{1,8})\]<std(?:out|err)>:)")
_OF_TORCHRUN = re.compile(r"multiprocessing/api\.py:\d+\] (Sending process \d+ closing signal|failed \(exitcode)")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Output(Record, frozen=True, omit_defaults=True):
    text: str
    rank: int | None = None
    pod: str | None = None
    container: str | None = None
    is_shared: bool = False  # other ranks write there too, and only the lines that they have marked are left out
    where: Where | None = None  # of a fatal signal, by the job's own faulthandler


def between(log: str, start: float, end: float | None) -> str:
    """Of a log in which Kubernetes has put the time before each line."""
    lines = []
    for line in log.split("\n"):
        stamp, _, text = line.partition(" ")
        with suppress(ValueError):
            if start <= (at := datetime.fromisoformat(stamp).timestamp()) and (not end or at <= end + _AFTER_SECONDS):
                lines.append(text)
    return "\n".join(lines)


def stored_at(manifest: Manifest, rank: int | None, pod: str | None) -> str | None:
    """The file of a hang's capture that has the rank's own lines."""
    states = (each for each in manifest.artifacts if each.collector == hang_state.KEY and each.rank == rank)
    return next((state.path for state in states if pod in (None, state.pod)), None)


def of(log: str, rank: int | None, pod: str | None, container: str | None, is_shared: bool) -> Output | None:
    # A progress bar draws itself again after a carriage return.
    lines = [line.rstrip().rpartition("\r")[2] for line in _COLOURS.sub("", log).split("\n")]
    text = redact("\n".join(_of_the_rank(lines, rank)[-READ_LINES:]))
    dump, lines = fatal_dumps.read(f"{text}\n"), text.strip("\n").split("\n")
    tail = "\n".join(clip(line, _LINE_CHARACTERS) for line in lines[-_LINES:])
    return Output(tail, rank, pod, container, is_shared, where_of(dump.stack) if dump else None) if tail else None


def _of_the_rank(lines: Sequence[str], rank: int | None) -> list[str]:
    """torchrun's account of a failure is longer than the tail."""
    ends = [at for at, line in enumerate(lines) if _OF_TORCHRUN.search(line)]
    lines = lines[: next((at for at in ends if ends[-1] - at < _LINES), None)]
    marks = map(_OF_A_RANK.match, lines)
    return [
        line for line, mark in zip(lines, marks, strict=True) if not mark or rank in (None, int(mark[1] or mark[2]))
    ]
