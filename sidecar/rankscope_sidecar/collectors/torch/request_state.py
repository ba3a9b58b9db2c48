"""What became of the request that one process was offered. No I/O."""

from dataclasses import dataclass
from enum import Enum, auto

from rankscope.protocol import TICK_SECONDS, Plan

# After the window torch sorts the events in memory before it writes a byte, which takes minutes for gigabytes.
_WRITE_PATIENCE = 300.0
_EXIT_SECONDS = 2.5  # a process that is exiting also polls as idle, for a moment


class Fate(Enum):
    WHOLE = auto()
    GONE = auto()
    BUSY = auto()  # it never took the request
    LATE = auto()  # it did not poll in time, or dropped the request
    INTERRUPTED = auto()  # its own torch.profiler cancelled the capture
    NO_STEP = auto()
    STUCK = auto()


@dataclass(frozen=True)
class Sighting:
    taken: bool
    whole: bool
    draft_bytes: int | None  # of the .tmp file, which appears with the warm-up
    draft_changed: float
    alive: bool
    last_poll: float
    idle: bool  # at the last poll
    idle_since: float | None  # when it became idle again, having been busy with the request
    interval: float


def last_offer(plan: Plan, start: float, interval: float) -> float:
    """After this time a process that has not taken the request never will."""
    return start + 2 * interval + 1 if plan.steps else start - TICK_SECONDS


def fate(seen: Sighting, plan: Plan, start: float, now: float) -> Fate | None:
    """None while it is still open."""
    if seen.whole:
        return Fate.WHOLE
    if not seen.alive:
        return Fate.GONE
    if not seen.taken:
        if now <= last_offer(plan, start, seen.interval) + 0.2:
            return None
        return Fate.LATE if seen.idle else Fate.BUSY
    if seen.idle_since is not None:
        return Fate.INTERRUPTED if seen.last_poll > seen.idle_since + _EXIT_SECONDS else None
    end = start + plan.seconds
    if plan.steps:
        if seen.draft_bytes is None:
            return Fate.NO_STEP if now > start + max(plan.seconds / 5, min(plan.seconds, 10)) else None
        if seen.draft_bytes == 0:
            # One that never steps, as a launcher, goes by time, and drops the request if its tick comes late.
            if seen.idle and seen.last_poll > seen.draft_changed + 2 * TICK_SECONDS:
                return Fate.LATE
            return Fate.STUCK if now > end else None
        return Fate.STUCK if now > seen.draft_changed + _WRITE_PATIENCE else None
    if seen.idle and seen.last_poll > start + TICK_SECONDS:
        return Fate.LATE
    return Fate.STUCK if now > max(end, seen.draft_changed) + _WRITE_PATIENCE else None
