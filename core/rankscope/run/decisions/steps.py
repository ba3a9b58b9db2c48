"""What the trainers' own step counts say about the window. No I/O."""

import math
from collections.abc import Sequence

from rankscope.api.spec import Window
from rankscope.records.hang_state import hang_timeout_seconds
from rankscope.records.protocol import DEFAULT_SECONDS, Process, State

LONGEST_STRETCH_SECONDS = 600.0
_MEMORY_BYTES = 48 << 20  # of events, which is enough for an answer once they hold two whole steps
# Two whole ones wherever the window opens, even if the profiler or the fault makes them three times as long.
_STEPS_THAT_MUST_FIT = 9.9
_REPORT_SECONDS = 2.0  # a count may be this old, and a rank's steps uneven over that time


def _probed(states: Sequence[State]) -> list[Process]:
    return [process for state in states for process in state.processes if process.has_probe]


def first_step(window: Window, states: Sequence[State], seconds_to_start: float) -> int | None:
    """The first step that no rank will have ended by the start. None unless the ranks count the same steps."""
    stepping = [process for process in _probed(states) if process.step is not None]
    counts = [
        (process.step, process.step_age, process.step_seconds)
        for process in stepping
        if process.step and process.step_seconds
    ]
    if not window.steps or not counts or len(counts) < len(stepping):
        return None
    steps, quickest = [step for step, _, _ in counts], min(seconds for _, _, seconds in counts)
    if max(steps) - min(steps) > 2 + _REPORT_SECONDS / quickest:
        return None
    # A count that is older than a report is that of a job which stands still.
    return max(
        step + max(1, math.ceil((min(age, seconds + _REPORT_SECONDS) + seconds_to_start) / seconds))
        for step, age, seconds in counts
    )


def _is_ours_to_choose(window: Window) -> bool:
    return not window.steps and not window.duration


def stretch_seconds(window: Window, states: Sequence[State]) -> float:
    """0 if the window is long enough for the job's steps, or is the user's own choice."""
    may_be_too_short = any(
        process.step_seconds * _STEPS_THAT_MUST_FIT > DEFAULT_SECONDS if process.step_seconds else process.expects_steps
        for process in _probed(states)
    )
    return LONGEST_STRETCH_SECONDS if may_be_too_short and _is_ours_to_choose(window) else 0


def is_in_a_long_step(window: Window, states: Sequence[State]) -> bool:
    """Whether a healthy rank might stand still for the whole window."""
    return any(
        (state.trainer_age if process.step is None else process.step_age) + (window.seconds or DEFAULT_SECONDS)
        < hang_timeout_seconds(process.step_seconds, 0, least=0)
        for state in states
        for process in _probed([state])
        if process.expects_steps
    )


def memory_bytes(window: Window, is_automatic: bool) -> int:
    return _MEMORY_BYTES if _is_ours_to_choose(window) or (is_automatic and not window.steps) else 0
