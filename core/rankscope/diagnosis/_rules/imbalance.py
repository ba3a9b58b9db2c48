"""A different rank is late in each step, and the others wait for it."""

from collections.abc import Iterator

from rankscope.diagnosis import _lines
from rankscope.diagnosis._evidence import Evidence, Statement
from rankscope.diagnosis._turns import Turns
from rankscope.diagnosis.model import Cause, Finding, FindingReason, FindingType
from rankscope.diagnosis.phrases import IN_CAUSE, duration, percent
from rankscope.diagnosis.stragglers import growth_by_cause

_LEAST_SHARE_ON_GPUS = 0.10
_LEAST_SHARE_ON_CPUS = 0.35  # ranks that share cores take turns by chance
_LEAST_US_ON_CPUS = 50_000
_LEAST_STEPS = 4
_ADVICE = {
    Cause.COMPUTE: "Give the ranks equal work in each step: pack the sequences, or bucket them by length.",
    Cause.HOST: "Have all ranks do that Python work in the same step, such as logging or collecting garbage.",
    Cause.DATA_LOADING: "Some batches are slow to load. Raise prefetch_factor and num_workers, to cover them.",
    Cause.OPTIMIZER: "Spread the optimizer's occasional work evenly over the ranks, or do it in the same step.",
}


def find(evidence: Evidence) -> Iterator[Statement]:
    if not (timings := evidence.timings) or not timings.turns:
        return
    turns = max(timings.turns, key=lambda one: one.lost_us)
    digest, share = turns.peers[0].digest, turns.lost_us / turns.usual.total
    is_large = (
        share >= _LEAST_SHARE_ON_GPUS
        if digest.device
        else share >= _LEAST_SHARE_ON_CPUS and turns.lost_us >= _LEAST_US_ON_CPUS
    )
    if not is_large or turns.late_ranks < 2 or digest.steps < _LEAST_STEPS:
        return
    growth = growth_by_cause(turns.late, turns.usual)
    cause = max(growth, key=growth.__getitem__)
    if cause is Cause.DATA_LOADING and turns.usual.data_loading >= turns.usual.total / 4:
        return  # all ranks wait for their input, and that is the finding
    finding = Finding(
        FindingType.IMBALANCE,
        f"ranks take turns being late, {IN_CAUSE[cause]}, which costs {percent(share)} of each step",
        f"The last rank of a step works {duration(turns.late.work)}, against {duration(turns.others.work)} for the "
        f"rest, and {turns.late_ranks} of the {len(turns.peers)} ranks are last at some time. It waits "
        f"{duration(turns.late.collectives)} itself, so the network is not the cause.",
        _ADVICE[cause],
        round(share, 3),
        cause,
        reason=FindingReason.SEQUENCE_LENGTH if cause is Cause.COMPUTE and _both_passes_grow(turns) else None,
    )
    yield _lines.explained(finding, _lines.of_all(evidence.probes_of(turns.peers), cause, share / len(turns.peers)))


def _both_passes_grow(turns: Turns) -> bool:
    forward, backward = turns.late.forward - turns.usual.forward, turns.late.backward - turns.usual.backward
    return min(forward, backward) >= 0.2 * (forward + backward)
