"""Whether a job is past its start-up, by its probes' step counts. No I/O.

A process's age does not tell: a job may import, load and compile for minutes, and its first steps are often slow.
Each wait has a bound, since a job may never step, or may hang while it starts.
"""

from collections.abc import Sequence

from rankscope.messages import about_runs
from rankscope.messages.text import Text, join
from rankscope.messages.wording import count
from rankscope.records.protocol import Process, State

_FIRST_STEPS = 30
_USUAL_DELAY_SECONDS = 10.0
# These hold at the usual spec.window.delay and above. A shorter delay shortens them in proportion.
_MIN_TRAINING_SECONDS = 5.0
_FIRST_STEPS_SECONDS = 60.0
_SET_UP_SECONDS = 120.0  # until there is an optimizer
_FIRST_STEP_SECONDS = 300.0

_AGAIN = "Capture again once the job has trained for a while."


def _probed(states: Sequence[State]) -> list[Process]:
    return [process for state in states for process in state.processes if process.has_probe]


def _progress(states: Sequence[State]) -> tuple[int, float] | None:
    """The steps of the job, and about how long ago the first one ended. A side task's few steps do not count."""
    made = [
        (process.step, (process.step - 1) * (process.step_seconds or 0) + process.step_age)
        for process in _probed(states)
        if process.step
    ]
    return max(made, default=None)


def _age(states: Sequence[State]) -> float:
    return min((state.trainer_age for state in states if state.processes), default=float("inf"))


def reason_to_wait(states: Sequence[State], delay: float, needs_steps: bool) -> Text | None:
    """Without `needs_steps`, a job that has made none is captured at once: py-spy may be asked why it is stuck."""
    scale = min(delay / _USUAL_DELAY_SECONDS, 1)
    if progress := _progress(states):
        steps, seconds = progress
        is_starting = seconds < scale * (_FIRST_STEPS_SECONDS if steps < _FIRST_STEPS else _MIN_TRAINING_SECONDS)
        return join(about_runs.WAITING_FOR_START_UP(), about_runs.SKIP_THE_WAIT()) if is_starting else None
    probed = _probed(states)
    timeout = _FIRST_STEP_SECONDS if any(process.expects_steps for process in probed) else _SET_UP_SECONDS
    if needs_steps and probed and _age(states) < scale * timeout:
        return join(about_runs.WAITING_FOR_FIRST_STEP(), about_runs.SKIP_THE_WAIT())
    return None


def caveat(states: Sequence[State]) -> str | None:
    """For the answer of a run that begins now."""
    if progress := _progress(states):
        steps, seconds = progress
        if steps >= _FIRST_STEPS or (seconds >= _FIRST_STEPS_SECONDS and steps > _FIRST_STEPS / 3):
            return None
        return f"The job had made only {count(steps, 'step')} when it was asked, so this may be its start-up. {_AGAIN}"
    if probed := _probed(states):
        if any(process.expects_steps for process in probed) or _age(states) < _FIRST_STEP_SECONDS:
            return f"The job had made no step when it was asked, so this may be its start-up. {_AGAIN}"
    elif (age := _age(states)) < _FIRST_STEPS_SECONDS:
        return f"The trainers were {age:.0f} s old, and have no probe to tell whether start-up was over. {_AGAIN}"
    return None
