"""Why the GPU idles; and for a trace with too few steps for the other rules, where its time goes."""

from collections.abc import Iterator

from rankscope import thresholds
from rankscope.diagnosis import breakdowns
from rankscope.diagnosis.breakdowns import RankBreakdown
from rankscope.diagnosis.evidence import Evidence, Note, Remark, Statement
from rankscope.diagnosis.ledger import Claim, Owner, Part, StepLedger
from rankscope.diagnosis.lines import Line
from rankscope.messages.phrases import PREFETCH_IN_JAX, duration, percent, ranks_named
from rankscope.records.analysis import Cause, Finding, FindingReason, FindingType
from rankscope.records.summary import NSYS, Digest, Idle
from rankscope.stacks import frames

_REMARKABLE_SHARE = 0.25
_NEARLY_ALL = 0.8  # of the idle time. A finding that explains so much needs no remark beside it.
_SMALLEST_PART = 0.03
_MAX_PARTS = 3
_REASONS = {
    frames.COLLECTING: FindingReason.GARBAGE_COLLECTION,
    frames.CHECKPOINT: FindingReason.CHECKPOINT,
    frames.COMPILING: FindingReason.RECOMPILE,
}


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    if unread := [rank for rank in evidence.ranks if rank.digest.unread_device]:
        yield Note(
            f"The events of {unread[0].digest.unread_device} devices are not read, so the figures are the host's "
            f"alone: {ranks_named([rank.number for rank in unread])}. Open the trace in Perfetto to see them."
        )
    if not (by_rank := breakdowns.of_ranks(evidence)):
        return
    usual = breakdowns.typical(by_rank, lambda ranked: ranked.breakdown.idle.total)
    idle = usual.breakdown.idle
    if usual.share(idle.total) >= _REMARKABLE_SHARE:
        explained = [usual.share(loss.phases.total) for loss in breakdowns.worth_a_finding(usual.breakdown).values()]
        explained.append(ledger.owned_by(FindingType.LAUNCH_BOUND).us / ledger.window_step_us)
        if max(explained) < _NEARLY_ALL * usual.share(idle.total):
            yield Remark(
                f"{usual.the_device} idles {percent(usual.share(idle.total))} of {usual.of_what}{_why(usual, idle)}"
            )
    elif not evidence.timings:
        yield Remark(f"{usual.the_device} is busy {percent(1 - usual.share(idle.total))} of {usual.of_what}")
    if (
        usual.share(idle.other) >= thresholds.GPU_IDLE_IN_ONE_STEP
        and usual.rank.digest.has_phases
        and usual.rank.digest.device_word == "GPU"
    ):
        yield Note(
            f"For {duration(idle.other)} {usual.how_often}, work is queued on the GPU and none of it runs. That has no "
            "cost, since the trace does not say why. Check with nvidia-smi that no other process shares the GPU, and "
            "look in Perfetto for a stream that waits for another's event, or for kernels that were cut out."
        )
    if not evidence.timings:
        whole = "one step" if usual.breakdown.steps else "its whole window"
        yield Note(
            f"No trace has two whole steps, so {usual.the_device}'s figures are those of {whole}, "
            f"{duration(usual.breakdown.step_us)}, and no ranks are compared. {_how_to_mark_steps(usual.rank.digest)}"
        )
        yield from _of_the_host(usual, ledger)


def _how_to_mark_steps(digest: Digest) -> str:
    if not digest.platform:
        return "For a mean, call the profiler's step() after each batch or request."
    marks = ", with an NVTX range named step around each" if digest.platform.profiler == NSYS else ""
    return f"For a mean, record at least three steps{marks}."


def _why(usual: RankBreakdown, idle: Idle) -> str:
    if not usual.rank.digest.launches:  # the profiler gave only totals
        return ""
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


def _of_the_host(usual: RankBreakdown, ledger: StepLedger) -> Iterator[Finding]:
    def claim(owner: Owner, us: float) -> Claim | None:
        share = usual.share(us)
        return (
            ledger.claim(owner, {Part.UNDIVIDED: share * ledger.window_step_us})
            if share >= thresholds.GPU_IDLE_IN_ONE_STEP
            else None
        )

    idle = usual.breakdown.idle
    if cost := claim(Owner(FindingType.INPUT_BOUND, Cause.DATA_LOADING), idle.data_loading):
        yield Finding(
            FindingType.INPUT_BOUND,
            f"{usual.the_device} waits for its input {cost} of {usual.of_what}",
            f"It idles for {duration(idle.data_loading)} while the host loads data.",
            PREFETCH_IN_JAX
            if usual.rank.digest.is_of_xla
            else "Raise the DataLoader's num_workers and prefetch_factor, or preprocess ahead of time.",
            cost.share,
            Cause.DATA_LOADING,
        )
    places = (place for place in usual.rank.digest.places if place.activity not in (frames.MODEL, frames.OPTIMIZER))
    place = next((place for place in places if place.share >= thresholds.LINE_EXPLAINS * usual.share(idle.host)), None)
    if cost := claim(Owner(FindingType.HOST_BOUND, Cause.HOST, line=Line(place) if place else None), idle.host):
        where = place.where if place else None
        yield Finding(
            FindingType.HOST_BOUND,
            f"{usual.the_device} waits {cost} of {usual.of_what} for Python, outside any operator"
            + (f", at {where}" if where else ""),
            f"It idles for {duration(idle.host)} while no operator runs. "
            "A server that waits for requests looks the same.",
            f"Move that work to a thread or another process, so that the next batch is ready "
            f"when {usual.the_device} is.",
            cost.share,
            Cause.HOST,
            reason=_REASONS.get(place.activity) if place else None,
            where=where,
        )
