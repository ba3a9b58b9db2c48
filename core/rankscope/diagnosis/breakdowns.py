"""What each rank's breakdown shows. The rules about one rank share this, so that no time is counted twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rankscope.diagnosis.evidence import Evidence
from rankscope.records.analysis import FindingReason, Rank
from rankscope.records.summary import Digest, Loss, Phases, StepBreakdown

MIN_SHARE = 0.05
_MIN_EXACT_SHARE = 0.03  # for a loss whose time is measured directly
_EXACT = (FindingReason.PAGEABLE_COPY, FindingReason.ALLOCATOR_CHURN)
_IN_LAUNCHES = (FindingReason.UNFUSED_OPTIMIZER, FindingReason.SMALL_MESSAGES)
_MIN_IDLE_SHARE = 0.20  # of one cause on the host; high, because the profiler itself slows the host
_MOSTLY_IDLE = 0.30  # then half as much is worth a finding
_MIN_KERNELS = 10
_MAX_RANKS = 128  # are looked at, to tell what is typical


@dataclass(frozen=True)
class RankBreakdown:
    rank: Rank
    breakdown: StepBreakdown

    @property
    def of_what(self) -> str:
        return "each step" if self.breakdown.steps else "the window"

    @property
    def how_often(self) -> str:
        return "a step" if self.breakdown.steps else "in the window"

    def share(self, us: float) -> float:
        return min(1.0, us / self.breakdown.step_us)


def of_ranks(evidence: Evidence) -> list[RankBreakdown]:
    """Of an even sample of the ranks. A window that is known to be only a part of a step says nothing of the rest."""
    if evidence.is_of_several_jobs:
        return []
    ranks: Sequence[Rank] = evidence.timings.ranks if evidence.timings else evidence.ranks
    # An odd stride meets every position in a node.
    found = [
        RankBreakdown(rank, breakdown)
        for rank in ranks[:: len(ranks) // _MAX_RANKS | 1]
        if (breakdown := rank.digest.breakdown) and breakdown.step_us
        if (launches := rank.digest.launches) and launches.kernels >= _MIN_KERNELS
    ]
    return [one for one in found if one.breakdown.steps] or ([] if evidence.rests_on_probes else found)


def typical(found: Sequence[RankBreakdown], us: Callable[[RankBreakdown], float]) -> RankBreakdown:
    """The median by that time's share. What only a few ranks lose makes them stragglers, which is another rule's."""
    return sorted(found, key=lambda one: one.share(us(one)))[(len(found) - 1) // 2]


def worth_a_finding(breakdown: StepBreakdown) -> dict[str, Loss]:
    """By reason."""
    return {
        loss.reason: loss
        for loss in breakdown.losses
        if loss.us >= (_MIN_EXACT_SHARE if loss.reason in _EXACT else MIN_SHARE) * breakdown.step_us
    }


def least_idle_share(breakdown: StepBreakdown) -> float:
    return _MIN_IDLE_SHARE / (2 if breakdown.idle.total >= _MOSTLY_IDLE * breakdown.step_us else 1)


def launch_bound_us(breakdown: StepBreakdown) -> float:
    """The idle time that LaunchBound claims, or 0 if that is too little for a finding."""
    losses = worth_a_finding(breakdown)
    taken = sum(losses[reason].phases.total for reason in _IN_LAUNCHES if reason in losses)
    us = breakdown.idle.launches - min(taken, breakdown.idle.launches) + breakdown.idle.between_operators
    return us if us >= least_idle_share(breakdown) * breakdown.step_us else 0


def claimed_us(digest: Digest) -> Phases:
    """The time of each phase of a mean step that Inefficiency and LaunchBound claim, and no other rule should.

    Of LaunchBound's it has only what lies outside any operator, since no other rule claims the rest.
    """
    if not (breakdown := digest.breakdown):
        return Phases()
    rows = [loss.phases.values for loss in worth_a_finding(breakdown).values()]
    rows.append(Phases(host=breakdown.idle.between_operators if launch_bound_us(breakdown) else 0).values)
    return Phases(*map(sum, zip(*rows, strict=True)))
