"""What each rank's breakdown shows. The rules about one rank share this."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rankscope import thresholds
from rankscope.diagnosis.evidence import Evidence
from rankscope.diagnosis.peers import sample_across_nodes
from rankscope.records.analysis import FindingReason, Rank
from rankscope.records.summary import Loss, StepBreakdown

_EXACT = (FindingReason.PAGEABLE_COPY, FindingReason.ALLOCATOR_CHURN)
_SAMPLED_RANKS = 128  # are looked at, to tell what is typical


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

    @property
    def the_device(self) -> str:
        return f"the {self.rank.digest.device_word}"

    def share(self, us: float) -> float:
        return min(1.0, us / self.breakdown.step_us)


def of_ranks(evidence: Evidence) -> list[RankBreakdown]:
    """Of an even sample of the ranks. A window that is known to be only a part of a step says nothing of the rest."""
    if evidence.is_of_several_jobs:
        return []
    ranks: Sequence[Rank] = evidence.timings.ranks if evidence.timings else evidence.ranks
    found = [
        RankBreakdown(rank, breakdown)
        for rank in sample_across_nodes(ranks, about=_SAMPLED_RANKS)
        if (breakdown := rank.digest.breakdown) and breakdown.step_us
        if (launches := rank.digest.launches) and launches.kernels >= thresholds.MIN_KERNELS
    ]
    return [ranked for ranked in found if ranked.breakdown.steps] or ([] if evidence.rests_on_probes else found)


def typical(found: Sequence[RankBreakdown], us: Callable[[RankBreakdown], float]) -> RankBreakdown:
    """The median by that time's share. What only a few ranks lose makes them stragglers, which is another rule's."""
    return sorted(found, key=lambda ranked: ranked.share(us(ranked)))[(len(found) - 1) // 2]


def worth_a_finding(breakdown: StepBreakdown) -> dict[str, Loss]:
    """By reason."""
    return {
        loss.reason: loss
        for loss in breakdown.losses
        if loss.us
        >= (thresholds.INEFFICIENCY_MEASURED if loss.reason in _EXACT else thresholds.INEFFICIENCY) * breakdown.step_us
    }


def min_idle_share(breakdown: StepBreakdown) -> float:
    return thresholds.GPU_IDLE / (2 if breakdown.idle.total >= thresholds.GPU_MOSTLY_IDLE * breakdown.step_us else 1)


def starved_us(usual: RankBreakdown) -> float:
    """The GPU's idle time while the host launches its kernels."""
    return usual.breakdown.idle.launches + usual.breakdown.idle.between_operators
