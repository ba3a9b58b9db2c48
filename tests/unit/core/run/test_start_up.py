"""A run leaves a job's start-up out, or says that it could not."""

import pytest

from rankscope.api.spec import Spec
from rankscope.records.protocol import Process, State
from rankscope.run.decisions.plan import PlannedPod
from rankscope.run.decisions.readiness import Candidate
from rankscope.run.states import actions, events, machine
from rankscope.run.states.model import Planning, Setting


def trainer(age, step=None, seconds=None, step_age=0.0, has_optimizer=False, has_probe=True):
    about = {"expects_steps": has_optimizer or step is not None, "step_age": step_age, "step_seconds": seconds}
    return State([Process("trainer", 1, has_probe=has_probe, step=step, **about)], trainer_age=age)


def decided(*states, waited=0, collectors=None, **window):
    """The message of a run that waits, or the notes of one that begins."""
    spec = Spec.model_validate(
        {"target": {"workload": {"kind": "Job", "name": "a"}, "timeout": "1m"}, "window": window}
        | ({"collectors": collectors} if collectors else {})
    )
    state, _ = machine.start(Setting("ml", "a", "1", 300, 0), spec, 1000, 1000)
    state, _ = machine.advance(state, events.StorageOpened("s3://b/"), 1000)
    pods = [
        Candidate(PlannedPod(f"p{at}", f"p{at}", place=at), one, age_seconds=3600, ephemeral=State())
        for at, one in enumerate(states)
    ]
    state, todo = machine.advance(state, events.PodsFound(pods, len(pods)), 1000 + waited)
    if isinstance(state, Planning):
        return state.plan.notes
    return next(action.message for action in todo if isinstance(action, actions.SetStatus))


@pytest.mark.parametrize("window", [{}, {"duration": "2s"}, {"steps": 5}])
@pytest.mark.parametrize(
    "state",
    [
        trainer(60),
        trainer(200, has_optimizer=True),
        trainer(900, step=1),
        trainer(900, step=12, seconds=0.9),
        trainer(20, step=100, seconds=0.01),
    ],
)
def test_a_run_waits_for_imports_and_first_steps(state, window):
    assert "so that start-up is left out" in str(decided(state, **window))


@pytest.mark.parametrize(
    "states",
    [
        [trainer(20, step=30, seconds=0.222)],
        [trainer(900, step=15, seconds=30)],
        [trainer(20, step=30, seconds=0.222), trainer(20)],
        [trainer(3600)],
        [trainer(90, has_probe=False)],
    ],
)
def test_a_job_that_is_under_way_is_captured_at_once_and_with_no_note(states):
    assert decided(*states) == []


@pytest.mark.parametrize(
    ("state", "asked", "note"),
    [
        (trainer(70), {"waited": 60}, "had made no step"),
        (trainer(400, has_optimizer=True), {}, "had made no step"),
        (trainer(99, step=2, seconds=1, step_age=70), {}, "had made only 2 steps"),
        (trainer(5, step=2, seconds=1), {"delay": "0s"}, "had made only 2 steps"),
        (trainer(12, has_probe=False), {}, "no probe to tell"),
    ],
)
def test_the_wait_has_an_end_and_then_the_answer_has_a_note(state, asked, note):
    [said] = decided(state, **asked)
    assert note in said


def test_py_spy_does_not_wait_for_a_first_step_that_may_never_come():
    [note] = decided(trainer(20, has_optimizer=True), collectors={"pyspy": {}})
    assert "had made no step" in note
