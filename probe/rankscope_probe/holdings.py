"""What a watched rank holds of memory and of files, and how much room is left. The sidecar judges whether it grows."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from math import inf
from time import monotonic, thread_time
from typing import Any

from . import gpu_memory, headroom, hooks, usage
from .accelerator import Accelerator
from .children import Children, open_files
from .recorder import Recorder

_SECONDS, _GROWING_SECONDS, _LONGEST_SECONDS = 8.0, 1.9, 60.0  # between readings
_SHARE_OF_A_CORE, _GROWING_SHARE_OF_A_CORE = 1e-4, 1e-3
_RISES = 2  # in a row to a new height, after which it is read more often
_LEAP = 16  # in MiB or in files: a rise that is enough by itself
_ROOM_SECONDS = 60.0
_MUCH_BYTES = 32 << 20
_COUNTERS = re.compile(r"^(RssAnon|RssShmem|VmSwap):\s+(\d+)", re.MULTILINE)


class DeviceMemory:
    """What is in use on the GPU. The allocator's cache is left out, since it grows by design and is given back."""

    def __init__(self) -> None:
        self._allocated = self._reserved = self._total = self._outside = self._others = 0  # in MiB
        self._is_settled = False
        self._health: dict[str, Any] | None = None

    def ask_the_allocator(self, accelerator: Accelerator) -> None:
        """On the training thread, and always at the same place in a step."""
        if figures := gpu_memory.of_the_allocator(accelerator):
            self._is_settled = figures["reservedMib"] == self._reserved
            self._allocated, self._reserved = figures["allocatedMib"], figures["reservedMib"]
            self._total = self._total or gpu_memory.total_mib(accelerator)

    def reading(self, health: dict[str, Any] | None) -> dict[str, int]:
        # The driver is read at other times than the allocator, so the two compare only while the cache keeps its size.
        if health and health is not self._health and self._is_settled and "usedMib" in health:
            self._others = sum(health.get("othersMib", ()))
            self._outside = max(0, health["usedMib"] - self._others - self._reserved)
        self._health, held = health, self._allocated + self._outside
        if not self._total:
            return {}
        return {"device": held << 20, "deviceRoom": max(0, self._total - self._others - held) << 20}


class Holdings:
    def __init__(self, state: Recorder) -> None:
        self._reading: dict[str, Any] | None = None
        self._state = state
        self._children, self._device = Children(), DeviceMemory()
        self._due = self._room_due = 0.0
        self._number = self._rises = self._held_then = 0
        self._highest: dict[str, int] = {}
        self._room = headroom.Headroom(inf, inf)

    def look(self, is_wanted: bool, health: dict[str, Any] | None) -> None:
        """At each turn of the probe's own thread, without the probe's lock."""
        if not is_wanted or (now := monotonic()) < self._due:
            return
        self._due = now + _LONGEST_SECONDS
        with suppress(Exception):  # a sandbox's /proc may be of any shape
            self._children.count_private_pages(now)
            began = thread_time()
            found = self._read(now, health)
            if self._state.accelerator:
                hooks.before_the_next_update = self._ask_the_allocator
            self._number += 1
            self._reading = {"number": self._number, **found}
            seconds, share = _SECONDS, _SHARE_OF_A_CORE
            if self._keeps_rising(found):
                seconds, share = _GROWING_SECONDS, _GROWING_SHARE_OF_A_CORE
            self._due = now + min(max(seconds, (thread_time() - began) / share), _LONGEST_SECONDS)
        if self._number <= _RISES + 1:  # the first readings are dear, and must not put the next ones off
            self._due = min(self._due, now + _GROWING_SECONDS)

    def take(self) -> dict[str, Any] | None:
        """Each reading goes into one status."""
        reading, self._reading = self._reading, None
        return reading

    def _ask_the_allocator(self) -> None:
        if accelerator := self._state.accelerator:
            self._state.act(self._device.ask_the_allocator, accelerator)

    def _keeps_rising(self, found: dict[str, Any]) -> bool:
        amounts = {name: found.get(name, 0) >> 20 for name in ("host", "workers", "shm", "device")}
        amounts.update(files=found.get("files", 0), workerFiles=found.get("workerFiles", 0))
        rise = max(amount - self._highest.get(name, 0) for name, amount in amounts.items())
        self._highest = {name: max(amount, self._highest.get(name, 0)) for name, amount in amounts.items()}
        self._rises = self._rises + 1 if rise > 1 else 0
        return self._rises >= _RISES or rise >= _LEAP

    def _read(self, now: float, health: dict[str, Any] | None) -> dict[str, Any]:
        counters = {name: int(kib) << 10 for name, kib in _COUNTERS.findall(usage.read("self/status"))}
        shm, shm_room, mapped = *_shared_memory(), counters.get("RssShmem", 0)
        # Shared pages beyond those of /dev/shm are pinned memory, or a memfd.
        host = counters.get("RssAnon") or headroom.private_bytes()
        host += counters.get("VmSwap", 0) + max(0, mapped - shm)
        workers, worker_files = self._children.read(self._state.training_thread_id)
        held = host + workers + shm
        if now >= self._room_due or abs(held - self._held_then) > _MUCH_BYTES:
            self._room, self._held_then = headroom.measure(), held
            self._room_due = now + _ROOM_SECONDS
        found = {
            "host": host,
            "workers": workers,
            "shm": shm,
            "ownShm": min(mapped, shm),
            "shmRoom": shm_room,
            "files": open_files(os.getpid()),
            "workerFiles": worker_files,
            "filesLimit": os.sysconf("SC_OPEN_MAX"),  # RLIMIT_NOFILE. A job may have its own module `resource`.
            **self._device.reading(health),
        }
        if (room := min(self._room)) != inf:
            found.update(hostRoom=max(1, int(room)), hasLimit=self._room.in_the_cgroup <= room)
        return {name: amount for name, amount in found.items() if 0 < amount <= 1 << 53}


def _shared_memory() -> tuple[int, int]:
    """The bytes that are used, and those that are free."""
    with suppress(OSError):
        status = os.statvfs("/dev/shm")
        return (status.f_blocks - status.f_bfree) * status.f_frsize, status.f_bavail * status.f_frsize
    return 0, 0
