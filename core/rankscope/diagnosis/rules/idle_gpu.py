"""Why the GPU idles; and for a trace with too few steps for the other rules, where its time goes."""

from collections.abc import Iterator

from rankscope.diagnosis import breakdowns
from rankscope.diagnosis.breakdowns import RankBreakdown
from rankscope.diagnosis.evidence import Evidence, Note, Remark, Statement
from rankscope.messages.phrases import as_stored, duration, percent, ranks_named
from rankscope.records.analysis import Cause, Finding, FindingReason, FindingType
from rankscope.records.summary import Idle

_REMARKABLE_SHARE = 0.25
_NEARLY_ALL = 0.8  # of the idle time. A finding that explains so much needs no remark beside it.
_MIN_LOSS = 0.20  # of one step or window, which may not be a usual one
_SMALLEST_PART = 0.03
_MAX_PARTS = 3
_EXPLAINS = 0.4  # of a loss, for a function to be named
_REASONS = {
    "gc": FindingReason.GARBAGE_COLLECTION,
    "checkpoint": FindingReason.CHECKPOINT,
    "compile": FindingReason.RECOMPILE,
}


def find(evidence: Evidence) -> Iterator[Statement]:
    if unread := [rank for rank in evidence.ranks if rank.digest.unread_device]:
        yield Note(
            f"The events of {unread[0].digest.unread_device} devices are not read, so the figures are the host's "
            f"alone: {ranks_named([rank.number for rank in unread])}. Open the trace in Perfetto to see them."
        )
    if not (by_rank := breakdowns.of_ranks(evidence)):
        return
    usual = breakdowns.typical(by_rank, lambda one: one.breakdown.idle.total)
    idle = usual.breakdown.idle
    if usual.share(idle.total) >= _REMARKABLE_SHARE:
        claimed = [loss.phases.total for loss in breakdowns.worth_a_finding(usual.breakdown).values()]
        if max(breakdowns.launch_bound_us(usual.breakdown), *claimed, 0) < _NEARLY_ALL * idle.total:
            yield Remark(f"the GPU idles {percent(usual.share(idle.total))} of {usual.of_what}{_why(usual, idle)}")
    elif not evidence.timings:
        yield Remark(f"the GPU is busy {percent(1 - usual.share(idle.total))} of {usual.of_what}")
    if usual.share(idle.other) >= _MIN_LOSS and usual.rank.digest.has_phases:
        yield Note(
            f"For {duration(idle.other)} {usual.how_often}, work is queued on the GPU and none of it runs. That has no "
            "cost, since the trace does not say why. Check with nvidia-smi that no other process shares the GPU, and "
            "look in Perfetto for a stream that waits for another's event, or for kernels that were cut out."
        )
    if not evidence.timings:
        whole = "one step" if usual.breakdown.steps else "its whole window"
        yield Note(
            f"No trace has two whole steps, so the GPU's figures are those of {whole}, "
            f"{duration(usual.breakdown.step_us)}, and no ranks are compared. For a mean, call the profiler's step() "
            "after each batch or request."
        )
        yield from _of_the_host(usual)


def _why(usual: RankBreakdown, idle: Idle) -> str:
    parts = [
        (idle.host, "while the host is outside any operator"),
        (idle.launches + idle.between_operators, "waiting for launches"),
        (idle.data_loading, "waiting for input"),
        (idle.synchronization, "after synchronisations"),
        (idle.copies, "around pageable copies"),
        (idle.allocator, "in the allocator"),
        (idle.queued, "in short gaps between kernels"),
        (idle.other, "waiting for an event or for work that the trace lacks"),
    ]
    named = [(usual.share(us), text) for us, text in sorted(parts, reverse=True)[:_MAX_PARTS]]
    told = ", ".join(f"{percent(share)} {text}" for share, text in named if share >= _SMALLEST_PART)
    return f": {told}" if told else ""


def _of_the_host(usual: RankBreakdown) -> Iterator[Finding]:
    idle = usual.breakdown.idle
    if (share := usual.share(idle.data_loading)) >= _MIN_LOSS:
        yield Finding(
            FindingType.INPUT_BOUND,
            f"the GPU waits for its input {percent(share)} of {usual.of_what}",
            f"It idles for {duration(idle.data_loading)} while the host loads data.",
            "Raise the DataLoader's num_workers and prefetch_factor, or preprocess ahead of time.",
            as_stored(share),
            Cause.DATA_LOADING,
        )
    if (share := usual.share(idle.host)) >= _MIN_LOSS:
        places = (one for one in usual.rank.digest.places if one.activity not in ("model", "optimizer"))
        place = next((one for one in places if one.share >= _EXPLAINS * share), None)
        where = place.where if place else None
        yield Finding(
            FindingType.HOST_BOUND,
            f"the GPU waits {percent(share)} of {usual.of_what} for Python, outside any operator"
            + (f", at {where}" if where else ""),
            f"It idles for {duration(idle.host)} while no operator runs. "
            "A server that waits for requests looks the same.",
            "Move that work to a thread or another process, so that the next batch is ready when the GPU is.",
            as_stored(share),
            Cause.HOST,
            reason=_REASONS.get(place.activity) if place else None,
            where=where,
        )
