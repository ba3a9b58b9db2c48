"""What one process has been seen to do: whether it trains, generates or waits, and for how much of its time."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from rankscope import thresholds
from rankscope.records.frame import Frame
from rankscope.records.phases import HELD_UP, OTHER, TRAINING, WAITING
from rankscope.records.roles import REWARD, ROLLOUT, Spent
from rankscope.stacks.roles import hints_of, may_wait_for_peers, waits_for_a_process
from rankscope_sidecar.probes.status import ProbeStatus, Sight
from rankscope_sidecar.watch.phases.seen import Seen

_MAX_KEYS = 256
_LONGEST_SAMPLE_SECONDS = 2.0  # an unwatched probe takes few
_WORKING, _GENERATING, _WAITING, _HELD_UP, _SYNCING, _OTHER = range(6)  # the order of Spent's fields

_Key = TypeVar("_Key")


def _add(seconds: dict[_Key, float], key: _Key, more: float) -> None:
    if key in seconds or len(seconds) < _MAX_KEYS:
        seconds[key] = seconds.get(key, 0) + more


def waits(seen: Seen) -> bool:
    return waits_for_a_process(seen.stack)


class Conduct:
    def __init__(self) -> None:
        self.has_stepped = False  # an optimizer
        self.worked_at = 0.0  # when its interpreter last ran with autograd off, outside a wait
        self.latest: Seen | None = None
        self.takes_from_a_queue = False  # its input, from another process
        self.fills_a_queue = False  # faster than another process empties it
        self._inferences = self._generations = 0
        self._has_learnt = False
        self._spent = [0.0] * 6
        self._lines: dict[Frame, float] = {}
        self._waits: dict[int, float] = {}  # by branch
        self._inputs: set[int] = set()  # the paths that it took before its first step
        self._senders: set[int] = set()  # the branches that hand out tensors in a loop
        self._generators: set[tuple[str, str]] = set()  # the functions that hold its loop over tokens
        self._step_seconds = self._steps = self._long_steps = self._input_in_long_steps = self._input_in_plain_steps = (
            0.0
        )

    def heard(self, status: ProbeStatus, sample: Seen | None) -> None:
        """Whether autograd was off in a sample is known only with the next."""
        if status.step_source == "optimizer" and not self.has_stepped:
            self.has_stepped, self._spent, self._lines = True, [0.0] * 6, {}
        if sample is None:
            return
        earlier, self.latest = self.latest, sample
        sample.seconds = min(max(0, sample.at - earlier.at), _LONGEST_SAMPLE_SECONDS) if earlier else 0
        if earlier and not self.has_stepped:
            self._saw_before_any_step(earlier, bool(status.actor))

    def hands_out(self, sent: Sight) -> None:
        if sent.stack and sent.inner_loops and len(self._senders) < _MAX_KEYS:
            self._senders.add(Seen(sent.at, sent.stack, sent.loop_depth).branch)

    def _saw_before_any_step(self, seen: Seen, is_an_actor: bool) -> None:
        """A loop over tokens is inside the one over the inputs, which for an actor is in its caller."""
        hints = hints_of(seen.stack)
        is_waiting = waits(seen) or hints.fills_a_queue
        self.takes_from_a_queue |= is_waiting and hints.takes_from_a_queue
        self.fills_a_queue |= hints.fills_a_queue and seen.is_idle
        self._has_learnt |= seen.shown.learns
        if len(self._inputs) < 16 * _MAX_KEYS:
            self._inputs.update(seen.paths)
        if (seen.is_no_grad or hints.generates) and not (is_waiting or hints.syncs):
            self.worked_at = seen.at
            self._inferences += 1
            self._generations += hints.generates or seen.loops + is_an_actor > 1
        if self._inferences or is_waiting:  # until then it starts
            self._spend(_WAITING if is_waiting else _SYNCING if hints.syncs else _WORKING, seen, seen.seconds)

    @property
    def inference(self) -> str | None:
        """Its kind, if it runs a model and has never learnt."""
        if self.has_stepped or self._has_learnt or self._inferences < thresholds.ROLE_SAMPLES:
            return None
        return ROLLOUT if self._generations >= thresholds.GENERATES * self._inferences else REWARD

    def stepped(self, count: int, seconds: float, is_long: bool) -> None:
        self._steps += count
        self._step_seconds += max(0, seconds)
        self._long_steps += is_long

    def sampled(self, samples: Sequence[Seen], parts: Sequence[str], is_long: bool) -> None:
        """`parts` are those of the job's ledger."""
        for seen, part in zip(samples, parts, strict=True):
            activity, spent = self._activity(seen, part), seen.seconds
            self._spend(activity, seen, spent)
            if activity in (_WAITING, _HELD_UP):
                _add(self._waits, seen.branch, spent)
                is_usual = sum(self._spent) >= thresholds.ROLE_SHARE_SECONDS and self.is_usual_wait(seen)
                self.takes_from_a_queue |= is_usual and hints_of(seen.stack).takes_from_a_queue
            if activity in (_GENERATING, _WAITING, _HELD_UP):
                self._input_in_long_steps += spent * is_long
                self._input_in_plain_steps += spent * (not is_long)

    def _activity(self, seen: Seen, part: str) -> int:
        hints, shown = hints_of(seen.stack), seen.shown
        if part not in (TRAINING, WAITING, HELD_UP, OTHER):
            return _OTHER
        if not hints.receives and not shown.learns and (seen.branch in self._senders or hints.syncs):
            return _SYNCING
        if part == WAITING or hints.has_no_task:
            return _WAITING
        if self.is_held_up(seen):
            return _HELD_UP
        if self._generates(seen):
            return _GENERATING
        return _OTHER if part == OTHER else _WORKING

    def is_held_up(self, seen: Seen) -> bool:
        """Gradients and metrics are reduced. Rollouts are received, gathered or broadcast."""
        hints = hints_of(seen.stack)
        return waits(seen) and not hints.reduces and (hints.receives or seen.branch not in self._senders)

    def is_usual_wait(self, seen: Seen) -> bool:
        return self.is_held_up(seen) and self._waits.get(seen.branch, 0) > thresholds.USUAL_WAIT * sum(self._spent)

    def _generates(self, seen: Seen) -> bool:
        if hints_of(seen.stack).generates:
            return True
        if not seen.is_no_grad or seen.shown.optimizes or not seen.line:
            return False
        function = seen.line.file, seen.line.function
        if seen.inner_loops and (seen.shown.runs_a_model or seen.branch in self._inputs):
            self._generators.update([function] if len(self._generators) < _MAX_KEYS else ())
        return function in self._generators

    def _spend(self, activity: int, seen: Seen, seconds: float) -> None:
        self._spent[activity] += seconds
        if activity in (_WORKING, _GENERATING) and seen.line and not may_wait_for_peers(seen.stack):
            _add(self._lines, seen.line, seconds)
        if sum(self._spent) > thresholds.ROLE_MEMORY_SECONDS:
            self._halve()

    def _halve(self) -> None:
        self._spent = [seconds / 2 for seconds in self._spent]
        self._lines = {line: seconds / 2 for line, seconds in self._lines.items() if seconds > 1}
        self._waits = {branch: seconds / 2 for branch, seconds in self._waits.items() if seconds > 1}
        self._steps, self._long_steps = self._steps / 2, self._long_steps / 2
        self._step_seconds /= 2
        self._input_in_long_steps /= 2
        self._input_in_plain_steps /= 2

    @property
    def awaits_input(self) -> bool:
        """It waits where its first step's input came from, or where it spends much of its time waiting."""
        if (seen := self.latest) is None:
            return False
        hints, waited = hints_of(seen.stack), self._waits.get(seen.branch, 0)
        if hints.has_no_task or waited > thresholds.USUAL_WAIT * sum(self._spent):
            return waits(seen) or seen.is_idle
        return self.is_held_up(seen) and (hints.receives or not self.has_stepped or seen.branch in self._inputs)

    @property
    def is_in_its_work(self) -> bool:
        """Of a process that does not train. One that polls for work is not."""
        if (seen := self.latest) is None or waits(seen):
            return False
        functions = defaultdict[tuple[str, str], float](float)
        for line, seconds in self._lines.items():
            functions[line.file, line.function] += seconds
        main = max(functions, key=functions.__getitem__, default=None)
        return seen.shown.runs_a_model or (
            self.inference is not None and any((frame.file, frame.function) == main for frame in seen.stack)
        )

    @property
    def spent(self) -> Spent:
        return Spent(*self._spent)

    @property
    def lines(self) -> dict[Frame, float]:
        return self._lines

    @property
    def iteration_seconds(self) -> float:
        """Where one generation feeds several updates, only the step that holds it is long."""
        has_long_steps = self._input_in_long_steps > self._input_in_plain_steps
        iterations = self._long_steps if has_long_steps else self._steps
        return self._step_seconds / iterations if iterations >= 1 else 0
