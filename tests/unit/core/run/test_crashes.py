"""A trainer that ends during a run."""

import pytest

from rankscope.cluster.fates import ContainerExit, Fate, with_its_exit
from rankscope.records.protocol import PodReport
from rankscope.records.pulses import Ending
from rankscope.run.decisions import crashes
from rankscope.run.decisions.outcomes import conclude
from rankscope.run.decisions.plan import PlannedPod, RunPlan
from tests.unit.core.run.test_outcomes import reported, working

PLAN = RunPlan("run", {}, 0, [PlannedPod("a", "a", place=0)])
RAISES = {"exception": "ValueError", "message": "no"}


def exits(code, **fields):
    return Fate(exits={"t": ContainerExit(100, code, **fields)})


@pytest.mark.parametrize(
    ("how", "fate", "words"),
    [
        (RAISES, Fate(), "ValueError: no"),
        (RAISES, Fate(deleted_at=101), "ValueError: no"),
        ({}, exits(3), "exited with code 3"),
        ({"was_killed": True}, exits(-9, is_out_of_memory=True), "out of memory"),
    ],
)
def test_a_crash_is_no_success(how, fate, words):
    ended = [Ending(100, "t", 7, 0, **how)]
    for report, phase in (
        (reported(*working(7), ended=ended), "PartiallySucceeded"),
        (PodReport("run", [], ended=ended), "Failed"),
    ):
        result = conclude(PLAN, {"a": report}, crash=crashes.find(PLAN, {"a": report}, {"a": fate}, in_pods=True))
        assert (result.phase, result.reason) == (phase, "TrainerCrashed") and words in str(result.message)


@pytest.mark.parametrize(
    ("how", "fates"),
    [
        ({}, {"a": exits(0)}),
        (RAISES, {"a": Fate(deleted_at=99)}),
        (RAISES, {}),
        (RAISES | {"was_stopped": True}, {"a": exits(1)}),
        (RAISES | {"may_be_a_helper": True}, {"a": Fate()}),
    ],
    ids=["finished", "deleted", "removed", "interrupted", "a helper"],
)
def test_what_is_no_crash(how, fates):
    report = reported(*working(7), ended=[Ending(100, "t", 7, 0, **how)])
    assert crashes.find(PLAN, {"a": report}, fates, in_pods=True) is None


def test_of_several_ranks_only_the_container_s_first_process_has_its_exit_code():
    """As under Lightning, whose rank 0 starts the others."""
    exit = ContainerExit(100, -9)
    assert [with_its_exit(Ending(100, "t", pid), exit, is_alone=False).exit_code for pid in (1, 7)] == [-9, None]
    assert with_its_exit(Ending(100, "t", 7, exit_code=0), exit, is_alone=True).exit_code == 0
