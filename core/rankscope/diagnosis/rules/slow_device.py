"""One of a process's devices works longer than the others, which wait for it. No other rank need be there to see it."""

from collections.abc import Iterator

from rankscope import thresholds
from rankscope.diagnosis.evidence import Evidence, Statement
from rankscope.diagnosis.ledger import Owner, Part, StepLedger
from rankscope.messages.phrases import duration, percent
from rankscope.records.analysis import Cause, Finding, FindingType


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if not (timings := evidence.timings) or timings.stragglers:
        return
    rank = timings.pacer
    if not (platform := rank.digest.platform) or not (breakdown := rank.digest.breakdown) or not breakdown.steps:
        return
    longer_us = platform.ahead * breakdown.kernels_us
    least = thresholds.STRAGGLER_ON_CPUS if rank.digest.computes_on_cpus else thresholds.STRAGGLER_ON_GPUS
    owner = Owner(FindingType.STRAGGLER, Cause.COMPUTE, rank.number)
    if longer_us >= least * timings.step_us and (
        cost := ledger.claim(owner, {Part.COMPUTE: longer_us}, [Part.OPTIMIZER])
    ):
        yield Finding(
            FindingType.STRAGGLER,
            f"{platform.busiest} of {rank} costs {cost} of each step, computing",
            f"It computes for {duration(breakdown.kernels_us)} a step. The process's other devices run the same "
            f"operations in {percent(platform.ahead)} less time, and then wait for it.",
            "Check that device for throttling or errors, and that its shard is no larger than the others'.",
            cost.share,
            Cause.COMPUTE,
            rank.number,
            rank.pod,
            rank.node,
        )
