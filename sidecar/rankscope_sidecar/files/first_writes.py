"""Learn at once, through inotify, that a file is being written."""

import asyncio
import ctypes
import os
import struct
from collections.abc import Callable
from contextlib import suppress

_MODIFY, _DONT_FOLLOW, _ONCE = 0x2, 0x2000000, 0x80000000
_EVENT = struct.Struct("iIII")  # a name after it is padded to this size
_READ_BYTES = 4096


class FirstWrites:
    """On the event loop. Where inotify cannot be had, it tells nothing."""

    def __init__(self, written: Callable[[], None]) -> None:
        self._written = written
        self._libc = ctypes.CDLL(None)
        self._descriptor = -1

    def watch(self, path: str) -> None:
        """It may be called again for the same file."""
        if self._descriptor < 0:
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            if self._descriptor < 0:
                return
            asyncio.get_running_loop().add_reader(self._descriptor, self._read)
        mask = ctypes.c_uint32(_MODIFY | _DONT_FOLLOW | _ONCE)
        self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            events = os.read(self._descriptor, _READ_BYTES)
            if any(mask & _MODIFY for _, mask, _, _ in _EVENT.iter_unpack(events)):
                self._written()

    def close(self) -> None:
        if self._descriptor >= 0:
            asyncio.get_running_loop().remove_reader(self._descriptor)
            os.close(self._descriptor)
            self._descriptor = -1
