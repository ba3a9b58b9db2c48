"""A job's life over time, as job-history.json stores it. Fields are only ever added. Times are Unix seconds."""

from typing import Annotated, Self

from msgspec import Meta

from rankscope.records.base import Amount, Count, Label, Record, Row

HISTORY = "job-history.json"
MAX_LATE_RANKS = 32  # in one span

_Moment = Annotated[float, Meta(ge=0, le=1e10)]


class Stretch(Row, frozen=True):
    """Of the ledger. One with several parts no longer knows their order."""

    start: _Moment
    end: _Moment
    parts: dict[Label, float]  # their seconds

    def joined(self, later: Self) -> "Stretch":
        parts = {part: self.parts.get(part, 0) + later.parts.get(part, 0) for part in self.parts | later.parts}
        return Stretch(self.start, later.end, parts)

    def differs(self, later: Self) -> float:
        return float(self.parts.keys() != later.parts.keys())


class StepSpan(Row, frozen=True):
    start: _Moment
    end: _Moment
    seconds: Amount  # in steps
    count: Annotated[int, Meta(ge=1)]
    longest: Amount

    @property
    def mean(self) -> float:
        return self.seconds / self.count

    def joined(self, later: Self) -> "StepSpan":
        seconds, count = self.seconds + later.seconds, self.count + later.count
        return StepSpan(self.start, later.end, seconds, count, max(self.longest, later.longest))

    def differs(self, later: Self) -> float:
        return _apart(self.mean, later.mean)


class Readings(Row, frozen=True):
    """The worst among the job's ranks. What was not read is 0."""

    start: _Moment
    end: _Moment
    host_bytes: Amount = 0  # of a rank with its loader's workers
    device_bytes: Amount = 0
    celsius: Amount = 0
    clock_mhz: Amount = 0  # the lowest of a busy GPU
    faulty_gpus: Count = 0

    def joined(self, later: Self) -> "Readings":
        return Readings(
            self.start,
            later.end,
            max(self.host_bytes, later.host_bytes),
            max(self.device_bytes, later.device_bytes),
            max(self.celsius, later.celsius),
            min(filter(None, (self.clock_mhz, later.clock_mhz)), default=0),
            max(self.faulty_gpus, later.faulty_gpus),
        )

    def differs(self, later: Self) -> float:
        names = "host_bytes", "device_bytes", "celsius", "clock_mhz", "faulty_gpus"
        return max(_apart(getattr(self, name), getattr(later, name)) for name in names)


class LateRank(Row, frozen=True):
    rank: Count
    share: Amount  # of a step
    node: Label = ""


class LateSpan(Row, frozen=True):
    """The ranks were compared throughout it. Those that it does not list were on time."""

    start: _Moment
    end: _Moment
    ranks: Annotated[tuple[LateRank, ...], Meta(max_length=MAX_LATE_RANKS)] = ()  # the latest first

    def joined(self, later: Self) -> "LateSpan":
        whole = (self.end - self.start) + (later.end - later.start) or 1
        shares: dict[tuple[int, str], float] = {}
        for span in self, later:
            for late in span.ranks:
                key = late.rank, late.node
                shares[key] = shares.get(key, 0) + late.share * (span.end - span.start) / whole
        latest = sorted(shares, key=lambda key: -shares[key])[:MAX_LATE_RANKS]
        return LateSpan(self.start, later.end, tuple(LateRank(rank, shares[rank, node], node) for rank, node in latest))

    def differs(self, later: Self) -> float:
        return float({late.rank for late in self.ranks} != {late.rank for late in later.ranks})


class RankGroup(Row, frozen=True):
    """The ranks of one role on one node, or in a large job on several."""

    role: Label
    node: Label  # the first
    nodes: Count
    ranks: list[tuple[Count, Count]]  # each from its first to its last
    is_compared: bool = True  # only the trainers are


class JobHistory(Record, frozen=True):
    """Each list is in order of time, and is the coarser the further back it reaches."""

    phases: list[Stretch] = []
    steps: list[StepSpan] = []
    readings: list[Readings] = []
    lateness: list[LateSpan] = []
    captures: list[tuple[_Moment, _Moment]] = []
    groups: list[RankGroup] = []  # as the ranks were last placed
    format_version: int = 1


def _apart(first: float, second: float) -> float:
    return abs(first - second) / (max(first, second) or 1)
