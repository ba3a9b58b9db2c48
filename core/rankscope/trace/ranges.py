"""What a range means that the job has named itself, through NVTX or XLA's annotations, and which ranges are steps."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rankscope import thresholds
from rankscope.trace.gathering import Gathered
from rankscope.trace.intervals import Floats, Intervals
from rankscope.trace.kinds import Kind, kind_of

_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NO_LETTERS = re.compile(r"[^a-z]+")
_NUMBER = re.compile(r"[\s#_:=-]*\d+")
# Each is searched for in the name's words, which stand between spaces. The first that fits counts.
_WORDS = [
    (kind, re.compile(f" ({pattern}) "))
    for kind, pattern in (
        (
            Kind.COLLECTIVE_CALL,
            r"nccl|gloo|all ?reduce|all ?gather|reduce ?scatter|all ?to ?all|broadcast|barrier|(grad\w* )?comms?"
            r"|communication|grad\w* sync\w*|sync grad\w*",
        ),
        (
            Kind.DATA,
            r"data ?load\w*|(load|get|next|fetch|read|prepare|wait for|wait)\w* (next )?(batch|data|input)\w*"
            r"|batch (load|generat|fetch)\w*|(?<=^ )(data|inputs?|io|load\w*|next|fetch)(?= $)|input pipeline"
            r"|data (fetch|wait|prep)\w*",
        ),
        (Kind.WRAPPER, r"forward backward|fwd bwd"),
        (Kind.BACKWARD, r"backward|bwd|backprop"),
        (Kind.WRAPPER, r"forward|fwd"),
        (Kind.OPTIMIZER, r"optimi[sz]er|optim|opt|adamw?|(weights?|param\w*) update|update (weight|param)\w*"),
    )
]
_STEP = re.compile(r" (step|iter|iteration|batch|minibatch) ")


@dataclass(frozen=True)
class Steps:
    name: str  # of what marks them
    edges: Floats  # on the host's time line
    thread: int = 0

    def add_to(self, events: Gathered) -> None:
        events.add(events.names.number(Kind.STEP_END, self.name), self.edges, self.edges, self.thread)


def _words(name: str) -> str:
    return _NO_LETTERS.sub(" ", f" {_CAMEL.sub(' ', name).lower()} ")


def kind_of_range(name: str) -> Kind:
    """Under `emit_nvtx`, torch's operators and marks are ranges too."""
    if (as_torch_s := kind_of("cpu_op", name)) is not Kind.WRAPPER or "::" in name:
        return as_torch_s
    words = _words(name)
    return next((kind for kind, pattern in _WORDS if pattern.search(words)), Kind.ANNOTATION)


def without_numbers(name: str) -> str:
    """Ranges such as "iteration 7" recur under one name."""
    return _NUMBER.sub("", name).strip() or "range"


def find_steps(
    labels: Sequence[str],
    kinds: Sequence[Kind],
    names: NDArray[np.intp],
    starts: Floats,
    ends: Floats,
    threads: NDArray[np.intp],
) -> Steps | None:
    """None if torch's own marks are among the ranges, or none recurs. `names` are places in `labels` and `kinds`.

    A range that is called a step comes first, then the optimizer's, and then the rarest that comes at a steady beat.
    """
    used = np.bincount(names, minlength=len(labels)).nonzero()[0].tolist()
    if any(kinds[number] in (Kind.PROFILER_STEP, Kind.OPTIMIZER_STEP) for number in used):
        return None
    has_operators = any(kinds[number] is Kind.WORK for number in used)  # then a steady beat is that of the layers
    alike = defaultdict[tuple[Kind, str], list[int]](list)
    for number in used:
        if kinds[number] in (Kind.ANNOTATION, Kind.OPTIMIZER, Kind.BACKWARD, Kind.DATA) and "::" not in labels[number]:
            alike[kinds[number], without_numbers(labels[number])].append(number)
    group = np.full(len(labels), len(alike))
    for at, numbers in enumerate(alike.values()):
        group[numbers] = at
    order = group[names].argsort(kind="stable")
    bounds = group[names][order].searchsorted(np.arange(len(alike) + 1))
    whole = float(ends.max() - starts.min()) if len(starts) else 0
    candidates = []
    for (kind, name), first, last in zip(alike, bounds, bounds[1:], strict=False):
        if len(own := order[first:last]) >= 2 and len(spans := _outermost(starts[own], ends[own])) >= 2:
            thread = int(threads[own[0]])
            if kind is Kind.ANNOTATION and _STEP.search(_words(name)):
                candidates.append(((0, 0, -spans.length), name, spans, thread))
            elif kind is Kind.OPTIMIZER or (_is_steady(spans.ends, whole) and not has_operators):
                candidates.append(((1 + (kind is not Kind.OPTIMIZER), len(spans), -spans.length), name, spans, thread))
    if not candidates:
        return None
    _, name, spans, thread = min(candidates, key=lambda candidate: candidate[0])
    gaps = spans.starts[1:] - spans.ends[:-1]
    first_is_whole = gaps.sum() <= thresholds.BETWEEN_STEP_RANGES * spans.length
    return Steps(name, np.append(spans.starts[:1], spans.ends) if first_is_whole else spans.ends, thread)


def _outermost(starts: Floats, ends: Floats) -> Intervals:
    """Unlike a union, this keeps two ranges apart that only touch."""
    order = np.lexsort((-ends, starts))
    starts, ends = starts[order], ends[order]
    is_outer = np.append(True, ends[1:] > np.maximum.accumulate(ends)[:-1])
    return Intervals(starts[is_outer], ends[is_outer])


def _is_steady(times: Floats, whole_us: float) -> bool:
    """Whether something comes again and again through most of the trace, as a step does and a layer does not."""
    gaps = np.diff(times)
    return len(gaps) >= 2 and gaps.min() >= np.median(gaps) / 3 and times[-1] - times[0] >= whole_us / 2
