"""How much of its GPU's memory the process holds, and has held."""

from __future__ import annotations

from typing import Any

from .accelerator import Accelerator
from .shield import tolerating

_MAX_POINTS = 12


class History:
    """A few values that lie evenly over the life of the process."""

    def __init__(self) -> None:
        self.points: list[int] = []
        self._added, self._stride = 0, 1

    def add(self, mib: int) -> None:
        if self._added % self._stride == 0:
            self.points = [*self.points, mib]
            if len(self.points) > _MAX_POINTS:
                self.points, self._stride = self.points[::2], 2 * self._stride
        self._added += 1


def split(processes: list[tuple[int, int]], pid: int) -> tuple[int, list[int]]:
    """The MiB of this process, and of each other. In a container the PIDs are the host's, so the largest is taken."""
    own, *others = sorted(processes, key=lambda process: (process[0] != pid, -process[1]))
    return own[1] >> 20, [size >> 20 for _, size in others]


def of_the_allocator(accelerator: Accelerator) -> dict[str, Any]:
    """Only on the training thread: torch takes the allocator's lock with the GIL held."""
    with tolerating(Exception):
        stats = accelerator.module.memory_stats(accelerator.index)
        return {f"{kind}Mib": int(stats[f"{kind}_bytes.all.current"]) >> 20 for kind in ("allocated", "reserved")}
    return {}


def total_mib(accelerator: Accelerator) -> int:
    with tolerating(Exception):
        return int(accelerator.module.get_device_properties(accelerator.index).total_memory) >> 20
    return 0
