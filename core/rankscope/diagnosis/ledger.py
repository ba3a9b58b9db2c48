"""The step's ledger: each microsecond of the job's mean step has at most one owner.

`step_parts` divides the step into parts that do not overlap. A rule claims its loss from them, and reports only what
it is granted. So the findings' shares add up, and what nobody has claimed is the step with every fault fixed.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from rankscope import thresholds
from rankscope.diagnosis.lines import Line
from rankscope.messages.phrases import as_stored, percent
from rankscope.records.analysis import Cause, FindingType


class Part(Enum):
    STALLS = auto()  # rare ones, spread over the steps between them
    STRAGGLERS = auto()  # waiting for the ranks that are late step after step
    UNEVEN = auto()  # once those are fixed: waiting for whichever rank or stage is last
    DATA_LOADING = auto()  # this and the next four are a typical rank's work
    COMPUTE = auto()
    OPTIMIZER = auto()
    HOST = auto()
    LAUNCH_GAPS = auto()  # the GPU idles while the host is inside an operator
    COMMUNICATION = auto()  # what even the last rank spends in collectives
    UNDIVIDED = auto()  # where no trace shows the step's phases


PART_OF = {
    Cause.DATA_LOADING: Part.DATA_LOADING,
    Cause.COMPUTE: Part.COMPUTE,
    Cause.OPTIMIZER: Part.OPTIMIZER,
    Cause.HOST: Part.HOST,
    Cause.COMMUNICATION: Part.COMMUNICATION,
}
WORK = (Part.COMPUTE, Part.OPTIMIZER, Part.HOST, Part.DATA_LOADING)


@dataclass(frozen=True)
class Owner:
    """A fault. One that has a line is known again when another rule finds it."""

    type: FindingType
    cause: Cause | None = None
    rank: int | None = None
    line: Line | None = None
    is_a_stall: bool = False

    def repeats(self, earlier: "Owner") -> bool:
        """A window that holds one of a job's rare stalls finds it again, and takes it for more frequent than it is."""
        if not (self.line and earlier.line) or self.rank != earlier.rank:
            return False
        here, there = self.line.where, earlier.line.where
        # A trace counts a collection or a compilation with the phase that it interrupts.
        is_named = self.line.has_a_reason and self.line.place.activity == earlier.line.place.activity
        is_alike = self.cause == earlier.cause or (earlier.is_a_stall and is_named)
        return is_alike and (here.function, here.file) == (there.function, there.file)


@dataclass(frozen=True)
class Claim:
    us: float
    share: float  # of the job's time, as a finding stores it

    def __str__(self) -> str:
        return percent(self.share) if self.share >= 0.005 else "under 1%"


class StepLedger:
    def __init__(
        self, parts: Mapping[Part, float], spare: Sequence[Part] = (), stalled: Mapping[Part, float] = {}
    ) -> None:
        """Any claim may take from the `spare` parts what its own lack.

        `stalled` is what the window holds of the rare stalls, in each part. STALLS has them at their true rate.
        """
        self._parts = parts
        self._free = {part: parts.get(part, 0) - stalled.get(part, 0) for part in Part}
        self.step_us = sum(self._free.values())
        self.window_step_us = sum(parts.values()) - parts.get(Part.STALLS, 0)  # which the rules measure against
        self.usual_step_us = self.step_us - parts.get(Part.STALLS, 0)
        self._spare = [*spare, Part.UNDIVIDED]
        self._owners: list[Owner] = []
        self._by_type = defaultdict[FindingType, float](float)

    def free_us(self, part: Part) -> float:
        return self._free[part]

    def taken_us(self, part: Part) -> float:
        return self._parts.get(part, 0) - self._free[part]

    def has_claimed(self, owner: Owner) -> bool:
        return owner.line is not None and any(map(owner.repeats, self._owners))

    def claim(self, owner: Owner, wanted: Mapping[Part, float], otherwise: Sequence[Part] = ()) -> Claim | None:
        """None, and nothing is taken, if that fault has claimed before, or if most of the time is another's."""
        if self.has_claimed(owner):
            return None
        free, missing = dict(self._free), 0.0
        for part, us in wanted.items():
            missing += max(0.0, us - free[part])
            free[part] = max(0.0, free[part] - us)
        for part in (*otherwise, *self._spare):
            free[part], missing = max(0.0, free[part] - missing), max(0.0, missing - free[part])
        granted = (asked := sum(wanted.values())) - missing
        if granted <= 0 or granted < thresholds.MIN_GRANTED * asked:
            return None
        self._free = free
        self._owners += [owner] if owner.line else []
        self._by_type[owner.type] += granted
        return self._as_claim(granted)

    def total(self, claims: Sequence[Claim]) -> Claim:
        return self._as_claim(sum(claim.us for claim in claims))

    def owned_by(self, kind: FindingType) -> Claim:
        """By all faults of that type, also those that are too many to list."""
        return self._as_claim(self._by_type[kind])

    @property
    def lost(self) -> Claim:
        """What the job gains with every fault fixed."""
        return self._as_claim(max(0.0, self.step_us - sum(self._free.values())))

    def _as_claim(self, us: float) -> Claim:
        return Claim(us, as_stored(min(1.0, round(us / self.step_us, 9))))
