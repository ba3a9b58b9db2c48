"""A different rank is late in each step, and the others wait for it."""

from collections.abc import Iterator

from rankscope import thresholds
from rankscope.diagnosis import input_wait, lines
from rankscope.diagnosis.evidence import Evidence, Statement
from rankscope.diagnosis.ledger import PART_OF, Owner, Part, StepLedger
from rankscope.diagnosis.stragglers.lateness import growth_by_cause
from rankscope.diagnosis.stragglers.turns import Turns, on_the_host
from rankscope.diagnosis.timings import Timings
from rankscope.messages.phrases import IN_CAUSE, by_cause, duration, percent
from rankscope.records.analysis import Cause, Finding, FindingReason, FindingType
from rankscope.stacks import frames

_ADVICE = {
    Cause.COMPUTE: "Give the ranks equal work in each step: pack the sequences, or bucket them by length.",
    Cause.HOST: "Make that Python work cheaper, or move it off the training thread.",
    Cause.DATA_LOADING: "Raise prefetch_factor and num_workers, to cover the batches that are slow to load.",
    Cause.OPTIMIZER: "Spread the optimizer's occasional work evenly over the ranks and the steps.",
}


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if not (timings := evidence.timings) or not (turns := timings.turns):
        return
    finding = _finding(turns, timings, ledger)
    if not finding and timings.pacer.digest.computes_on_cpus and timings.micro_batches == 1:
        turns = on_the_host(timings.fixed, turns.peers)
        share = turns.lost_us / timings.lineup.step_us / len(turns.peers)
        # A host's time also has the scheduler's delays, so one function must explain most of the turns.
        found = lines.shared(timings.samples_of(turns.peers), Cause.HOST, thresholds.IMBALANCE_AT_A_LINE * share)
        if found and found[0].place.activity != frames.INPUT:
            finding = _finding(turns, timings, ledger)
    if finding:
        yield finding


def _finding(turns: Turns, timings: Timings, ledger: StepLedger) -> Finding | None:
    growth = growth_by_cause(turns.late, turns.others)
    cause, share = max(growth, key=growth.__getitem__), turns.lost_us / timings.lineup.step_us
    if share < thresholds.IMBALANCE or turns.late_ranks < 2 or turns.late_steps < thresholds.IMBALANCE_LATE_STEPS:
        return None
    if cause is Cause.DATA_LOADING and input_wait.lost_us(timings):
        return None  # all ranks wait for their input, and that is the finding
    line = lines.of_all(timings.samples_of(turns.peers), cause, share / len(turns.peers))
    by_length = cause is Cause.COMPUTE and _both_passes_grow(turns)
    if timings.pacer.digest.computes_on_cpus and not (
        share >= thresholds.IMBALANCE_ON_CPUS and turns.lost_us >= thresholds.UNEXPLAINED_ON_CPUS_US
    ):
        is_placed = line or (timings.pacer.digest.has_only_ranges and cause is not Cause.COMPUTE)
        is_at_the_line = is_placed and growth[cause] >= max(
            by_cause(turns.others)[cause], turns.lost_us * thresholds.IMBALANCE_AT_A_LINE
        )
        if not is_at_the_line and not (by_length and timings.lineup.steps >= thresholds.PASSES_AGREE_STEPS):
            return None
    owner = Owner(FindingType.IMBALANCE, cause, line=line)
    if not (cost := ledger.claim(owner, {Part.UNEVEN: share * timings.step_us}, [PART_OF[cause]])):
        return None
    gain = percent(cost.share * turns.above_the_mean)
    evenly = f" Sharing the same work out evenly gains {gain}; the rest takes shorter inputs."
    finding = Finding(
        FindingType.IMBALANCE,
        f"ranks take turns being late, which costs {cost} of each step",
        f"The last rank of a step works {duration(turns.late.work)}, against {duration(turns.others.work)} for the "
        f"rest, and {turns.late_ranks} of the {len(turns.peers)} ranks are last at some time. It waits "
        f"{duration(turns.least_wait_us)} itself, so the network is not the cause."
        + (evenly if cause is Cause.COMPUTE and turns.above_the_mean < 0.95 else ""),
        _ADVICE[cause],
        cost.share,
        cause,
        reason=FindingReason.SEQUENCE_LENGTH if by_length else None,
        further="Doing it in the same step on all ranks gains only a part of this." if cause is Cause.HOST else "",
    )
    return lines.explained(finding, line, f", {IN_CAUSE[cause]}", "an average rank's step")


def _both_passes_grow(turns: Turns) -> bool:
    forward, backward = turns.late.forward - turns.others.forward, turns.late.backward - turns.others.backward
    return (
        min(forward, backward) >= thresholds.EACH_PASS_GROWS * (forward + backward)
        and turns.passes_agree >= thresholds.PASSES_AGREE
    )
