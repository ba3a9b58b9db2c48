"""Which line of the user's code a loss comes from, by the ranks' samples, and what is to be done about it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median, median_low

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.messages.phrases import percent
from rankscope.records.analysis import Cause, Finding, FindingReason
from rankscope.records.frame import Place, Where
from rankscope.stacks import frames

MAX_PEERS = 64  # are looked at, to tell what is usual
_REASONS = {
    frames.COLLECTING: (
        FindingReason.GARBAGE_COLLECTION,
        "garbage collection",
        "Call gc.freeze() after set-up.",
        "If the code calls gc.collect(), do that rarely, and on all ranks at once.",
    ),
    frames.CHECKPOINT: (
        FindingReason.CHECKPOINT,
        "saving a checkpoint",
        "Save in the background, as torch.distributed.checkpoint.async_save and Orbax do, or less often.",
        "",
    ),
    frames.COMPILING: (
        FindingReason.RECOMPILE,
        "recompiling",
        "Pad the inputs to a few shapes, or mark their sizes as dynamic.",
        "TORCH_LOGS=recompiles says what changed, and in JAX so does JAX_EXPLAIN_CACHE_MISSES=1.",
    ),
}
_ACTIVITIES = {
    Cause.DATA_LOADING: {frames.INPUT},
    Cause.HOST: {frames.OTHER, frames.INPUT},
    Cause.OPTIMIZER: {frames.OPTIMIZER},
    Cause.COMPUTE: {frames.MODEL, frames.EVALUATION},
    Cause.COMMUNICATION: {frames.COLLECTIVE},
}


@dataclass(frozen=True)
class Sampled:
    """Where a rank spends its steps: by the probe, by its trace's Python events, or by py-spy."""

    places: Sequence[Place]
    worker_places: Sequence[Place] = ()


@dataclass(frozen=True)
class Line:
    place: Place  # with the share of a step that it explains
    in_workers: bool = False

    @property
    def has_a_reason(self) -> bool:
        return self.place.activity in _REASONS

    @property
    def where(self) -> Where:
        return self.place.where

    @property
    def clause(self) -> str:
        """To follow a finding's message."""
        if self.has_a_reason:
            return f": {_REASONS[self.place.activity][1]}, from {self.where}"
        return f", at {self.where}" + (" in the loader's workers" if self.in_workers else "")


def explained(finding: Finding, line: Line | None, phase: str = "", whole: str = "a step") -> Finding:
    """`phase` is a clause for the message, which a named reason replaces. The line's share is one of `whole`."""
    if line is None:
        return replace(finding, message=finding.message + phase)
    place, whose = line.place, "the workers' time" if line.in_workers else whole
    reason, _, advice, further = _REASONS.get(place.activity, (finding.reason, "", finding.next_step, finding.further))
    measured = f"The code around {place.file}:{place.line} takes {percent(place.share)} of {whose}."
    return replace(
        finding,
        message=finding.message + ("" if line.has_a_reason else phase) + line.clause,
        evidence=f"{finding.evidence} {measured}",
        next_step=advice,
        further=further,
        reason=reason,
        where=line.where,
    )


def _key(place: Place) -> tuple[str, str, str]:
    """A function counts with all of its lines. So does a named reason, since a collection can begin anywhere."""
    return ("", "", place.activity) if place.activity in _REASONS else (place.function, place.file, place.activity)


def _by_function(lists: Sequence[Sequence[Place]]) -> list[tuple[Place, list[float]]]:
    """Each function's busiest line, with the function's share on each rank."""
    shares = defaultdict[tuple[str, str, str], list[float]](lambda: [0.0] * len(lists))
    lines = defaultdict[Place, float](float)
    for at, places in enumerate(lists):
        for place in places:
            shares[_key(place)][at] += place.share
            lines[replace(place, share=0)] += place.share
    busiest = {_key(place): place for place in sorted(lines, key=lines.__getitem__)}
    return [(busiest[key], found) for key, found in shares.items()]


def _longest(shares: Iterable[tuple[Place, float]], needed: float) -> list[Line]:
    found = [Line(replace(place, share=min(1.0, share))) for place, share in shares if share >= needed and share > 0]
    return sorted(found, key=lambda line: -line.place.share)


def in_workers(ranks: Sequence[Sampled]) -> Line | None:
    functions = _by_function([sampled.worker_places for sampled in ranks[:MAX_PEERS]])
    lines = _longest(((place, fmean(shares)) for place, shares in functions), thresholds.BUSY_WORKER_LINE)
    return Line(lines[0].place, in_workers=True) if lines else None


def workers_never_rest(ranks: Sequence[Sampled]) -> bool:
    """Workers rest once they have fetched far enough ahead. Those that never do could not feed a shorter step."""
    busy = [sum(place.share for place in sampled.worker_places) for sampled in ranks[:MAX_PEERS]]
    return bool(busy) and median_low(busy) >= thresholds.WORKERS_NEVER_REST


def only_here(own: Sampled, peers: Sequence[Sampled]) -> list[tuple[Line, float]]:
    """Where it spends time that its peers do not, the longest first. Each comes with the peers' own share there."""
    functions = _by_function([own.places, *(peer.places for peer in peers[:MAX_PEERS])])
    usual = {_key(place): median(shares[1:]) for place, shares in functions}
    mine = ((place, shares[0] - usual[_key(place)]) for place, shares in _by_function([own.places]))
    return [(line, usual[_key(line.place)]) for line in _longest(mine, 0)]


def of_a_straggler(own: Sampled, peers: Sequence[Sampled], cause: Cause, share: float) -> Line | None:
    found = [
        (line, usual) for line, usual in only_here(own, peers) if line.place.share >= thresholds.LINE_EXPLAINS * share
    ]
    lines = [line for line, _ in found]
    # The samples are few. So a function that the peers never run is likelier than one in the right phase, and that
    # one likelier than any other.
    alone = [line for line, usual in found if not usual]
    fitting = [line for line in lines if line.has_a_reason or line.place.activity in _ACTIVITIES.get(cause, ())]
    line = next(iter([line for line in alone if line in fitting] or fitting or lines), None)
    if cause is Cause.DATA_LOADING and not (line and line.has_a_reason):
        return in_workers([own]) or line
    return line


def beside(first: Line, own: Sampled, peers: Sequence[Sampled], share: float) -> Line | None:
    """A straggler's second fault: a function that its peers never run, and that explains what the first leaves."""
    others = (
        line
        for line, usual in only_here(own, peers)
        if not usual and _key(line.place)[:2] != _key(first.place)[:2] and line.place.activity != frames.COLLECTIVE
    )
    needed = max(thresholds.OWN_LINE, thresholds.SECOND_LINE_EXPLAINS * share)
    most = thresholds.SECOND_LINE_EXCEEDS * (share - first.place.share)
    fitting = (line for line in others if needed <= line.place.share <= most)
    return None if first.in_workers else next(fitting, None)


def also_explained(finding: Finding, line: Line) -> Finding:
    place = line.place
    measured = f"The code around {place.file}:{place.line} takes another {percent(place.share)}."
    message = f"{finding.message}, and also at {line.where}"
    return replace(finding, message=message, evidence=f"{finding.evidence} {measured}")


def shared(ranks: Sequence[Sampled], cause: Cause, needed: float) -> list[Line]:
    """The lines in this phase, and those with a named reason, that take `needed` of an average rank's step."""
    functions = _by_function([sampled.places for sampled in ranks[:MAX_PEERS]])
    lines = _longest(((place, fmean(shares)) for place, shares in functions), needed)
    return [line for line in lines if line.has_a_reason or line.place.activity in _ACTIVITIES.get(cause, ())]


def python_in_the_model(ranks: Sequence[Sampled], share: float) -> Line | None:
    """`share` is the part of a step that, by the trace, runs no operator. Lines outside the model take theirs first."""
    functions = [
        (place, fmean(shares)) for place, shares in _by_function([sampled.places for sampled in ranks[:MAX_PEERS]])
    ]
    outside = {frames.OTHER, *_REASONS}
    left = share - sum(spent for place, spent in functions if place.activity in outside)
    fitting = [
        (place, spent)
        for place, spent in functions
        if place.may_be_python and spent >= thresholds.PYTHON_EXPLAINS * left > 0
    ]
    place, spent = min(fitting, key=lambda pair: abs(pair[1] - left), default=(None, 0))
    return Line(replace(place, share=min(spent, left))) if place else None


def shares_at(ranks: Sequence[Sampled], line: Line) -> list[float]:
    """Each rank's."""
    functions = _by_function([sampled.places for sampled in ranks[:MAX_PEERS]])
    return next(shares for place, shares in functions if _key(place) == _key(line.place))


def of_all(ranks: Sequence[Sampled], cause: Cause, share: float) -> Line | None:
    """For a loss that the ranks share, or take turns at. `share` is that of one rank's step, on average."""
    if cause is Cause.DATA_LOADING and (line := in_workers(ranks)):
        return line
    lines = shared(ranks, cause, thresholds.LINE_EXPLAINS * share)
    # Every rank computes, so the model's busiest line explains no turns.
    return next((line for line in lines if line.has_a_reason or cause is not Cause.COMPUTE), None)
