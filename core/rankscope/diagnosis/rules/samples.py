"""The losses that stack samples show by themselves, for ranks whose traces hold too few steps."""

from collections.abc import Iterator, Sequence
from statistics import median

from rankscope.diagnosis import lines
from rankscope.diagnosis.evidence import Evidence, Remark, Statement
from rankscope.diagnosis.lines import MAX_PEERS, Line, Sampled
from rankscope.messages.phrases import ADVICE, IN_CAUSE, as_stored, percent, whereabouts
from rankscope.records.analysis import Cause, Finding, FindingType
from rankscope.records.frame import Place
from rankscope.records.probe_evidence import StepFigures
from rankscope.stacks import frames

_MIN_SHARE = 0.1  # of a step. In a window's 250 samples, a share is off by about 3 points.
_MIN_HOST_SHARE = 0.25  # for a line that all ranks run, which may call operators of its own
_MAX_STRAGGLERS = 32
_CAUSES = {
    frames.INPUT: Cause.DATA_LOADING,
    frames.OPTIMIZER: Cause.OPTIMIZER,
    frames.MODEL: Cause.COMPUTE,
    frames.EVALUATION: Cause.COMPUTE,
}
_BY_SAMPLES = "This is from the probe's stack samples, with no trace."


def find(evidence: Evidence) -> Iterator[Statement]:
    counted = evidence.counted
    if evidence.is_of_several_jobs or not counted:
        return
    traced = evidence.timings.means if evidence.timings else {}
    peers = counted[:: len(counted) // MAX_PEERS + 1]
    suspects = (figures for figures in counted if figures.rank is not None and figures.rank not in traced)
    found = filter(None, (_straggler(suspect, peers, evidence) for suspect in suspects))
    yield from sorted(found, key=lambda finding: -(finding.share or 0))[:_MAX_STRAGGLERS]
    if evidence.rests_on_probes:
        yield from _shared(peers)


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
    if figures.uses_accelerator:
        return line.has_a_reason or line.place.activity == frames.INPUT
    return not _may_wait_for_a_peer(line.place)


def _straggler(suspect: StepFigures, everyone: Sequence[StepFigures], evidence: Evidence) -> Finding | None:
    """The half that waits most is the measure, so that several slow ranks still stand out."""
    peers = sorted((figures for figures in everyone if figures is not suspect), key=_waiting)
    peers = peers[len(peers) // 2 :]
    waited = median(map(_waiting, peers)) - _waiting(suspect) if peers else 0
    if not peers or suspect.rank is None or (waited < _MIN_SHARE and not suspect.uses_accelerator):
        return None
    own = (line for line, _ in lines.only_here(_sampled(suspect), list(map(_sampled, peers))))
    if not (line := next((line for line in own if _is_a_cause(line, suspect)), None)):
        return None
    share = line.place.share if suspect.uses_accelerator else min(line.place.share, waited)
    if share < _MIN_SHARE:
        return None
    cause, (pod, node) = _CAUSES.get(line.place.activity, Cause.HOST), evidence.homes.get(suspect.rank, (None, None))
    if cause is Cause.DATA_LOADING:
        line = lines.in_workers([_sampled(suspect)]) or line
    message = f"{whereabouts(suspect.rank, pod, node)} costs {percent(share)} of each step"
    measured = f"It spends that much more of a step there than its peers. {_BY_SAMPLES}"
    finding = Finding(
        FindingType.STRAGGLER, message, measured, ADVICE[cause], as_stored(share), cause, suspect.rank, pod, node
    )
    return lines.explained(finding, line, "" if cause is Cause.HOST else f", {IN_CAUSE[cause]}")


def _shared(ranks: Sequence[StepFigures]) -> Iterator[Statement]:
    """What even the quickest rank loses."""
    samples, who = list(map(_sampled, ranks)), "the trainer" if len(ranks) == 1 else "every captured rank"
    if (loading := min(figures.loader_share for figures in ranks)) >= _MIN_SHARE:
        message = f"the job waits for its input {percent(loading)} of each step"
        advice = "Raise the DataLoader's num_workers and prefetch_factor, or preprocess ahead of time."
        found = Finding(FindingType.INPUT_BOUND, message, _BY_SAMPLES, advice, as_stored(loading), Cause.DATA_LOADING)
        yield lines.explained(found, lines.of_all(samples, Cause.DATA_LOADING, loading))
    for line in lines.shared(samples, Cause.HOST, _MIN_SHARE):
        share = min(lines.shares_at(samples, line))
        if line.place.activity == frames.INPUT and loading >= _MIN_SHARE:
            continue
        if share < (_MIN_SHARE if line.has_a_reason else _MIN_HOST_SHARE):
            continue
        if not _is_a_cause(line, ranks[0]):
            yield Remark(f"the host spends {percent(share)} of it at {line.where}, perhaps waiting for the device")
            continue
        message = f"{who} spends {percent(share)} of each step outside the model and the optimizer"
        advice = "Move that work to a thread or another process, or do it less often."
        yield lines.explained(
            Finding(FindingType.HOST_BOUND, message, _BY_SAMPLES, advice, as_stored(share), Cause.HOST), line
        )
