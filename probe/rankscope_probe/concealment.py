"""Keep the probe's thread from a job that counts its threads, or that must have only one."""

from __future__ import annotations

import _thread
import ctypes
import os
import re
import sys
import warnings
from functools import wraps
from typing import Any, Callable, ContextManager

from .unpatched import get_ident

_NEED_ONE_THREAD = ("unshare", "setns")  # Linux refuses these to a process with two, for some namespaces

Absence = Callable[[], ContextManager[None]]


def leave_out_of_the_lists(own_thread: Callable[[], int | None]) -> None:
    """`threading.enumerate` does not list the thread, and the usual recipe for all stacks looks each one up there."""

    def without_ours(listing: Callable[[], dict[int, Any]], has_frames: bool) -> Any:
        @wraps(listing)
        def listed() -> dict[int, Any]:
            by_thread = listing()
            by_thread.pop(own_thread() or 0, None)
            if has_frames:
                by_thread[get_ident()] = sys._getframe().f_back
            return by_thread

        return listed

    for name in ("_current_frames", "_current_exceptions"):
        if hasattr(sys, name):
            setattr(sys, name, without_ours(getattr(sys, name), has_frames=name == "_current_frames"))


def leave_out_of_the_fork_warning() -> None:
    """From 3.12 Python warns of a fork beside another thread, which must not be so only because of the probe's."""
    rule = ("ignore", re.compile(r"This process \(pid=\d+\) is multi-threaded"), DeprecationWarning, None, 0)
    filters: Any = warnings.filters
    if sys.version_info >= (3, 12) and _thread._count() <= 1 and rule not in filters:
        filters.insert(0, rule)  # filterwarnings would have every warning that was shown once shown again


def leave_for_namespaces(absence: Absence) -> None:
    for name in _NEED_ONE_THREAD:
        setattr(ctypes.CDLL, name, _LibraryFunction(name, absence))
        if hasattr(os, name):
            setattr(os, name, _CalledAlone(getattr(os, name), absence))


class _CalledAlone:
    """Stands for a function, whose attributes, such as `argtypes`, are read and set through it."""

    def __init__(self, function: Any, absence: Absence) -> None:
        vars(self).update(__wrapped__=function, _absence=absence)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._absence():
            return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)


class _LibraryFunction:
    """With its `__set__`, it is also found for a library that has looked the function up before."""

    def __init__(self, name: str, absence: Absence) -> None:
        self._name, self._absence = name, absence

    def __get__(self, library: Any, owner: Any = None) -> Any:
        if library is None:
            return self
        if self._name not in vars(library):
            self.__set__(library, library[self._name])
        return _CalledAlone(vars(library)[self._name], self._absence)

    def __set__(self, library: Any, function: Any) -> None:
        vars(library)[self._name] = function
