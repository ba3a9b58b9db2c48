"""How much the process has grown since a window opened. Torch does not tell how many events it holds."""

from __future__ import annotations

import mmap
import re
from collections import deque

# A step's own tensors come and go, and events only come.
_SETTLING_SAMPLES = 8
_MOST_SLACK_BYTES = 256 << 20  # how much of an earlier peak counts as the job's usual size


class Growth:
    def __init__(self) -> None:
        resident, private = _bytes()
        self._before = private + max(0, min(_peak_bytes() - resident, _MOST_SLACK_BYTES))
        self._recent: deque[int] = deque(maxlen=_SETTLING_SAMPLES)

    def note_before(self) -> None:
        self._before = max(self._before, _bytes()[1])

    def bytes(self) -> int:
        self._recent.append(_bytes()[1])
        return min(self._recent) - self._before


def _peak_bytes() -> int:
    """getrusage would give the peak of the launcher that this process was started from, if that is higher."""
    try:
        with open("/proc/self/status", "rb") as file:
            found = re.search(rb"VmHWM:\s*(\d+)", file.read())
    except OSError:
        return 0
    return int(found[1]) * 1024 if found else 0


def _bytes() -> tuple[int, int]:
    """Resident, and of that what is not shared."""
    try:
        with open("/proc/self/statm", "rb") as file:
            _, resident, shared = map(int, file.read().split()[:3])
    except OSError:
        return 0, 0
    return resident * mmap.PAGESIZE, (resident - shared) * mmap.PAGESIZE
