"""From the lines of each log to how each rank ended, in the terms of a probe."""

import re
import signal
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from msgspec.structs import replace

from rankscope.diagnosis.crashes import EndedRank
from rankscope.logs.launchers import Exit, LauncherWords
from rankscope.logs.tracebacks import Traceback, Tracebacks
from rankscope.messages.wording import clip, redact
from rankscope.records.pulses import Ending

# Colours, and the times that kubectl, a container runtime or a log service puts before a line.
_NOISE = re.compile(
    r"\x1b\[[\d;]*[A-Za-z]|\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,]*(?:Z|[+-]\d\d:\d\d) (?:std... [FP] )?"
)
_OF_A_LAUNCHER = re.compile(
    r"torch/(distributed/(run|launch)|multiprocessing/spawn)\.py$|(accelerate/commands|deepspeed/launcher)/"
)
_PASSED_ON = ("ChildFailedError", "CalledProcessError", "ProcessRaisedException", "ProcessExitedException")
_TASK = re.compile(r" *(\d{1,6}): $|\[\d+,(\d{1,6})\]<std...>: ?$")  # srun --label, and mpirun --tag-output
_LOCAL_RANK = re.compile(r"\[[a-z]+(\d{1,6})\]:$")  # torchrun --tee
_RANK_IN_A_PATH = re.compile(r"rank[-_.]?(\d{1,6})(?!.*rank)|\d_(\d{1,6})_log\.(?:err|out)$", re.IGNORECASE)
_OF_A_LOG_DIR = re.compile(r"(?P<run>.*)attempt_(?P<attempt>\d{1,6})/(?P<local_rank>\d{1,6})/[^/]+$")
_FATAL = (-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGILL, -signal.SIGFPE, -signal.SIGABRT)


@dataclass(frozen=True)
class Log:
    name: str
    tracebacks: Sequence[Traceback]
    words: LauncherWords

    @property
    def attempt(self) -> int:
        found = _OF_A_LOG_DIR.match(PurePath(self.name).as_posix())
        return int(found["attempt"]) if found else 0


@dataclass(frozen=True)
class Logged:
    """A rank's end, and where that is written."""

    rank: EndedRank
    log: str
    line: int
    is_of_a_launcher: bool = False


def read_log(name: str, lines: Iterable[tuple[int, str]]) -> Log:
    tracebacks, words = Tracebacks(), LauncherWords()
    for number, line in lines:
        text = _NOISE.sub("", line.rstrip("\r\n"))
        tracebacks.read(text, number)
        words.read(text, number)
    return Log(name, tracebacks.fatal, words)


def endings_in(logs: Sequence[Log]) -> list[Logged]:
    """Of the first attempt, the earliest first. A rank that is in several logs has the fullest of its accounts."""
    logs = sorted((log for log in logs if not log.attempt), key=lambda log: log.words.failed_at or float("inf"))
    runs = {found["run"] for log in logs if (found := _OF_A_LOG_DIR.match(PurePath(log.name).as_posix()))}
    exits = {exit.rank: (log, exit) for log in reversed(logs) for exit in reversed(_exits(log))}
    known: dict[object, Logged] = {}
    for log in logs:
        for logged in _of_tracebacks(log, is_one_node=len(runs) == 1):
            rank = logged.rank.ending.rank
            known.setdefault((logged.log, logged.line) if rank is None else rank, logged)
        for abort in log.words.aborts.values():
            ending = Ending(0, "", 1, abort.rank, exception="DistBackendError", message=_scrubbed(abort.message))
            known.setdefault(abort.rank, Logged(EndedRank(ending), log.name, abort.line))
    for rank, (log, exit) in sorted(exits.items(), key=lambda item: (not item[1][1].is_first, item[0])):
        logged = known.get(rank) or Logged(EndedRank(Ending(0, "", 1, rank)), log.name, exit.line)
        known[rank] = _with_its_exit(logged, exit)
    in_order = sorted(known.values(), key=lambda each: each.rank.ending.rank is None)  # those may have been handled
    return [
        Logged(
            EndedRank(replace(each.rank.ending, at=place), node=each.rank.node),
            each.log,
            each.line,
            each.is_of_a_launcher,
        )
        for place, each in enumerate(in_order)
    ]


def _exits(log: Log) -> list[Exit]:
    if log.words.unnamed_exit:
        return _of_the_silent_rank(log, *log.words.unnamed_exit)
    has_launchers = log.words.exits or any(map(_is_of_a_launcher, log.tracebacks))
    return log.words.exits if has_launchers else log.words.tasks


def _of_the_silent_rank(log: Log, code: int, line: int) -> list[Exit]:
    """If all other ranks have raised, a code that an exception does not lead to is that of the one which has not."""
    silent = set(range(log.words.world_size)) - {each.rank for each in log.tracebacks if each.exception}
    is_telling = len(silent) == 1 and code not in (1, -signal.SIGABRT, -signal.SIGTERM)
    return [Exit(silent.pop(), code, line, is_first=True)] if is_telling else []


def _is_of_a_launcher(traceback: Traceback) -> bool:
    """A rank that spawn has started has its frames too."""
    is_spawned = any(frame.function == "_wrap" for frame in traceback.stack)
    return not is_spawned and any(_OF_A_LAUNCHER.search(frame.file) for frame in traceback.stack)


def _of_tracebacks(log: Log, is_one_node: bool) -> Iterator[Logged]:
    """One with no rank of its own goes to a rank whose exit it can explain."""
    tracebacks = [each for each in log.tracebacks if each.exception not in _PASSED_ON]
    ranks = [None if _is_of_a_launcher(each) else _rank(each, log, is_one_node) for each in tracebacks]
    spare = [exit for exit in sorted(_exits(log), key=lambda exit: not exit.is_first) if exit.rank not in ranks]
    for traceback, rank in zip(tracebacks, ranks, strict=True):
        if rank is None and not _is_of_a_launcher(traceback):
            fits = (exit for exit in spare if (exit.code in _FATAL if traceback.is_of_a_signal else exit.code > 0))
            if exit := next(fits, None):
                spare.remove(exit)
                rank = exit.rank
            elif _exits(log):  # no rank has died of it
                continue
        yield Logged(_ended(traceback, rank), log.name, traceback.line, _is_of_a_launcher(traceback))


def _rank(traceback: Traceback, log: Log, is_one_node: bool) -> int | None:
    if traceback.rank is not None:
        return traceback.rank
    path = PurePath(log.name).as_posix()
    if local := _LOCAL_RANK.search(traceback.writer):
        ranks = {exit.rank for exit in log.words.exits if exit.local_rank == int(local[1])}
        return ranks.pop() if len(ranks) == 1 else None
    if in_a_folder := _OF_A_LOG_DIR.match(path):
        return int(in_a_folder["local_rank"]) if is_one_node else None
    found = None if log.words.exits else _TASK.match(traceback.writer) or _RANK_IN_A_PATH.search(path)
    return int(found[1] or found[2]) if found else None


def _ended(traceback: Traceback, rank: int | None) -> EndedRank:
    """What a rank raises while it cleans up after a peer's death is a part of that."""
    if traceback.cause and (earlier := _ended(traceback.cause, rank)).died_of_a_peer:
        return earlier
    code = -signal.SIGSEGV if traceback.is_of_a_signal else None  # unless its launcher tells of another
    message, stack = _scrubbed(traceback.message), traceback.stack
    return EndedRank(Ending(0, "", 1, rank, None, bool(code), code, traceback.exception, message, stack))


def _scrubbed(message: str) -> str:
    return clip(redact(message), 1000)


def _with_its_exit(logged: Logged, exit: Exit) -> Logged:
    """A launcher stops the ranks that are left, and so SIGTERM is no news."""
    ending = logged.rank.ending
    was_stopped = exit.code == -signal.SIGTERM and not ending.exception
    ending = replace(ending, exit_code=exit.code, was_killed=exit.code < 0, was_stopped=was_stopped)
    node = None if exit.node == "localhost" else exit.node
    return Logged(EndedRank(ending, node=node), logged.log, logged.line)
