"""Leave the sidecar what only the last moment of a process can tell: the stack at a fatal signal, and the exit code.

Python has one faulthandler. The probe borrows it only while the job does not use it, and the job finds it unused.
"""

from __future__ import annotations

import ctypes
import faulthandler
import fcntl
import os
import signal
import sys
from contextlib import suppress
from functools import wraps
from time import time
from typing import Any, Callable

from . import native

_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT)
_LOWEST_DESCRIPTOR = 901  # above the channel's, so that the job's files keep their numbers
_TOUCH_SECONDS = 60.0  # the sidecar sweeps away a file that seems abandoned
_ACTION_BYTES = 256  # room for a struct sigaction, which begins with its handler
_OPTIONS = {"c_stack": False} if sys.version_info >= (3, 14) else {}
_enable: Any = faulthandler.enable
_disable, _is_enabled = faulthandler.disable, faulthandler.is_enabled


def _action(number: int) -> Any:
    action = (ctypes.c_size_t * (_ACTION_BYTES // ctypes.sizeof(ctypes.c_size_t)))()
    native.libc().sigaction(number, None, action)
    return action


def _keeping(numbers: list[int], change: Callable[[], Any]) -> None:
    """faulthandler sets the handlers of all its signals at once."""
    kept = {number: _action(number) for number in numbers}
    change()
    for number, action in kept.items():
        native.libc().sigaction(number, action, None)


class FatalSignals:
    def __init__(self) -> None:
        self.folder = ""
        self._descriptor = self._inode = self._handler = 0
        self._is_wanted = True
        self._has_tried = False
        self._chained: tuple[int, ...] = ()

    @property
    def _path(self) -> str:
        return f"{self.folder}/probe_{os.getpid()}.fatal"

    def _create(self) -> int:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644)
        with suppress(OSError):
            os.fchmod(descriptor, 0o644)
        return descriptor

    def _status(self) -> os.stat_result | None:
        """A job may close every descriptor that it does not know, and get the same number for a file of its own."""
        with suppress(OSError):
            if self._descriptor and (status := os.fstat(self._descriptor)).st_ino == self._inode:
                return status
        return None

    def keep_watching(self) -> None:
        if self._has_tried and not self._handler:
            return
        if (status := self._status()) is None or not status.st_nlink:
            self.watch(self._chained)
        elif time() - status.st_mtime > _TOUCH_SECONDS:
            with suppress(OSError):
                os.utime(self._descriptor)

    def watch(self, chained: tuple[int, ...] = ()) -> None:
        """Another's handler is left alone, unless its signal is in `chained`: a JVM lives on after SIGSEGV."""
        self.stop()
        self._chained, self._has_tried = chained, True
        taken = [int(number) for number in _SIGNALS if number not in chained and _action(number)[0]]
        if _is_enabled() or not self._is_wanted or len(taken) == len(_SIGNALS):
            return
        with suppress(OSError, RuntimeError):
            low = self._create()
            try:
                self._descriptor = fcntl.fcntl(low, fcntl.F_DUPFD_CLOEXEC, _LOWEST_DESCRIPTOR)
            finally:
                os.close(low)
            self._inode = os.fstat(self._descriptor).st_ino
            _keeping(taken, lambda: _enable(self._descriptor, **_OPTIONS))
            self._handler = next(_action(number)[0] for number in _SIGNALS if number not in taken)

    def stop(self) -> None:
        if self._handler:
            _keeping([number for number in _SIGNALS if _action(number)[0] != self._handler], _disable)
        if self._status():
            os.close(self._descriptor)
        self._descriptor = self._handler = 0
        with suppress(OSError):
            os.unlink(self._path)

    def forked(self) -> None:
        """A child must not write into its parent's file. It gets its own if it trains or loads data."""
        self._chained, self._has_tried = (), False
        self.stop()

    def stop_for_good(self) -> None:
        self._is_wanted = False
        self.stop()

    def give_way_to_the_job(self, act: Callable[[Callable[[], None]], None]) -> None:
        """`act` calls a function under the probe's lock."""

        def after_ours(function: Any) -> Any:
            @wraps(function)
            def called(*args: Any, **kwargs: Any) -> Any:
                act(self.stop_for_good)
                return function(*args, **kwargs)

            return called

        faulthandler.enable, faulthandler.disable = after_ours(_enable), after_ours(_disable)
        faulthandler.is_enabled = wraps(_is_enabled)(lambda: not self._handler and _is_enabled())

    def leave(self, code: int) -> None:
        """Just before os._exit."""
        with suppress(OSError):
            descriptor = self._create()
            os.write(descriptor, bytes([code]))
            os.close(descriptor)

    def leave_the_exit_code(self) -> None:
        """As the last of Python's exit. C's exit then calls fputc with the code, and flushes the stream."""
        libc = native.libc()
        if hasattr(libc, "on_exit"):
            fopen = libc["fopen"]
            fopen.restype = ctypes.c_void_p
            if stream := ctypes.c_void_p(fopen(os.fsencode(self._path), b"wxe")):
                libc.on_exit(libc.fputc, stream)
                with suppress(OSError):
                    os.chmod(self._path, 0o644)
