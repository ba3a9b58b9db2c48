"""Where one of the job's threads is, seen from another."""

from __future__ import annotations

import gc
import os
import sys
from functools import lru_cache, partial
from itertools import accumulate, chain, compress, repeat, takewhile
from operator import attrgetter, methodcaller
from types import CodeType, FunctionType, MethodType
from typing import Any, List, Tuple

from . import jax_calls, native
from .stalls import Places
from .unpatched import MAIN_THREAD, current_frames, sleep

Stack = List[Tuple[CodeType, int]]  # the innermost frame first

_HERE = os.path.dirname(__file__)
_MAX_DEPTH = 200
_ANSWER_SECONDS = (0.0002, 0.001, 0.004)  # that the main thread gets to tell its own stack
_told: list[Stack] = []


def has_ended(thread: int) -> bool:
    return thread not in current_frames()


def stack_of(thread: int) -> Stack:
    """Empty if the thread has ended.

    Python 3.11 can deadlock, or follow a freed frame, if that thread or the garbage collector runs during the walk. So
    the walk is made of built-in iterators and runs as one piece of C code, with the collector off. No other thread sees
    it off, or has its own switching undone.
    """
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return _ask_the_main_thread() if thread == MAIN_THREAD else []
    call = methodcaller("__call__")
    stack: Stack = []
    walk = partial(stack.extend, _walk(map(methodcaller("get", thread), map(call, [current_frames]))))
    if_it_is_on = compress([(gc.disable, walk, gc.enable)], map(call, [gc.isenabled]))
    list(map(call, chain(chain.from_iterable(if_it_is_on), [walk])))  # a second walk finds nothing left
    stack = _with_lines(stack)
    return jax_calls.native_frames(*stack[0]) + stack if stack and jax_calls.is_followed else stack


def own_stack() -> Stack:
    return _with_lines(list(_walk([sys._getframe()])))


def _with_lines(stack: Stack) -> Stack:
    """From Python 3.10, some instructions have no line, such as a loop's jump back."""
    return [(code, line or 0) for code, line in stack]


def _walk(innermost: Any) -> Any:
    frames = takewhile(bool, accumulate(chain(innermost, repeat("f_back", _MAX_DEPTH)), getattr))
    return map(attrgetter("f_code", "f_lineno"), frames)


@lru_cache(maxsize=None)
def _telling() -> native.MainThreadCall:
    return native.MainThreadCall(lambda: _told.append(list(_walk([sys._getframe()]))))


def _ask_the_main_thread() -> Stack:
    """With no GIL, frames are freed under a thread that walks another's. Empty if it does not run Python just now."""
    _told.clear()
    _telling().request()
    for seconds in _ANSWER_SECONDS:
        sleep(seconds)
        if _told:
            return _with_lines(_told.pop())
    return []


def places_of(stack: Stack) -> Places:
    """A collection lets other threads run in the job's own callbacks, which are not where it began."""
    callbacks: set[object] = {callback.__code__ for callback in gc.callbacks[:] if type(callback) is FunctionType}
    callbacks |= {
        getattr(callback.__func__, "__code__", None) for callback in gc.callbacks[:] if type(callback) is MethodType
    }
    return tuple(
        (_printable(code.co_name), _printable(code.co_filename), number)
        for code, number in takewhile(lambda frame: frame[0] not in callbacks, reversed(stack))
        if not code.co_filename.startswith(_HERE)
    )


def places_in_the_job(thread: int) -> Places:
    """Empty while the thread starts or writes a trace of ours: that is no stall of the job's."""
    stack = stack_of(thread)
    return () if is_in_a_tracer(stack) else places_of(stack)


def is_in_a_tracer(stack: Stack) -> bool:
    return any(code.co_filename == f"{_HERE}/tracers.py" for code, _ in stack)


def _printable(name: str) -> str:
    return name[-300:].encode(errors="replace").decode()
