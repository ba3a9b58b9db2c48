"""The losses that stack samples show by themselves, for ranks whose traces hold too few steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from rankscope import thresholds
from rankscope.diagnosis import lines, replay
from rankscope.diagnosis.evidence import Evidence, Remark, Statement
from rankscope.diagnosis.ledger import Owner, Part, StepLedger
from rankscope.diagnosis.lines import MAX_PEERS, Line, Sampled
from rankscope.messages.phrases import ADVICE, IN_CAUSE, percent, whereabouts
from rankscope.records.analysis import Cause, Finding, FindingType
from rankscope.records.frame import Place
from rankscope.records.probe_evidence import StepFigures
from rankscope.stacks import frames

_MAX_STRAGGLERS = 32
_CAUSES = {
    frames.INPUT: Cause.DATA_LOADING,
    frames.OPTIMIZER: Cause.OPTIMIZER,
    frames.MODEL: Cause.COMPUTE,
    frames.EVALUATION: Cause.COMPUTE,
}
_BY_SAMPLES = "This is from the probe's stack samples, with no trace."


@dataclass(frozen=True)
class _Late:
    rank: int
    share: float  # that it would cost if no other rank were slow
    cause: Cause
    line: Line


def find(evidence: Evidence, ledger: StepLedger) -> Iterator[Statement]:
    counted = evidence.counted
    if evidence.is_of_several_jobs or not counted:
        return
    traced = evidence.timings.means if evidence.timings else {}
    peers = counted[:: len(counted) // MAX_PEERS + 1]
    unmarked = (figures for figures in counted if not figures.device)
    suspects = (figures for figures in unmarked if figures.rank is not None and figures.rank not in traced)
    late = sorted(filter(None, (_late(suspect, peers) for suspect in suspects)), key=lambda late: -late.share)
    shares = replay.split_evenly([suspect.share for suspect in late]) if late else []
    found = (_straggler(*pair, evidence, ledger) for pair in zip(late, shares, strict=True))
    yield from list(filter(None, found))[:_MAX_STRAGGLERS]
    if len(late) > 1:
        together = ledger.owned_by(FindingType.STRAGGLER)
        yield Remark(f"the slow ranks cost {together} together, which is split among them")
    if evidence.rests_on_probes:
        yield from _shared(peers, ledger)


def _sampled(figures: StepFigures) -> Sampled:
    return Sampled(figures.places, figures.worker_places)


def _may_wait_for_a_peer(place: Place) -> bool:
    """DDP waits inside the calls of the model and of `backward`, and not in the model's own code."""
    calls_the_model = place.activity == frames.MODEL and place.function != "forward" and not place.may_be_python
    return calls_the_model or place.activity == frames.COLLECTIVE


def _waiting(figures: StepFigures) -> float:
    return sum(place.share for place in figures.places if _may_wait_for_a_peer(place))


def _is_a_cause(line: Line, figures: StepFigures) -> bool:
    """Beside an accelerator, any other line may only be waiting for the work that the host has queued."""
    # Beside marks on the device, the samples are of an idle one, apart from those of which that is unknown.
    if figures.device and line.place.share - figures.device.unsure_share >= thresholds.SAMPLED:
        return not _may_wait_for_a_peer(line.place)
    if figures.uses_accelerator:
        return line.has_a_reason or line.place.activity == frames.INPUT
    return not _may_wait_for_a_peer(line.place)


def _late(suspect: StepFigures, everyone: Sequence[StepFigures]) -> _Late | None:
    """The half that waits most is the measure, so that several slow ranks still stand out."""
    peers = sorted((figures for figures in everyone if figures is not suspect), key=_waiting)
    peers = peers[len(peers) // 2 :]
    waited = median(map(_waiting, peers)) - _waiting(suspect) if peers else 0
    if not peers or suspect.rank is None or (waited < thresholds.SAMPLED and not suspect.uses_accelerator):
        return None
    own = (line for line, _ in lines.only_here(_sampled(suspect), list(map(_sampled, peers))))
    if not (line := next((line for line in own if _is_a_cause(line, suspect)), None)):
        return None
    share = line.place.share if suspect.uses_accelerator else min(line.place.share, waited)
    if share < thresholds.SAMPLED:
        return None
    cause = _CAUSES.get(line.place.activity, Cause.HOST)
    if cause is Cause.DATA_LOADING:
        if lines.workers_never_rest(list(map(_sampled, peers))):
            return None
        line = lines.in_workers([_sampled(suspect)]) or line
    return _Late(suspect.rank, share, cause, line)


def _straggler(late: _Late, share: float, evidence: Evidence, ledger: StepLedger) -> Finding | None:
    """The ranks that were traced show the wait for this one as time in collectives."""
    rank, cause, (pod, node) = late.rank, late.cause, evidence.homes.get(late.rank, (None, None))
    owner = Owner(FindingType.STRAGGLER, cause, rank, late.line)
    if not (cost := ledger.claim(owner, {Part.COMMUNICATION: share * ledger.window_step_us})):
        return None
    message = f"{whereabouts(rank, pod, node)} costs {cost} of each step"
    measured = f"It spends {percent(late.share)} more of a step there than its peers. {_BY_SAMPLES}"
    advice, further = ADVICE[cause]
    finding = Finding(owner.type, message, measured, advice, cost.share, cause, rank, pod, node, further=further)
    return lines.explained(finding, late.line, "" if cause is Cause.HOST else f", {IN_CAUSE[cause]}")


def _shared(ranks: Sequence[StepFigures], ledger: StepLedger) -> Iterator[Statement]:
    """What even the quickest rank loses."""
    samples, who = list(map(_sampled, ranks)), "the trainer" if len(ranks) == 1 else "every captured rank"
    # Behind equally slow loaders, only the last rank waits for its own. The others wait for that rank.
    loading = (max if lines.workers_never_rest(samples) else min)(figures.loader_share for figures in ranks)
    if loading >= thresholds.SAMPLED:
        owner = Owner(
            FindingType.INPUT_BOUND, Cause.DATA_LOADING, line=lines.of_all(samples, Cause.DATA_LOADING, loading)
        )
        if cost := ledger.claim(owner, {Part.DATA_LOADING: loading * ledger.window_step_us}):
            message = f"the job waits for its input {cost} of each step"
            advice = "Raise the DataLoader's num_workers and prefetch_factor, or preprocess ahead of time."
            yield lines.explained(
                Finding(owner.type, message, _BY_SAMPLES, advice, cost.share, owner.cause), owner.line
            )
    for line in lines.shared(samples, Cause.HOST, thresholds.SAMPLED):
        share, owner = min(lines.shares_at(samples, line)), Owner(FindingType.HOST_BOUND, Cause.HOST, line=line)
        if line.place.activity == frames.INPUT and loading >= thresholds.SAMPLED:
            continue
        if share < (thresholds.SAMPLED if line.has_a_reason else thresholds.SAMPLED_ON_ALL_RANKS):
            continue
        if not _is_a_cause(line, ranks[0]):
            yield Remark(f"the host spends {percent(share)} of it at {line.where}, perhaps waiting for the device")
        elif cost := ledger.claim(owner, {Part.HOST: share * ledger.window_step_us}):
            message = f"{who} spends {cost} of each step outside the model and the optimizer"
            advice = "Move that work to a thread or another process, or do it less often."
            yield lines.explained(Finding(owner.type, message, _BY_SAMPLES, advice, cost.share, owner.cause), line)
