"""One pipeline stage works longer than any other."""

from collections.abc import Iterator
from statistics import fmean, median

from rankscope.diagnosis import lines
from rankscope.diagnosis.evidence import Evidence, Statement
from rankscope.diagnosis.stragglers.lateness import growth_by_cause
from rankscope.messages.phrases import IN_CAUSE, as_stored, duration, percent, ranks_named
from rankscope.records.analysis import Cause, Finding, FindingType
from rankscope.records.summary import Phases

_MIN_SHARE_ON_GPUS = 0.05
_MIN_SHARE_ON_CPUS = 0.07


def find(evidence: Evidence) -> Iterator[Statement]:
    if not (timings := evidence.timings) or len(sets := timings.peer_sets) < 2 or not timings.is_pipelined:
        return
    lineup = timings.fixed
    means = [Phases(*map(median, lineup.phases[lineup.rows(peers)].mean(axis=1).T.tolist())) for peers in sets]
    work = [phases.work for phases in means]
    at = work.index(most := max(work))
    # The first micro-batch passes through all of the layers, however they are shared out.
    share = (most - fmean(work)) * (1 - 1 / timings.micro_batches) / timings.step_us
    if share < (_MIN_SHARE_ON_CPUS if timings.profile.on_cpus else _MIN_SHARE_ON_GPUS):
        return
    slowest, others = sets[at], [rank for peers in sets if peers is not sets[at] for rank in peers]
    usual = Phases(*map(fmean, zip(*(phases.values for phases in means[:at] + means[at + 1 :]), strict=True)))
    growth = growth_by_cause(means[at], usual)
    cause = max(growth, key=growth.__getitem__)
    stage = ranks_named(sorted(rank.number for rank in slowest))
    finding = Finding(
        FindingType.STAGE_IMBALANCE,
        f"the pipeline waits for the stage of {stage}, which costs {percent(min(1, share))} of each step",
        f"It works {duration(most)} a step, against {duration(usual.work)} for the other stages. With equal stages "
        f"each would work {duration(fmean(work))}.",
        "Move layers from that stage to the others. The last stage also has the output layer and the loss."
        if cause is Cause.COMPUTE
        else "Take that work off the stage, or give it fewer layers.",
        as_stored(min(1, share)),
        cause,
        *((slowest[0].number, slowest[0].pod, slowest[0].node) if len(slowest) == 1 else (None, None, None)),
    )
    own, rest = timings.samples_of(slowest), timings.samples_of(others)
    line = lines.of_a_straggler(own[0], rest, cause, (most - usual.work) / timings.step_us) if own and rest else None
    yield lines.explained(finding, line, "" if cause is Cause.COMPUTE else f", {IN_CAUSE[cause]}")
