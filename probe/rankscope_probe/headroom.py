"""How much more memory the process can take before something is killed or throttled."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Iterator, NamedTuple


class Headroom(NamedTuple):
    in_the_cgroup: float  # in bytes; infinite if no limit is set, or none can be read
    on_the_machine: float


class _Version(NamedTuple):
    """The names that one version of cgroups has for its files and counters."""

    folder: str
    limits: tuple[str, ...]
    usage: str
    prefix: str
    mapped: str
    dirty: str


_V2 = _Version("", ("memory.max", "memory.high"), "memory.current", "", "file_mapped", "file_dirty")
_V1 = _Version("/memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_", "mapped_file", "dirty")


def measure(proc: str = "/proc", mount: str = "/sys/fs/cgroup") -> Headroom:
    paths = {"": "/", "memory": "/"}
    for line in _text(f"{proc}/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    rooms = (*_rooms(_V2, mount, paths[""]), *_rooms(_V1, mount, paths["memory"]))
    available = _counters(f"{proc}/meminfo").get("MemAvailable:", float("inf")) * 1024
    return Headroom(min(rooms, default=float("inf")), available)


def _rooms(version: _Version, mount: str, path: str) -> Iterator[int]:
    """Of the cgroup and each one above it. A container has its own at the root, whatever its path on the node."""
    parts = [part for part in path.split("/") if part]
    for depth in range(len(parts) + 1):
        folder = os.path.join(mount + version.folder, *parts[:depth])
        limits = [int(text) for name in version.limits if (text := _text(f"{folder}/{name}").strip()).isdecimal()]
        if limits and (usage := _text(f"{folder}/{version.usage}").strip()).isdecimal():
            yield max(0, min(limits) - int(usage) + _spare_cache(version, _counters(f"{folder}/memory.stat")))


def _spare_cache(version: _Version, counters: dict[str, int]) -> int:
    """A job that reads a dataset fills its cgroup with cached files, which the kernel drops when it needs the room."""
    inactive, active, mapped, dirty = (
        counters.get(version.prefix + name, 0)
        for name in ("inactive_file", "active_file", version.mapped, version.dirty)
    )
    return max(0, inactive + max(0, active - mapped) - dirty)


def _counters(path: str) -> dict[str, int]:
    rows = (line.split() for line in _text(path).splitlines())
    return {row[0]: int(row[1]) for row in rows if row[1:] and row[1].isdecimal()}


def _text(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return os.fsdecode(file.read())
    return ""


def private_bytes(pid: int | str = "self") -> int:
    """What the process has resident, other than files and shared memory."""
    pages = _text(f"/proc/{pid}/statm").split() or ["0"] * 3
    return (int(pages[1]) - int(pages[2])) * os.sysconf("SC_PAGE_SIZE")
