"""How much the training thread works, and its process with all that it has started."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from time import CLOCK_BOOTTIME, clock_gettime, time
from typing import NamedTuple

from . import headroom

_MAX_PROCESSES = 128
_MAX_DESCRIPTORS = 1024
_IPPROTO_TCP, _TCP_INFO = 6, 11
_TCP_INFO_WORDS = 17  # up to tcpi_bytes_acked and tcpi_bytes_received


class Usage(NamedTuple):
    cpu_seconds: float = 0
    io_bytes: float = 0  # read and written
    memory_bytes: float = 0

    def rate_since(self, earlier: Usage, seconds: float) -> Usage:
        return Usage(*((now - then) / max(seconds, 1) for now, then in zip(self, earlier)))


def cpu_seconds_of(thread_id: int) -> float:
    """By the kernel's id of a thread of this process. 0 once it has ended."""
    with suppress(OSError):
        return clock_gettime(~thread_id << 3 | 6)  # as pthread_getcpuclockid makes it
    return 0.0


def bytes_written_by(thread_id: int) -> int:
    return sum(map(int, read(f"self/task/{thread_id}/io").split()[3:4]))


def started_at() -> float:
    """When this process did, which is before its imports."""
    ticks = sum(map(int, read("self/stat").rpartition(")")[2].split()[19:20]))
    return time() - max(0, clock_gettime(CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")) if ticks else time()


def of_the_thread(thread_id: int) -> Usage:
    return Usage(cpu_seconds_of(thread_id), _io_bytes(f"self/task/{thread_id}"), headroom.private_bytes())


def of_the_family(thread_id: int) -> Usage:
    """A process's counters include those of the children that it has waited for."""
    found = [os.getpid(), *(children_of(os.getpid(), thread_id) if thread_id != os.getpid() else ())]
    for pid in found:
        found += children_of(pid, pid)[: max(0, _MAX_PROCESSES - len(found))]
    ticks = sum(int(field) for pid in found for field in read(f"{pid}/stat").rpartition(")")[2].split()[11:15])
    return Usage(ticks / os.sysconf("SC_CLK_TCK"), sum(_io_bytes(str(pid)) for pid in found) + _tcp_bytes())


def children_of(pid: int, thread_id: int) -> list[int]:
    return list(map(int, read(f"{pid}/task/{thread_id}/children").split()))


def _io_bytes(owner: str) -> int:
    return sum(map(int, read(f"{owner}/io").split()[1:4:2]))


def _tcp_bytes() -> int:
    """Of this process's connections. The kernel leaves `send` and `recv` out of its other counters."""
    total, getsockopt = 0, ctypes.PyDLL(None).getsockopt  # to give up the GIL each time would take seconds
    with suppress(OSError):
        for name in os.listdir("/proc/self/fd")[-_MAX_DESCRIPTORS:]:
            info, length = (ctypes.c_uint64 * _TCP_INFO_WORDS)(), ctypes.c_uint32(8 * _TCP_INFO_WORDS)
            getsockopt(int(name), _IPPROTO_TCP, _TCP_INFO, info, ctypes.byref(length))
            total += info[-2] + info[-1]
    return total


def read(path: str) -> str:
    """Below /proc. Empty if the process has gone, or the kernel has no such file."""
    with suppress(OSError), open(f"/proc/{path}", "rb", buffering=0) as file:
        return os.fsdecode(file.read())
    return ""
