"""What Python forgets before its exit: the line that called sys.exit, and an exception that the job has caught.

Nothing here keeps an exception or a frame, which would keep the job's tensors.
"""

from __future__ import annotations

import os
import re
import signal
import sys
import traceback
from contextlib import suppress
from time import time
from types import FrameType
from typing import Any, Callable, NamedTuple

from . import hooks
from .shield import tolerating
from .unpatched import get_ident

_MAX_FRAMES = 40
_MAX_CHARACTERS = 100_000
_MAX_SOURCE_BYTES = 1 << 20
_NO_FAILURES = (StopIteration, StopAsyncIteration, Warning)
_ENDS_THE_JOB = re.compile(r"\s*(raise\b|(sys\.|os\._)?exit\()")


class Raised(NamedTuple):
    name: str
    text: str  # not yet scrubbed
    stack: list[tuple[str, str, int]]  # the outermost first
    at: float

    @classmethod
    def of(cls, error: BaseException) -> Raised:
        frames = list(traceback.walk_tb(error.__traceback__))[-_MAX_FRAMES:]
        text = ""
        with tolerating(Exception):
            text = str(error)
        if len(text) > 2 * _MAX_CHARACTERS:
            text = text[:_MAX_CHARACTERS].rpartition(" ")[0] + " ...\n" + text[-_MAX_CHARACTERS:].partition("\n")[2]
        return cls(type(error).__name__, text, places(frames), time())


class Call(NamedTuple):
    """Of sys.exit or its like."""

    code: int
    text: str
    stack: list[tuple[str, str, int]]
    at: float
    handled: Raised | None
    is_on_a_signal: bool


calls: dict[int, Call] = {}  # by thread
printed: dict[int, Raised] = {}


def places(frames: list[tuple[FrameType, int]]) -> list[tuple[str, str, int]]:
    return [(frame.f_code.co_name, frame.f_code.co_filename, line or 0) for frame, line in frames]


def is_a_failure(error: BaseException | None) -> bool:
    return isinstance(error, Exception) and not isinstance(error, _NO_FAILURES)


def code_of(status: object) -> int:
    return status & 255 if isinstance(status, int) else int(status is not None)


def forget() -> None:
    calls.clear()
    printed.clear()


def _keep(notes: dict[int, Any], note: Any) -> None:
    if len(notes) > 64:  # of threads that have ended
        notes.clear()
    notes[get_ident()] = note


def _note_a_call(status: object, caller: FrameType | None) -> None:
    error = sys.exc_info()[1]
    with tolerating(Exception):
        frames = list(traceback.walk_stack(caller))[:_MAX_FRAMES][::-1] if caller else []
        handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)]
        codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
        is_on_a_signal = isinstance(error, KeyboardInterrupt) or any(frame.f_code in codes for frame, _ in frames)
        earlier = calls.get(get_ident())
        # multiprocessing, and a wrapper that cleans up, exit again with the code that they have caught.
        is_of_multiprocessing = caller and caller.f_globals.get("__name__", "").startswith("multiprocessing.")
        if is_of_multiprocessing and not earlier:
            frames = []
        if (isinstance(error, SystemExit) or is_of_multiprocessing) and earlier:
            return _keep(calls, earlier._replace(code=code_of(status), at=time()))
        handled = Raised.of(error) if error and is_a_failure(error) else None
        text = status if isinstance(status, str) else ""
        _keep(calls, Call(code_of(status), text, places(frames), time(), handled, is_on_a_signal))


def _noting(function: Any, then: Callable[[Any], None]) -> Any:
    """Calling a class runs `__new__` to its end and then `__init__`, so no frame of ours is in the traceback."""

    def note(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if not hooks.is_being_compiled():
            _note_a_call(status := args[0] if args else kwargs.get("status"), sys._getframe().f_back)
            then(status)
        return object.__new__(cls)

    names = {"__module__": function.__module__, "__doc__": function.__doc__, "__wrapped__": function}
    if function.__module__ == "posix":
        names["__module__"] = "os"  # where pickle must find it
    return type(function.__name__, (), {"__new__": note, "__init__": staticmethod(function), **names})


def _system_exit(status: object) -> SystemExit:
    """For the built-in `exit` and `quit`."""
    if not hooks.is_being_compiled():
        _note_a_call(status, sys._getframe(1).f_back)
    return SystemExit(status)


class _Stack:
    """traceback sets this as it formats an exception, also for logging. With no `__get__`, it reads its own."""

    def __set__(self, formatted: Any, stack: Any) -> None:
        vars(formatted)["stack"] = stack
        if (error := sys.exc_info()[1]) and is_a_failure(error):
            with tolerating(Exception):
                _keep(printed, Raised.of(error))


def watch(before_a_sudden_exit: Callable[[Any], None]) -> None:
    sys.exit, os._exit = _noting(sys.exit, lambda status: None), _noting(os._exit, before_a_sudden_exit)
    traceback.TracebackException.stack = _Stack()  # type: ignore[assignment]
    with suppress(LookupError):
        vars(sys.modules["_sitebuiltins"])["SystemExit"] = _system_exit


def handled_by(thread: int) -> BaseException | None:
    """In an `except` or a `finally`. Python tells that from 3.10."""
    listing: Any = getattr(sys, "_current_exceptions", dict)
    found = listing().get(thread)
    error: BaseException | None = found[1] if isinstance(found, tuple) else found
    return error


def is_on_its_way_up(error: BaseException) -> bool:
    """Whether the block that now handles it will raise it again or exit. A job may wait in an `except` by design."""
    if error.__traceback__ is None:
        return False
    frame = error.__traceback__.tb_frame
    with suppress(OSError, LookupError, TypeError), open(frame.f_code.co_filename, errors="replace") as file:
        return _leads_up(file.read(_MAX_SOURCE_BYTES).split("\n"), frame.f_lineno - 1)
    return False


def _leads_up(lines: list[str], at: int) -> bool:
    def depth(line: str) -> float:
        code = line.lstrip()
        return len(line) - len(code) if code and code[0] not in "#)" else float("inf")

    inside = depth(lines[at]) + 1
    for start, line in reversed(list(enumerate(lines[: at + 1]))):
        if depth(line) < inside:
            inside = depth(line)
            if re.match(r"\s*except\b", line):
                end = next((number for number in range(at + 1, len(lines)) if depth(lines[number]) <= inside), None)
                body = min(map(depth, lines[start + 1 : end]), default=0)  # one that is deeper may never run
                return any(_ENDS_THE_JOB.match(later) and depth(later) == body for later in lines[at:end])
            if re.match(r"\s*finally\b", line):
                return True
    return lines[at].lstrip().startswith("with ")
