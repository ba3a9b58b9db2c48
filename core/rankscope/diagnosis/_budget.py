"""What each rank's budget shows. The rules about one rank share this, so that no time is priced twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rankscope.diagnosis._evidence import Evidence
from rankscope.diagnosis.model import FindingReason, Rank
from rankscope.summary import Budget, Digest, Loss, Phases

LEAST_SHARE = 0.05
_LEAST_EXACT_SHARE = 0.03  # for a loss whose time is measured directly
_EXACT = (FindingReason.PAGEABLE_COPY, FindingReason.ALLOCATOR_CHURN)
_IN_LAUNCHES = (FindingReason.UNFUSED_OPTIMIZER, FindingReason.SMALL_MESSAGES)
_LEAST_IDLE_SHARE = 0.20  # of one cause on the host; high, because the profiler itself slows the host
_MOSTLY_IDLE = 0.30  # then half as much is worth a finding
_LEAST_KERNELS = 10
_MOST_RANKS = 128  # are looked at, to tell what is typical


@dataclass(frozen=True)
class Budgeted:
    rank: Rank
    budget: Budget

    @property
    def of_what(self) -> str:
        return "each step" if self.budget.steps else "the window"

    @property
    def how_often(self) -> str:
        return "a step" if self.budget.steps else "in the window"

    def share(self, us: float) -> float:
        return min(1.0, us / self.budget.step_us)


def budgets(evidence: Evidence) -> list[Budgeted]:
    """Of an even sample of the ranks. A window that is known to be only a part of a step says nothing of the rest."""
    if evidence.is_of_several_jobs:
        return []
    ranks: Sequence[Rank] = evidence.timings.ranks if evidence.timings else evidence.ranks
    # An odd stride meets every position in a node.
    found = [
        Budgeted(rank, budget)
        for rank in ranks[:: len(ranks) // _MOST_RANKS | 1]
        if (budget := rank.digest.budget) and budget.step_us
        if (launches := rank.digest.launches) and launches.kernels >= _LEAST_KERNELS
    ]
    return [one for one in found if one.budget.steps] or ([] if evidence.rests_on_probes else found)


def typical(found: Sequence[Budgeted], us: Callable[[Budgeted], float]) -> Budgeted:
    """The median by that time's share. What only a few ranks lose makes them stragglers, which is another rule's."""
    return sorted(found, key=lambda one: one.share(us(one)))[(len(found) - 1) // 2]


def worth_a_finding(budget: Budget) -> dict[str, Loss]:
    """By reason."""
    return {
        loss.reason: loss
        for loss in budget.losses
        if loss.us >= (_LEAST_EXACT_SHARE if loss.reason in _EXACT else LEAST_SHARE) * budget.step_us
    }


def least_idle_share(budget: Budget) -> float:
    return _LEAST_IDLE_SHARE / (2 if budget.idle.total >= _MOSTLY_IDLE * budget.step_us else 1)


def launch_bound_us(budget: Budget) -> float:
    """The idle time that LaunchBound prices, or 0 if that is too little for a finding."""
    losses = worth_a_finding(budget)
    taken = sum(losses[reason].phases.total for reason in _IN_LAUNCHES if reason in losses)
    us = budget.idle.launches - min(taken, budget.idle.launches) + budget.idle.between_operators
    return us if us >= least_idle_share(budget) * budget.step_us else 0


def claimed_us(digest: Digest) -> Phases:
    """The time of each phase of a mean step that Inefficiency and LaunchBound price, and no other rule should.

    Of LaunchBound's it has only what lies outside any operator, since no other rule prices the rest.
    """
    if not (budget := digest.budget):
        return Phases()
    rows = [loss.phases.values for loss in worth_a_finding(budget).values()]
    rows.append(Phases(host=budget.idle.between_operators if launch_bound_us(budget) else 0).values)
    return Phases(*map(sum, zip(*rows, strict=True)))
