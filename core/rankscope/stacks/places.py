"""From stack samples to the lines of the user's code at which a trainer spends its steps. No I/O."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise, takewhile
from math import gcd
from statistics import fmean, pstdev

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.records.frame import Frame, Place
from rankscope.records.probe_evidence import (
    Collection,
    DeviceFigures,
    Load,
    ProcessEvidence,
    Stall,
    Stalls,
    StepFigures,
)
from rankscope.records.step_marks import usual_of
from rankscope.stacks.frames import (
    CHECKPOINT,
    COLLECTING,
    COLLECTIVE,
    EVALUATION,
    MODEL,
    OPTIMIZER,
    OTHER,
    called_by,
    may_be_python,
    own_frames,
    place_of,
)
from rankscope.stacks.model import frames_of
from rankscope.stacks.tasks import tasks_of

_MAX_PLACES = 8
_MAX_STALLS = 3
_MIN_SHARE = 0.01
_WORKER_LOOP = "_worker_loop"
_WRAPPERS = ("_wrapped_call_impl", "_call_impl", "wrapper", "inner", "decorate_context")

_Spot = tuple[Frame, str, bool]  # with its activity, and whether it may be Python inside the model


def _inside(spans: Sequence[Load | Collection], start: float, end: float) -> float:
    return sum(max(0, min(span.end, end) - max(span.start, start)) for span in spans)


def _seconds_by_stack(evidence: ProcessEvidence, start: float, end: float) -> Iterator[tuple[int | None, bool, float]]:
    """Each with whether it is a collection. That keeps the GIL, except in finalizers and callbacks."""
    collections = sorted(evidence.collections, key=lambda collection: collection.end)
    moments, ends = [sample.at for sample in evidence.samples], [collection.end for collection in collections]

    def stack_of(collection: Collection) -> int | None:
        inside = evidence.samples[bisect_left(moments, collection.start) : bisect_left(moments, collection.end)]
        return inside[-1].stack if inside and collection.stack is None else collection.stack

    # Those that held up no sample have no stack, and are taken to be like the others.
    placed = [(collection, stack) for collection in collections if (stack := stack_of(collection)) is not None]
    scale = _inside(collections, start, end) / (_inside([collection for collection, _ in placed], start, end) or 1)
    for collection, stack in placed:
        yield stack, True, scale * _inside([collection], start, end)
    for before, sample in pairwise(evidence.samples):
        since, until = max(before.at, start), min(sample.at, end)
        meanwhile = collections[bisect_left(ends, since) : bisect_left(ends, until) + 1]
        yield sample.stack, False, max(0, until - since - _inside(meanwhile, since, until))


def _stack(evidence: ProcessEvidence, number: int | None) -> list[Frame]:
    if number is None or number >= len(evidence.stacks):
        return []
    return [evidence.frames[at] for at in evidence.stacks[number] if at < len(evidence.frames)]


def _micros_by_stack(
    evidence: ProcessEvidence, start: float, end: float, below: str
) -> Iterator[tuple[list[Frame], bool, int]]:
    """With `below`, only the frames inside that function count: a forked worker has its parent's above it."""
    by_stack = Counter[tuple[int | None, bool]]()
    for number, is_collection, seconds in _seconds_by_stack(evidence, start, end):
        by_stack[number, is_collection] += round(seconds * 1e6)
    for (number, is_collection), micros in by_stack.items():
        stack = _stack(evidence, number)
        if is_collection:
            stack = list(takewhile(lambda frame: frame.function != "__del__", stack))
        first = max((at for at, frame in enumerate(stack) if frame.function == below), default=0)
        yield stack[first:], is_collection, micros


def _spot(stack: Sequence[Frame], is_collection: bool = False) -> _Spot | None:
    if (found := place_of(stack)) is None:
        return None
    frame, activity = found[0], COLLECTING if is_collection else found[1]
    return frame, activity, activity == MODEL and may_be_python(frame, stack)


def _micros_by_place(evidence: ProcessEvidence, start: float, end: float, below: str = "") -> Counter[_Spot]:
    by_place = Counter[_Spot]()
    for stack, is_collection, micros in _micros_by_stack(evidence, start, end, below):
        if spot := _spot(stack, is_collection):
            by_place[spot] += micros
    return by_place


def shares_by_stack(evidence: ProcessEvidence, of_a_worker: bool = False) -> dict[tuple[str, ...], float]:
    """For a flame graph: the user's own frames, and under the innermost, the library's function that it calls."""
    moments = [sample.at for sample in (evidence.steps if len(evidence.steps) > 1 else evidence.samples)] or [0]
    folded = Counter[tuple[str, ...]]()
    for stack, is_collection, micros in _micros_by_stack(
        evidence, moments[0], moments[-1], _WORKER_LOOP if of_a_worker else ""
    ):
        own = own_frames(stack)
        called = called_by(own[-1], stack) if own else stack[-1:]
        named = [frame for frame in called if not frame.function.startswith(_WRAPPERS)][:1]
        names = [str(frame.where) for frame in own]
        names += [f"{frame.function} ({frame.where.file})" for frame in named]
        folded[*names, *(["garbage collection"] if is_collection else [])] += micros
    return {stack: micros / folded.total() for stack, micros in folded.items() if stack and micros}


def _longest(micros: Counter[_Spot], whole: float) -> list[Place]:
    return [
        frame.clipped().as_place(activity, share, is_python)
        for (frame, activity, is_python), spent in micros.most_common(_MAX_PLACES)
        if (share := min(1.0, round(spent / whole, 3))) >= _MIN_SHARE
    ]


def places_of_py_spy(counts: Mapping[tuple[str, ...], int]) -> list[Place]:
    """`counts` has the samples of each stack of one thread."""
    by_place = Counter[_Spot]()
    for stack, samples in counts.items():
        if spot := _spot(frames_of(stack)):
            by_place[spot] += samples
    return _longest(by_place, sum(counts.values()))


def _period(steps: list[int]) -> float:
    """The probe misses some short stalls. Those on a fixed beat still show it, by the divisor of their gaps."""
    gaps = [later - earlier for earlier, later in pairwise(steps)]
    beat = gcd(*gaps)
    return beat if beat >= 4 and min(gaps) <= 2 * beat else fmean(gaps)


def _recurring(evidence: ProcessEvidence) -> Iterator[Stalls]:
    """A rank that stalls in its model waits for another, or evaluates. One stall counts only if it is a checkpoint."""
    by_function = defaultdict[tuple[str, str], list[tuple[Stall, Frame, str]]](list)
    for stall in evidence.stalls:
        found = place_of(_stack(evidence, stall.stack))
        # Any line may read a result, and so wait for all the steps that the host has queued.
        may_wait = found and found[1] in (OTHER, OPTIMIZER) and evidence.gpu and not stall.is_on_an_idle_device
        if found and found[1] not in (MODEL, EVALUATION, COLLECTIVE) and not may_wait:
            by_function[found[0].function, found[0].file].append((stall, *found))
    for alike in by_function.values():
        first, last = alike[0][0].after_step, alike[-1][0].after_step
        (frame, activity), _ = Counter(frame[1:] for frame in alike).most_common(1)[0]
        since = evidence.last_step - last
        every = _period([stall.after_step for stall, _, _ in alike]) if len(alike) > 1 else max(first, since)
        if (
            (len(alike) > 1 or activity == CHECKPOINT)
            and every >= thresholds.STALL_MIN_PERIOD
            and since <= thresholds.STALL_OVERDUE * every + 1
        ):
            seconds = fmean(stall.seconds for stall, _, _ in alike)
            share = round(seconds / (seconds + every * evidence.usual_seconds or 1), 3)
            yield Stalls(
                frame.clipped().as_place(activity, share), len(alike), min(1e15, round(seconds * 1e6)), round(every)
            )


def _of_the_device(evidence: ProcessEvidence) -> DeviceFigures | None:
    if len(steps := [step for step in evidence.device_steps if step.is_of_a_device]) < thresholds.MIN_STEPS:
        return None
    usual, variances = usual_of(steps)
    unsure = fmean(sample.has_work is None for sample in evidence.samples) if evidence.samples else 1
    calls = ((call.bytes, place_of(_stack(evidence, call.stack))) for call in evidence.blocking_calls[:16])
    own = {size: found[0].clipped().as_place(COLLECTIVE) for size, found in calls if found and found[1] == COLLECTIVE}
    figures = DeviceFigures(len(steps), usual, variances, round(unsure, 3), evidence.has_sends, own)
    return figures if usual.seconds > 0 else None


def _without_hidden_work(evidence: ProcessEvidence) -> ProcessEvidence:
    """While the device has work, the host's own code costs nothing, or only waits for it. The model's queues more."""

    @cache
    def queues_work(stack: int | None) -> bool:
        spot = _spot(_stack(evidence, stack))
        return spot is not None and spot[1] in (MODEL, EVALUATION, OPTIMIZER, COLLECTIVE) and not spot[2]

    moments = [sample.at for sample in evidence.samples]

    def ends_on_a_busy_device(collection: Collection) -> bool:
        at = bisect_left(moments, collection.end)
        return at < len(moments) and bool(evidence.samples[at].has_work)

    samples = [
        replace(sample, stack=None) if sample.has_work and not queues_work(sample.stack) else sample
        for sample in evidence.samples
    ]
    collections = [collection for collection in evidence.collections if not ends_on_a_busy_device(collection)]
    return replace(evidence, samples=samples, collections=collections)


def _rival(evidence: ProcessEvidence) -> Place | None:
    seconds = defaultdict[Frame, float](float)
    for turn in evidence.rivals:
        if stack := _stack(evidence, turn.stack):
            seconds[(own_frames(stack) or stack)[-1]] += turn.seconds
    if not seconds or (window := evidence.samples[-1].at - evidence.samples[0].at if evidence.samples else 0) <= 0:
        return None
    share = min(1.0, round(sum(seconds.values()) / window, 3))
    return max(seconds, key=seconds.__getitem__).clipped().as_place(OTHER, share)


def figures_of(evidence: ProcessEvidence) -> StepFigures | None:
    if (figures := _of_its_steps(evidence)) is None:
        return None
    wait, task, busy_share = tasks_of(
        (stack, micros) for stack, _, micros in _micros_by_stack(evidence, *_whole_iterations(evidence), "")
    )
    task = task if evidence.role and not evidence.role.trains else None
    return replace(
        figures, exchanges=evidence.exchanges[:8], role=evidence.role, wait=wait, task=task, busy_share=busy_share
    )


def _whole_iterations(evidence: ProcessEvidence) -> tuple[float, float]:
    """A window that begins with a long step and ends with one would make waiting seem more than it is."""
    ends = [step.at for step in evidence.steps] or [0]
    mean = (ends[-1] - ends[0]) / max(1, len(ends) - 1)
    of_long_steps = [later for earlier, later in pairwise(ends) if later - earlier >= mean]
    moments = of_long_steps if len(of_long_steps) > 2 else [sample.at for sample in evidence.samples] or [0]
    return moments[0], moments[-1]


def _of_its_steps(evidence: ProcessEvidence) -> StepFigures | None:
    evidence, device = _without_hidden_work(evidence), _of_the_device(evidence)
    stalls = sorted(_recurring(evidence), key=lambda stalls: -stalls.place.share)[:_MAX_STALLS]
    if len(evidence.steps) < 2 or evidence.steps[-1].at <= evidence.steps[0].at:
        moments = [sample.at for sample in evidence.samples] or [0]
        micros = (moments[-1] - moments[0]) * 1e6
        places = _longest(_micros_by_place(evidence, moments[0], moments[-1]), micros) if micros > 0 else []
        figures = StepFigures(evidence.rank, 0, 0, 0, 0, in_the_window=places[:3], stalls=stalls, cut=evidence.cut)
        return replace(figures, no_kernels=evidence.no_kernels) if stalls or places else None
    start, end, steps = evidence.steps[0].at, evidence.steps[-1].at, len(evidence.steps) - 1
    lengths = [later.at - earlier.at for earlier, later in pairwise(evidence.steps)]
    workers = [worker for worker in evidence.workers if worker.samples]
    in_workers = sum((_micros_by_place(process, start, end, _WORKER_LOOP) for process in workers), Counter[_Spot]())
    sampled = sum(max(0, min(process.samples[-1].at, end) - max(process.samples[0].at, start)) for process in workers)
    loading, collecting = _inside(evidence.loads, start, end), _inside(evidence.collections, start, end)
    step_seconds = max(0.0, evidence.queued_seconds) or (end - start) / steps
    if device:
        lengths = [max(0.0, step.seconds) for step in evidence.device_steps]
        step_seconds = fmean(lengths)
        loading = (end - start) * fmean(step.loading or 0 for step in evidence.device_steps) / step_seconds
    return StepFigures(
        evidence.rank,
        steps,
        min(1e15, round(step_seconds * 1e6)),
        round(min(1.0, loading / (end - start)), 3),
        round(min(1.0, collecting / (end - start)), 3),
        places=_longest(_micros_by_place(evidence, start, end), (end - start) * 1e6),
        worker_places=_longest(in_workers, sampled * 1e6) if sampled else [],
        stalls=stalls,
        spread_us=round(min(1e9, pstdev(lengths) / steps**0.5) * 1e6),
        cut=evidence.cut,
        uses_accelerator=evidence.uses_accelerator,
        gpu=evidence.gpu,
        health=evidence.health,
        rival=_rival(evidence),
        device=device,
        work=evidence.work,
        no_kernels=evidence.no_kernels,
    )
