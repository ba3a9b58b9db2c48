"""Runs of steps with no backward pass, as in a job that skips it when its loss is not finite.

Autograd numbers the nodes that a thread makes, so forward passes show with no hook. An evaluation that leaves autograd
on makes nodes too, but in a loop of its own, and with no update between them.
"""

from __future__ import annotations

import sys
from collections import deque
from contextlib import suppress
from itertools import takewhile
from operator import eq
from typing import Any

from . import bytecode, native
from .learning import Learning
from .stacks import Stack, stack_of
from .state import State
from .steps import OPTIMIZER, Source

_LISTED = 3  # looks, and steps. A shorter run is no news.
_KEPT_RUNS = 2
_MAX_CODE_BYTES = 20_000  # to read a longer function would hold the GIL
_RUNS_A_MODEL = ("/torch/nn/modules/module.py", "/torch/_ops.py")


class SkippedPasses:
    def __init__(self, state: State, learning: Learning) -> None:
        self.seen_at = 0.0  # a forward pass that no backward pass has followed
        self._state, self._learning = state, learning
        self._question: native.MainThreadQuestion | None = None
        if sys.version_info >= (3, 9):  # before that, a question that waits for the main thread slows all others
            with suppress(AttributeError):
                self._question = native.MainThreadQuestion(state.torch._C._autograd._get_sequence_nr)
        self._step_seconds = 0.0
        self._nodes: int | None = None
        self._step = self._looks = 0
        self._run: dict[str, Any] | None = None
        self._ended: deque[dict[str, Any]] = deque(maxlen=_KEPT_RUNS)

    def look(self, now: float) -> None:
        learning, source = self._learning, self._learning.source
        resumed_at, learning.first_pass_at = learning.first_pass_at, 0.0
        if source is None or source.kind != OPTIMIZER:  # without a watch, backward passes go unseen
            learning.last_pass, self._run, self._nodes, self._looks = None, None, None, 0
            return
        earlier_step, self._step, last = self._step, source.step, learning.last_pass
        nodes = self._question.take_the_answer() if self._question else None
        if resumed_at:
            if self._run:
                self._ended.append({**self._run, "end": resumed_at})
            self._run, self._nodes, self._looks = None, None, 0
        elif last and self._question and self._state.trains_on_the_main_thread and not _compiles_autograd():
            if self._nodes is None:
                self._step_seconds = source.usual_seconds or 0.0
            if nodes is not None:
                has_grown, self._nodes = self._nodes is not None and nodes > self._nodes, nodes
                if has_grown and self._step_seconds and (self._step > earlier_step or self._is_in_the_loop()):
                    self._saw_a_forward_pass(source, *last, now)
            self._question.ask()

    def _is_in_the_loop(self) -> bool:
        return not has_a_loop_of_its_own(stack_of(self._state.training_thread), self._state.loop)

    def _saw_a_forward_pass(self, source: Source, good_step: int, passed_at: float, now: float) -> None:
        self.seen_at, self._looks = now, self._looks + 1
        updated_at = next((at for at in source.times.copy() if at > passed_at), passed_at)
        start = self._run["start"] if self._run else min(updated_at, passed_at + self._step_seconds)
        steps = int((now - start) / self._step_seconds)
        if min(steps, self._looks) >= _LISTED:
            numbers = {"goodStep": good_step, "firstStep": good_step + 1, "lastStep": good_step + steps}
            self._run = {"start": start, **numbers, "looks": self._looks}

    def report(self) -> dict[str, Any]:
        runs = [*self._ended, *([self._run] if self._run else [])]
        return {"passes": runs} if runs and self._learning.is_watched else {}


def _compiles_autograd() -> bool:
    """Its backward passes are then not seen."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return bool(dynamo and dynamo.counters.get("compiled_autograd"))


def has_a_loop_of_its_own(stack: Stack, of_a_step: Stack) -> bool:
    """Outside torch and the model, and beyond those around the optimizer's step. True where that cannot be told."""
    frames, step = stack[::-1], of_a_step[::-1]
    shared = [*map(eq, frames, step), False].index(False)
    if shared >= min(len(frames), len(step)) or frames[shared][0] is not step[shared][0]:
        return True
    outside = takewhile(lambda frame: not frame[0].co_filename.endswith(_RUNS_A_MODEL), frames[shared:])
    own = [(code, line) for code, line in outside if "/torch/" not in code.co_filename]
    if any(len(code.co_code) > _MAX_CODE_BYTES for code, _ in own):
        return True
    return sum(bytecode.loops_around(*frame) for frame in own) > bytecode.loops_around(*frames[shared], step[shared][1])
