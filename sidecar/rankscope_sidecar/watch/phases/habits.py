"""What a rank usually does, and so what each sample of a long step belongs to."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from functools import partial
from operator import eq

from rankscope import thresholds
from rankscope.records.phases import CHECKPOINTING, COMPILING, EVALUATING, HELD_UP, OTHER, TRAINING, WAITING
from rankscope_sidecar.watch.phases.seen import Seen

_MAX_BRANCHES = 256
_MAX_PATHS = 4096
_NO_GRAD, _ANYTHING = range(2)
_RARER_IN_PLAIN_STEPS = 3  # times. What a job does in every step is also seen in its long ones.


class Habits:
    def __init__(self) -> None:
        self.knows_a_plain_step = False
        self._before_steps = deque[int](maxlen=_MAX_PATHS)
        self._in_plain_steps, self._in_long_steps = Counter[tuple[int, int]](), Counter[tuple[int, int]]()
        self._paused_at: dict[int, int] = {}  # by branch: after which step it last did
        self._waits: dict[int, float] = {}  # by branch: the longest that it has come back from
        self._parts: dict[int, str] = {}  # by path: what it did there in earlier pauses
        self._first_waits: list[tuple[list[int], float]] = []

    def started_with(self, samples: Sequence[Seen], seconds: Sequence[float]) -> None:
        self._before_steps.extend({path for seen in samples for path in seen.paths})
        self._first_waits = [
            (seen.paths, spent) for seen, spent in zip(samples, seconds, strict=True) if _only_waits(seen)
        ]

    def learn(self, samples: Sequence[Seen], is_long: bool, step: int) -> None:
        counts = self._in_long_steps if is_long else self._in_plain_steps
        for seen in samples:
            keys = [(_ANYTHING, seen.branch), *[(_NO_GRAD, seen.branch)] * seen.is_no_grad]
            counts.update(key for key in keys if key in counts or len(counts) < _MAX_BRANCHES)
            if is_long and (seen.branch in self._paused_at or len(self._paused_at) < _MAX_BRANCHES):
                self._paused_at[seen.branch] = step

    def waited(self, samples: Sequence[Seen], parts: Sequence[str], seconds: Sequence[float]) -> None:
        waits = defaultdict[int, float](float)
        for seen, part, spent in zip(samples, parts, seconds, strict=True):
            waits[seen.branch] += spent if part == WAITING or (part == HELD_UP and seen.shown.calls_peers) else 0
        for branch, spent in waits.items():
            if spent >= thresholds.UNEXPLAINED_PAUSE_SECONDS and len(self._waits) < _MAX_BRANCHES:
                self._waits[branch] = max(spent, self._waits.get(branch, 0))

    def usual_wait(self, seen: Seen) -> float:
        """The longest wait at this place that it has come back from. 0 if it does not wait, or never has there."""
        if not _only_waits(seen) or (self._is_usual(_ANYTHING, seen.branch) and not seen.shown.asks_a_service):
            return 0
        first = sum(seconds for paths, seconds in self._first_waits if seen.branch in paths)
        return max(self._waits.get(seen.branch, 0), first if first >= thresholds.FIRST_WAIT_SECONDS else 0)

    def waits_for_a_service(self, seen: Seen) -> bool:
        return _only_waits(seen) and seen.shown.asks_a_service and seen.branch in self._before_steps

    def parts_of(self, samples: Sequence[Seen], step: int) -> list[str]:
        """A sample that shows nothing itself belongs to the one that has most of its callers, below the loop."""
        shown = _without_false_evaluations(samples, [self._shown_by(seen, step) for seen in samples])
        known = [(seen, part) for seen, part in zip(samples, shown, strict=True) if part]
        by_path = {path: part for seen, part in known for path in seen.paths[seen.loop_depth :]}
        self._parts = self._parts if len(self._parts) < _MAX_PATHS else {}
        self._parts.update(by_path)
        return [part or self._by_its_callers(seen) for seen, part in zip(samples, shown, strict=True)]

    def _by_its_callers(self, seen: Seen) -> str:
        if part := next(filter(None, map(self._parts.get, reversed(seen.paths[seen.loop_depth :]))), None):
            return part
        if seen.shown.calls_peers or seen.has_work:
            return HELD_UP
        return TRAINING if seen.shown.loads or self._is_a_part_of_steps(seen) else OTHER

    def _shown_by(self, seen: Seen, step: int) -> str | None:
        shown = seen.shown
        if shown.compiles:
            return COMPILING
        if seen.is_save or (shown.saves and not shown.loads):
            return CHECKPOINTING
        if shown.learns or (shown.optimizes and (seen.is_no_grad or shown.runs_a_model)):
            return TRAINING
        # What the first step needed too is the job's input, as rollouts are. An evaluation or an upload comes after.
        is_input = seen.branch in self._before_steps
        if self.waits_for_a_service(seen):
            return WAITING
        if seen.is_no_grad:
            is_frequent = step - self._paused_at.get(seen.branch, 0) <= thresholds.GENERATION_STEPS
            is_training = self._is_usual(_NO_GRAD, seen.branch) or (is_input and is_frequent)
            return TRAINING if is_training else EVALUATING
        if shown.runs_a_model:
            return TRAINING
        is_apart = self.knows_a_plain_step and not self._is_a_part_of_steps(seen)
        return WAITING if is_input and is_apart and _only_waits(seen) else None

    def _is_a_part_of_steps(self, seen: Seen) -> bool:
        return self._in_plain_steps[_ANYTHING, seen.branch] > 0

    def _is_usual(self, what: int, branch: int) -> bool:
        plain = self._in_plain_steps[what, branch]
        return plain > 0 and plain * _RARER_IN_PLAIN_STEPS >= self._in_long_steps[what, branch]


def _without_false_evaluations(samples: Sequence[Seen], parts: list[str | None]) -> list[str | None]:
    """A job turns autograd off to save, too. So a sample that shows nothing else goes by the rest of its call."""
    calls = defaultdict[int, list[int]](list)
    for at, seen in enumerate(samples):
        if seen.is_no_grad and parts[at] in (EVALUATING, CHECKPOINTING):
            calls[seen.branch].append(at)
    found = list(parts)
    for call in calls.values():
        sure = [at for at in call if parts[at] == CHECKPOINTING or _uses_the_model(samples[at])]
        seen_in_it = [samples[at] for at in call]
        only_writes = any(seen.writes for seen in seen_in_it) and not any(seen.inner_loops for seen in seen_in_it)
        for at in call:
            if sure:
                found[at] = parts[max(sure, key=partial(_nearness, samples, at))]
            elif only_writes:
                found[at] = OTHER
    return found


def _uses_the_model(seen: Seen) -> bool:
    return seen.shown.runs_a_model or seen.shown.loads or bool(seen.has_work)


def _nearness(samples: Sequence[Seen], at: int, other: int) -> tuple[int, bool, int]:
    """By the callers that they share. Of equals, what began last before it still goes on."""
    return sum(map(eq, samples[at].paths, samples[other].paths)), other <= at, -abs(other - at)


def _only_waits(seen: Seen) -> bool:
    shown = seen.shown
    works = shown.loads or shown.runs_a_model or shown.learns or shown.compiles or shown.saves or shown.serialises
    return (
        (seen.is_idle or shown.asks_a_service or shown.calls_peers)
        and not works
        and (shown.calls_peers or not seen.has_work)
    )
