"""Even the rank that waits least spends much of its step in collectives."""

from collections.abc import Iterator

from rankscope.diagnosis._evidence import Evidence, Statement, Timings
from rankscope.diagnosis.model import Cause, Finding, FindingType
from rankscope.diagnosis.phrases import duration, percent
from rankscope.wording import size

COMMUNICATION_SHARE_ON_GPUS = 0.30
COMMUNICATION_SHARE_ON_CPUS = 0.50  # there, waiting for a core looks like waiting for the network


def find(evidence: Evidence) -> Iterator[Statement]:
    if evidence.timings:
        yield from findings(evidence.timings)


def findings(timings: Timings) -> Iterator[Finding]:
    means, step = timings.means, timings.step_us
    # Any other rank's time in collectives includes waiting for this one.
    pacer = min(timings.ranks, key=lambda rank: means[rank.number].collectives)
    exposed, on_gpus = means[pacer.number].collectives, pacer.digest.device is not None
    who = f"rank {pacer.number}, which waits least,"
    if turns := next((one for one in timings.turns if one.lost_us >= step / 10 and pacer in one.peers), None):
        exposed, who = min(exposed, turns.late.collectives), "the rank that is last in a step"
    if exposed >= (COMMUNICATION_SHARE_ON_GPUS if on_gpus else COMMUNICATION_SHARE_ON_CPUS) * step:
        evidence = f"Even {who} spends {duration(exposed)} of a {duration(step)} step in them."
        if top := next(iter(pacer.digest.collectives), None):
            evidence += f" The longest is {top.kind}" + (f" of {size(top.bytes)}." if top.bytes else ".")
        pipelined = any(group.point_to_point for group in pacer.digest.groups)
        caveat = ", unless that is waiting for a rank that was not captured" if timings.some_unseen else ""
        yield Finding(
            FindingType.COMMUNICATION_BOUND,
            f"collectives that computation does not hide take {percent(exposed / step)} of each step{caveat}",
            evidence,
            ("Capture the whole job first. " if timings.some_unseen else "")
            + ("Use more micro-batches, to shrink the pipeline's bubble. " if pipelined else "")
            + "Check that the fast network is used (NCCL_DEBUG=INFO), and do more work between collectives: larger "
            "batches, or gradient accumulation under no_sync.",
            round(exposed / step, 3),
            Cause.COMMUNICATION,
        )
