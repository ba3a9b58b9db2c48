"""One look a second at the training thread, for as long as the process lives. The sidecar makes sense of them."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from itertools import takewhile
from operator import eq
from types import CodeType
from typing import Any

from . import bytecode, jax_calls, marks, model_state, native, turning_points, usage
from .stacks import Stack, is_in_a_tracer, stack_of
from .state import State
from .turning_points import Point

_SECONDS = 1.0
_GOLDEN = 0.618  # of a step: samples that move on by this much cover it more evenly than random ones
_SPREAD = 0.25  # of that second. At a fixed rate, an iteration of whole seconds is always seen at the same places.
_OUTER_FRAMES, _INNER_FRAMES = 48, 24
_MAX_POINTS = 3
_MAX_CODE_BYTES = 20_000
_RUNS_A_MODEL = ("/torch/nn/modules/module.py", "/torch/_ops.py")
_SENDING_SECONDS = 5.0  # between two looks at where it hands out tensors
_GENERATES_SECONDS = 600.0  # after autograd was last off. A trainer that never has it off does not pay for its loops.
_HERE = os.path.dirname(__file__)
_OURS = (_HERE, f"{os.path.dirname(_HERE)}/sitecustomize.py")
_CAN_ASK = sys.version_info >= (3, 9)  # before that, a question that waits for the main thread slows all others


class Draws:
    """Numbers between -1 and 1. The `random` module is the job's, and so is its state."""

    _state = 0

    def next(self) -> float:
        self._state = (self._state * 6364136223846793005 + 1442695040888963407) % 2**64
        return self._state / 2**63 - 1


def seconds_until_the_next(step_seconds: float, draw: float) -> float:
    """`draw` varies the number of whole steps between two samples, so it leaves their places in a step as they are."""
    seconds = _SECONDS * (1 + _SPREAD * draw)
    if not step_seconds:
        return seconds
    if step_seconds <= _SECONDS:
        return step_seconds * (max(1, round(seconds / step_seconds - _GOLDEN)) + _GOLDEN)
    return step_seconds / (max(1, round(step_seconds / _SECONDS - _GOLDEN)) + _GOLDEN)


class Sampler:
    def __init__(self, state: State) -> None:
        self._state = state
        self._autograd = native.MainThreadQuestion(state.torch.is_grad_enabled if state.torch else bool)
        self._asked_at = self._sending_at = self._no_grad_at = 0.0
        turning_points.noted.clear()  # a forked child has its parent's
        model_state.taken.clear()

    def take(self, now: float, has_work: bool | None) -> dict[str, Any]:
        """Only a thread itself can tell whether its autograd is on, so the answer is about an earlier sample."""
        state, found = self._state, self.turning_points()
        if self._autograd.take_the_answer() is False:
            found.update(noGradAt=self._asked_at)
            self._no_grad_at = now
        if marks.sendings:
            sent_at, source = marks.sendings.pop()
            found.update(sending={**self._with_its_loops(now, sent_at), "source": source})
        if now - self._sending_at > _SENDING_SECONDS and state.loop:
            self._sending_at, marks.wants_a_sending = now, True
        stack = stack_of(state.training_thread)
        if not stack or is_in_a_tracer(stack):
            return found
        is_jax = state.runs_jax
        can_ask = _CAN_ASK and state.trains_on_the_main_thread and not is_jax
        if can_ask and self._autograd.ask():
            self._asked_at = now
        may_generate = not is_jax and (not can_ask or not state.loop or now - self._no_grad_at < _GENERATES_SECONDS)
        if is_jax:
            is_no_grad = state.trains_with_jax and jax_calls.is_evaluating and jax_calls.is_of_jax(stack[0][0])
        else:
            is_no_grad = not can_ask and any(bytecode.is_without_autograd(*frame) for frame in stack)
        thread = state.training_thread_id
        found.update(
            sample={
                **(self._with_its_loops if may_generate else self._describe)(now, stack),
                "isNoGrad": is_no_grad,
                "hasWork": has_work,
                "cpuSeconds": usage.cpu_seconds_of(thread),
                "writtenBytes": usage.bytes_written_by(thread),
            }
        )
        return found

    def turning_points(self) -> dict[str, Any]:
        """Another thread's stack has no place in the training loop."""
        noted, taken = turning_points.noted, model_state.taken
        found = {
            "turningPoints": [noted.popleft() for _ in range(len(noted))][-_MAX_POINTS:],
            "takenStates": [taken.pop(place) for place in list(taken)][:_MAX_POINTS],
        }
        return {name: list(map(self._describe_a_point, points)) for name, points in found.items() if points}

    def _describe_a_point(self, point: Point) -> dict[str, Any]:
        stack = point.stack if point.thread == self._state.training_thread else []
        return {**self._describe(point.at, stack), "isSave": point.is_save, "isNoGrad": point.is_no_grad}

    def _with_its_loops(self, at: float, stack: Stack) -> dict[str, Any]:
        """Those around the call of its model, and of these the ones that are not around its optimizer's step."""
        frames, loop = stack[::-1], self._state.loop[::-1]
        shared = [*map(eq, frames, loop), False].index(False)
        outside = takewhile(lambda frame: not frame[0].co_filename.endswith(_RUNS_A_MODEL), frames)
        counts = [bytecode.loops_around(code, line) if _is_the_job_s(code) else 0 for code, line in outside]
        inner = sum(counts[shared:])
        if shared < min(len(counts), len(loop)) and frames[shared][0] is loop[shared][0]:
            inner -= bytecode.loops_around(*frames[shared], loop[shared][1]) if counts[shared] else 0
        return {**self._describe(at, stack), "loops": min(sum(counts), 255), "innerLoops": min(inner, 255)}

    def _describe(self, at: float, stack: Stack) -> dict[str, Any]:
        frames = stack[::-1]
        shared = [*map(eq, frames, reversed(self._state.loop)), False].index(False)
        del frames[_OUTER_FRAMES:-_INNER_FRAMES]
        rows = [(_name(code.co_name), file, line) for code, line in frames if (file := _file(code.co_filename))]
        ours = sum(not _file(code.co_filename) for code, _ in frames[:shared])
        return {"at": at, "stack": rows, "loopDepth": shared - ours}


def _is_the_job_s(code: CodeType) -> bool:
    """A library's generation is known by its name, and to read its long functions would hold the GIL."""
    return len(code.co_code) < _MAX_CODE_BYTES and not _is_installed(code.co_filename)


@lru_cache(maxsize=1024)
def _is_installed(path: str) -> bool:
    return any(part in path for part in ("-packages/", "/lib/python", "<frozen")) or path.startswith(_OURS)


@lru_cache(maxsize=1024)
def _name(name: str) -> str:
    return name.encode(errors="replace")[-60:].decode(errors="ignore")


@lru_cache(maxsize=1024)
def _file(path: str) -> str:
    """Empty for the probe's own. However they are named, a stack's files must fit a datagram."""
    return "" if path.startswith(_OURS) else path.encode(errors="replace")[-140:].decode(errors="ignore") or "?"
