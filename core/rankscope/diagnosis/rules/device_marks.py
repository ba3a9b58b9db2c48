"""A straggler by the probe's marks on its device, for ranks whose traces lack the kernels or hold too few steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import log2
from statistics import fmean, median

from rankscope import thresholds
from rankscope.diagnosis import late_device, lines, replay
from rankscope.diagnosis.evidence import Evidence, Remark, Statement
from rankscope.diagnosis.ledger import Owner, Part, StepLedger
from rankscope.diagnosis.lines import MAX_PEERS, Line, Sampled
from rankscope.messages.phrases import ADVICE, duration, on_its_device, percent, whereabouts
from rankscope.records.analysis import Cause, Finding, FindingType
from rankscope.records.probe_evidence import DeviceFigures, StepFigures
from rankscope.records.step_marks import StepMarks

_MAX_STRAGGLERS = 32
_IDLED = 0.2  # of a rank's delay, at least, if its host is the cause


@dataclass(frozen=True)
class _Late:
    figures: StepFigures
    own: StepMarks
    seconds: float
    cause: Cause | None


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    marked = [(figures, figures.device) for figures in evidence.counted if figures.device]
    if evidence.is_of_several_jobs or not marked:
        return
    traced = evidence.timings.means if evidence.timings else {}
    peers = marked[:: len(marked) // MAX_PEERS + 1]
    suspects = [pair for pair in marked if pair[0].rank is not None and pair[0].rank not in traced]
    late = sorted(_late([device for _, device in peers], suspects, len(marked)), key=lambda late: -late.seconds)
    slow = {found.figures.rank for found in late}
    healthy = [_sampled(figures) for figures, _ in peers if figures.rank not in slow]
    if lines.workers_never_rest(healthy):
        late = [found for found in late if found.cause is not Cause.DATA_LOADING]
    shares = replay.split_evenly([min(0.99, found.seconds / found.own.seconds) for found in late]) if late else []
    for found, share in list(zip(late, shares, strict=True))[:_MAX_STRAGGLERS]:
        yield from _straggler(found, share, healthy, evidence, ledger)
    busy = median(min(0.99, (device.usual.busy or 0) / device.usual.seconds) for _, device in peers)
    if evidence.rests_on_probes and not late and busy >= 1 - thresholds.GPU_IDLE:
        yield Remark(f"the GPU has work queued for at least {percent(busy)} of it, so the host's code is not the limit")


def _sampled(figures: StepFigures) -> Sampled:
    return Sampled(figures.places, figures.worker_places)


def _late(
    peers: Sequence[DeviceFigures], suspects: Sequence[tuple[StepFigures, DeviceFigures]], ranks: int
) -> Iterator[_Late]:
    if len(peers) < 2 or any(device.has_sends for device in peers):
        return
    usual = late_device.typical([device.usual for device in peers])
    deviations = thresholds.STRAGGLER_ABOVE_NOISE + log2(ranks) / 8
    variances = [fmean(column) for column in zip(*(device.variances for device in peers), strict=False)]
    for figures, device in suspects:
        late = late_device.excesses(device.usual, usual)
        variance = sum(variances[mark] for mark in late if mark < len(variances))
        noise = (variance / device.steps * (1 + 2 / len(peers))) ** 0.5
        if (seconds := sum(late.values())) >= max(thresholds.STRAGGLER_ON_GPUS * usual.seconds, deviations * noise):
            cause = late_device.cause_of(device.usual, usual)
            is_only_waiting = cause is Cause.HOST and _idle_share(figures, device) < _IDLED * seconds / usual.seconds
            yield _Late(figures, device.usual, seconds, Cause.COMPUTE if is_only_waiting else cause)


def _idle_share(figures: StepFigures, device: DeviceFigures) -> float:
    """At most, by the samples. To the marks, a host that waits for a result looks like one that keeps its GPU idle."""
    return sum(place.share for place in figures.places) + figures.collection_share + device.unsure_share


def _line(late: _Late, healthy: Sequence[Sampled]) -> Line | None:
    """The host's line says nothing of why a device is slow."""
    if not healthy or late.cause not in (Cause.HOST, Cause.DATA_LOADING):
        return None
    return lines.of_a_straggler(_sampled(late.figures), healthy, late.cause, late.seconds / late.own.seconds)


def _straggler(
    late: _Late, share: float, healthy: Sequence[Sampled], evidence: Evidence, ledger: StepLedger
) -> Iterator[Finding]:
    """The ranks that were traced show the wait for this one as time in collectives."""
    rank, gpu, cause = late.figures.rank, late.figures.gpu, late.cause or Cause.UNKNOWN
    pod, node = evidence.homes.get(rank or 0, (None, None))
    owner = Owner(FindingType.STRAGGLER, cause, rank, _line(late, healthy))
    if not (cost := ledger.claim(owner, {Part.COMMUNICATION: share * ledger.window_step_us})):
        return
    # With no mark at its last gradient, what a slow device loses in the backward pass is not seen.
    is_partial = late.own.gradients is None and cause in (Cause.COMPUTE, Cause.UNKNOWN)
    message = f"{whereabouts(rank, pod, node)} costs {'at least ' if is_partial else ''}{cost} of each step"
    measured = (
        f"Its GPU reaches the places where ranks wait for one another {duration(late.seconds * 1e6)} later than its "
        "peers'. This is from the probe's marks on the GPU, with no trace of its kernels."
    )
    advice, further = ADVICE[cause]
    finding = Finding(
        owner.type, message, measured, advice, cost.share, cause, rank, pod, node, further=further,
        gpu=gpu if cause is Cause.COMPUTE else None,
    )  # fmt: skip
    yield lines.explained(finding, owner.line, f": {on_its_device(late.cause, gpu)}" if late.cause else "")
