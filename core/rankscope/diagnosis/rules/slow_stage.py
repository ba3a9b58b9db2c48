"""One pipeline stage works longer than any other."""

from collections.abc import Iterator
from statistics import fmean, median

from rankscope import thresholds
from rankscope.diagnosis import lines
from rankscope.diagnosis.evidence import Evidence, Statement
from rankscope.diagnosis.ledger import PART_OF, Owner, Part, StepLedger
from rankscope.diagnosis.stragglers.lateness import growth_by_cause
from rankscope.messages.phrases import IN_CAUSE, duration, percent, ranks_named
from rankscope.records.analysis import Cause, Finding, FindingType
from rankscope.records.summary import Phases

_FIRST_MICRO_BATCH = " The first micro-batch gains nothing by that, as it passes through every stage in turn."


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if not (timings := evidence.timings) or len(sets := timings.peer_sets) < 2 or not timings.is_pipelined:
        return
    lineup = timings.fixed
    means = [Phases(*map(median, lineup.phases[lineup.rows(peers)].mean(axis=1).T.tolist())) for peers in sets]
    work = [phases.work for phases in means]
    at = work.index(most := max(work))
    others_work, first = work[:at] + work[at + 1 :], 1 / timings.micro_batches
    # The first micro-batch passes through every stage in turn, and the others go at the pace of the slowest.
    share = ((most - fmean(others_work)) * first + (most - max(others_work)) * (1 - first)) / timings.step_us
    by_moving_layers = (most - fmean(work)) * (1 - first) / timings.step_us
    share = max(share, by_moving_layers)  # as when two stages are equally slow
    if by_moving_layers < thresholds.STAGE_ON_CPUS if timings.profile.on_cpus else share < thresholds.STAGE_ON_GPUS:
        return
    slowest, others = sets[at], [rank for peers in sets if peers is not sets[at] for rank in peers]
    usual = Phases(*map(fmean, zip(*(phases.values for phases in means[:at] + means[at + 1 :]), strict=True)))
    growth = growth_by_cause(means[at], usual)
    cause = max(growth, key=growth.__getitem__)
    stage = ranks_named(sorted(rank.number for rank in slowest))
    own, rest = timings.samples_of(slowest), timings.samples_of(others)
    line = lines.of_a_straggler(own[0], rest, cause, (most - usual.work) / timings.step_us) if own and rest else None
    number, pod, node = (slowest[0].number, slowest[0].pod, slowest[0].node) if len(slowest) == 1 else (None,) * 3
    owner = Owner(FindingType.STAGE_IMBALANCE, cause, number, line)
    if not (cost := ledger.claim(owner, {Part.UNEVEN: share * timings.step_us}, [PART_OF[cause]])):
        return
    computes = cause is Cause.COMPUTE
    finding = Finding(
        owner.type,
        f"the pipeline waits for the stage of {stage}, which costs {cost} of each step",
        f"It works {duration(most)} a step, against {duration(usual.work)} for the other stages. With the same work "
        f"shared out evenly, each would work {duration(fmean(work))}, which gains "
        f"{percent(cost.share * by_moving_layers / share)}." + _FIRST_MICRO_BATCH * (first > 0),
        "Make that stage's work cheaper, or move layers from it to the others."
        if computes
        else "Take that work off the stage, or give it fewer layers.",
        cost.share,
        cause,
        number,
        pod,
        node,
        further="The last stage also has the output layer and the loss." if computes else "",
    )
    yield lines.explained(finding, line, "" if computes else f", {IN_CAUSE[cause]}")
