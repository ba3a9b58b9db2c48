"""Which line of the user's code a loss comes from, by the probes' samples, and what is to be done about it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from msgspec.structs import replace

from rankscope import _places
from rankscope._probe_evidence import Place, StepFigures
from rankscope.diagnosis.model import Cause, Finding, FindingReason, Where
from rankscope.diagnosis.phrases import percent

_EXPLAINS = 0.4  # of a loss. With less, the loss is spread over many lines, and naming one would mislead.
_BUSY_WORKER_SHARE = 0.2
_MOST_PEERS = 64  # are looked at, to tell what is usual
_REASONS = {
    _places.COLLECTING: (
        FindingReason.GARBAGE_COLLECTION,
        "garbage collection",
        "Call gc.freeze() after set-up, or collect on all ranks at the same step.",
    ),
    _places.CHECKPOINT: (
        FindingReason.CHECKPOINT,
        "saving a checkpoint",
        "Save in the background, as torch.distributed.checkpoint.async_save does, or less often.",
    ),
    _places.COMPILING: (
        FindingReason.RECOMPILE,
        "recompiling",
        "Pad the inputs to a few shapes, or mark their sizes as dynamic. TORCH_LOGS=recompiles says what changed.",
    ),
}
_ACTIVITIES = {
    Cause.DATA_LOADING: {_places.INPUT},
    Cause.HOST: {_places.OTHER, _places.INPUT},
    Cause.OPTIMIZER: {_places.OPTIMIZER},
}


@dataclass(frozen=True)
class Line:
    place: Place  # with the share of a step that it explains
    in_workers: bool = False

    @property
    def where(self) -> Where:
        return Where(self.place.function, self.place.file.rpartition("/")[2], self.place.line)

    @property
    def clause(self) -> str:
        """To follow a finding's message."""
        if self.place.activity in _REASONS:
            return f": {_REASONS[self.place.activity][1]}, from {self.where}"
        return f", at {self.where}" + (" in the loader's workers" if self.in_workers else "")


def explained(finding: Finding, line: Line | None) -> Finding:
    if line is None:
        return finding
    place, whose = line.place, "the workers' time" if line.in_workers else "a step"
    reason, _, advice = _REASONS.get(place.activity, (finding.reason, "", finding.next_step))
    return replace(
        finding,
        message=finding.message + line.clause,
        evidence=f"{finding.evidence} {place.file}:{place.line} accounts for {percent(place.share)} of {whose}.",
        next_step=advice,
        reason=reason,
        where=line.where,
    )


def _key(place: Place) -> Place:
    return replace(place, share=0)


def _shares(lists: Sequence[Sequence[Place]]) -> dict[Place, list[float]]:
    """Of each place, on each rank."""
    shares = defaultdict[Place, list[float]](lambda: [0.0] * len(lists))
    for at, places in enumerate(lists):
        for place in places:
            shares[_key(place)][at] = place.share
    return shares


def _best(shares: dict[Place, float], activities: set[str] | None, needed: float) -> Place | None:
    """A named reason counts with all of its lines, since a collection can begin at any of them."""
    weighed = [
        (sum(other for key, other in shares.items() if key.activity == place.activity), share, place)
        if place.activity in _REASONS
        else (share, share, place)
        for place, share in shares.items()
        if place.activity in _REASONS or activities is None or place.activity in activities
    ]
    weight, share, place = max(weighed, key=lambda one: one[:2], default=(0, 0, None))
    return replace(place, share=share) if place and weight >= needed and share > 0 else None


def _in_workers(ranks: Sequence[StepFigures]) -> Line | None:
    shares = {place: fmean(found) for place, found in _shares([one.worker_places for one in ranks]).items()}
    place = _best(shares, None, _BUSY_WORKER_SHARE)
    return Line(place, in_workers=True) if place else None


def of_a_straggler(own: StepFigures, peers: Sequence[StepFigures], cause: Cause, share: float) -> Line | None:
    """Where it spends time that its peers do not."""
    usual = _shares([peer.places for peer in peers[:_MOST_PEERS]])
    excess = {_key(place): place.share - median(usual.get(_key(place), [0])) for place in own.places}
    place = _best({key: more for key, more in excess.items() if more > 0}, None, _EXPLAINS * share)
    if cause is Cause.DATA_LOADING and not (place and place.activity in _REASONS) and (line := _in_workers([own])):
        return line
    return Line(place) if place else None


def of_all(ranks: Sequence[StepFigures], cause: Cause, share: float) -> Line | None:
    """For a loss that the ranks share, or take turns at. `share` is that of one rank's step, on average."""
    ranks = ranks[:_MOST_PEERS]
    if cause is Cause.DATA_LOADING and (line := _in_workers(ranks)):
        return line
    shares = {place: fmean(found) for place, found in _shares([one.places for one in ranks]).items()}
    place = _best(shares, _ACTIVITIES.get(cause, set()), _EXPLAINS * share)
    return Line(place) if place else None
