"""The job's ledger: each second of its life has one owner, so the parts add up to the wall time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

OTHER = "Other"  # what was not observed


@dataclass(frozen=True)
class JobEvent:
    """A stretch of time in which the job was seen to do one thing."""

    part: str
    start: float
    end: float


@dataclass(frozen=True)
class JobLedger:
    since: float
    seconds: Mapping[str, float] = field(default_factory=dict)  # by part

    @property
    def until(self) -> float:
        return self.since + sum(self.seconds.values())


def account(ledger: JobLedger, events: Sequence[JobEvent], now: float) -> JobLedger:
    """Give out the time up to `now` that has no owner yet. Where events overlap, the first in the list has it."""
    since, added = ledger.until, defaultdict(float, ledger.seconds)
    edges = {since, max(since, now)} | {at for event in events for at in (event.start, event.end) if since < at < now}
    for start, end in pairwise(sorted(edges)):
        added[next((event.part for event in events if event.start <= start < event.end), OTHER)] += end - start
    return JobLedger(ledger.since, dict(added))
