"""The small files by which the sidecar and the exit guard, which runs in the trainer, tell each other things.

Both outlive releases of the other, so these names and formats stay.
"""

import os
from contextlib import suppress

from rankscope.records.protocol import Plan
from rankscope_sidecar.files import untrusted
from rankscope_sidecar.kineto import codec

_WINDOW = "window"
_MAX = 2**24


def announce(place: str, stem: str, plan: Plan, start: float) -> None:
    """Before the first offer. A guard marks its exit before it reads this, so one of the two always sees the other."""
    note = f"{stem} {start} {plan.seconds} {plan.steps or 0} {codec.FALLBACK_SECONDS}\n"
    with suppress(OSError):
        untrusted.put(place, _WINDOW, note)


def withdraw(place: str) -> None:
    untrusted.remove(place, _WINDOW)


def exited_at(place: str, pid: int) -> float | None:
    try:
        return os.lstat(f"{place}/exiting_{pid}").st_mtime
    except OSError:
        return None


def is_guarded(place: str, pid: int) -> bool:
    return os.path.lexists(f"{place}/rank_{pid}")


def rank_of(place: str, pid: int) -> tuple[int | None, int | None]:
    """The RANK and WORLD_SIZE that the process was started with."""
    try:
        with untrusted.open_regular(place, f"rank_{pid}") as file:
            rank, world_size = map(int, file.read(64).split())
    except (OSError, ValueError):
        return None, None
    return (rank, world_size or None) if 0 <= rank < _MAX and 0 <= world_size < _MAX else (None, None)
