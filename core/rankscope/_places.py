"""From the probe's samples to the lines of the user's code at which a trainer spends its steps. No I/O."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from rankscope._probe_evidence import Collection, Frame, Load, Place, ProcessEvidence, StepFigures

# What a thread is doing.
COLLECTING, CHECKPOINT, COMPILING, INPUT, OPTIMIZER, MODEL, OTHER = (
    "gc", "checkpoint", "compile", "input", "optimizer", "model", "other",
)  # fmt: skip

_MOST_PLACES = 6
_LEAST_SHARE = 0.02
_GENERATED = r"^<|/torchinductor_|/lib(64)?/python[\d.]+t?/(?!(site|dist)-packages/)"  # and the standard library
_INSTALLED = re.compile(rf"{_GENERATED}|/(site|dist)-packages/")
_FRAMEWORK = re.compile(rf"{_GENERATED}|/torch/")
# Each has a pattern for a frame's file, and one for the name of a function of the user's. The first that fits counts.
_ACTIVITIES = [
    (activity, re.compile(files), re.compile(functions or "$^", re.IGNORECASE))
    for activity, files, functions in (
        (COMPILING, r"/torch/(_dynamo/convert_frame|_inductor/compile_fx)\.py", None),
        (CHECKPOINT, r"/torch/distributed/checkpoint/\w*save", r"(save|write)\w*(checkpoint|ckpt|snapshot)"),
        (INPUT, r"/torch/utils/data/", r"^__(next|iter|getitem)__$|(load|get|next|fetch|read)_?batch"),
        (CHECKPOINT, r"/torch/serialization\.py|/safetensors/", None),  # in a loader, these read its samples
        (MODEL, r"/torch/(nn/|autograd/|distributed/(?!run|launch|elastic)|_ops\.py|_tensor\.py|_dynamo/)", None),
        (OPTIMIZER, r"/torch/optim/", None),
    )
]


def _place_of(stack: Sequence[Frame]) -> tuple[Frame, str] | None:
    """A job may be an installed package itself. Then anything outside torch and Python is its own."""
    own = [frame for frame in stack if not _INSTALLED.search(frame.file)]
    if all("/bin/" in frame.file for frame in own):
        own = [frame for frame in stack if not _FRAMEWORK.search(frame.file)]
    if not own:
        return None
    for activity, files, functions in _ACTIVITIES:
        if any(files.search(frame.file) for frame in stack) or any(functions.search(frame.function) for frame in own):
            return own[-1], activity
    return own[-1], OTHER


def _inside(spans: Sequence[Load | Collection], start: float, end: float) -> float:
    return sum(max(0, min(span.end, end) - max(span.start, start)) for span in spans)


def _seconds_by_stack(evidence: ProcessEvidence, start: float, end: float) -> Iterator[tuple[int | None, bool, float]]:
    """Each with whether it is a collection. That keeps the GIL, so no sample is taken until it is over."""
    collections = sorted(evidence.collections, key=lambda one: one.end, reverse=True)
    # Those that held up no sample have no stack, and are taken to be like the others.
    placed = [collection for collection in collections if collection.stack is not None]
    scale = _inside(collections, start, end) / (_inside(placed, start, end) or 1)
    for collection in placed:
        yield collection.stack, True, scale * _inside([collection], start, end)
    for before, sample in pairwise(evidence.samples):
        meanwhile = []
        while collections and collections[-1].end <= sample.at:
            meanwhile.append(collections.pop())
        since, until = max(before.at, start), min(sample.at, end)
        yield sample.stack, False, max(0, until - since - _inside(meanwhile, since, until))


def _micros_by_place(
    evidence: ProcessEvidence, start: float, end: float, below: str = ""
) -> Counter[tuple[Frame, str]]:
    """With `below`, only the frames inside that function count: a forked worker has its parent's above it."""
    by_stack, by_place = Counter[tuple[int | None, bool]](), Counter[tuple[Frame, str]]()
    for number, is_collection, seconds in _seconds_by_stack(evidence, start, end):
        by_stack[number, is_collection] += round(seconds * 1e6)
    for (number, is_collection), micros in by_stack.items():
        if number is None or number >= len(evidence.stacks):
            continue
        stack = [evidence.frames[at] for at in evidence.stacks[number] if at < len(evidence.frames)]
        first = max((at for at, frame in enumerate(stack) if frame.function == below), default=0)
        if found := _place_of(stack[first:]):
            by_place[found[0], COLLECTING if is_collection else found[1]] += micros
    return by_place


def _longest(micros: Counter[tuple[Frame, str]], seconds: float) -> list[Place]:
    return [
        Place(frame.function[:80], frame.file[-120:], frame.line, activity, share)
        for (frame, activity), spent in micros.most_common(_MOST_PLACES)
        if (share := min(1.0, round(spent / 1e6 / seconds, 3))) >= _LEAST_SHARE
    ]


def figures_of(evidence: ProcessEvidence) -> StepFigures | None:
    if len(evidence.steps) < 2 or evidence.steps[-1].at <= evidence.steps[0].at:
        return None
    start, end, steps = evidence.steps[0].at, evidence.steps[-1].at, len(evidence.steps) - 1
    workers = [worker for worker in evidence.workers if worker.samples]
    in_workers = sum(
        (_micros_by_place(one, start, end, "_worker_loop") for one in workers), Counter[tuple[Frame, str]]()
    )
    sampled = sum(max(0, min(one.samples[-1].at, end) - max(one.samples[0].at, start)) for one in workers)
    loading, collecting = _inside(evidence.loads, start, end), _inside(evidence.collections, start, end)
    return StepFigures(
        evidence.rank,
        steps,
        min(1e15, round((end - start) / steps * 1e6)),
        round(min(1.0, loading / (end - start)), 3),
        round(min(1.0, collecting / (end - start)), 3),
        places=_longest(_micros_by_place(evidence, start, end), end - start),
        worker_places=_longest(in_workers, sampled) if sampled else [],
    )
