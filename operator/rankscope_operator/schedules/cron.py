"""When a schedule's occurrences fall, and which of them is due."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from rankscope.api.cron import MACROS
from rankscope.api.schedule import ScheduleReason

LATENESS = timedelta(minutes=10)  # an occurrence that is older is dropped: its user chose that hour, and not this one
_SECOND = timedelta(seconds=1)


class Stall(Exception):
    """Only a change of the spec can help."""

    def __init__(self, reason: ScheduleReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class Timing:
    due: datetime | None  # the one occurrence to take now
    missed: datetime | None  # the first of those that are dropped
    next: datetime


def _occurrences(line: str, zone: ZoneInfo, after: datetime) -> Iterator[datetime]:
    occurrences = (occurrence.astimezone(UTC) for occurrence in CronSim(MACROS.get(line, line), after.astimezone(zone)))
    # In an hour that the clocks repeat, cronsim can answer with a time of its first pass.
    return (occurrence for occurrence in occurrences if occurrence > after)


def timing(line: str, zone_name: str, awaited: datetime | None, last: datetime | None, now: datetime) -> Timing:
    """No occurrence before `awaited` is owed, and none if that is None. `last` is the latest that was handled."""
    try:
        zone = ZoneInfo(zone_name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        message = f"spec.timeZone: there is no zone {zone_name}. Give an IANA name, such as Europe/Berlin."
        raise Stall(ScheduleReason.UNKNOWN_TIME_ZONE, message) from None
    try:
        upcoming = next(_occurrences(line, zone, max(now, last or now)))
    except (CronSimError, StopIteration):
        message = f"spec.schedule: no date matches {line!r}. Check that the month has that day."
        raise Stall(ScheduleReason.INVALID_SCHEDULE, message) from None
    if awaited is None:
        return Timing(None, None, upcoming)
    since = max(awaited - _SECOND, last) if last else awaited - _SECOND
    recent = takewhile(lambda occurrence: occurrence <= now, _occurrences(line, zone, max(since, now - LATENESS)))
    due, first = max(recent, default=None), next(_occurrences(line, zone, since), upcoming)
    return Timing(due, first if first <= now and first != due else None, upcoming)
