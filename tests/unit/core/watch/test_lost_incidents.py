"""Trouble that comes at a bad moment, and jobs that never report."""

import pytest

from rankscope.cluster.fates import ContainerExit
from rankscope.records.frame import Frame
from rankscope.records.pulses import Ending
from tests.unit.core.watch.test_watcher import START, World, crash_of

TRAIN, RESUME = [Frame("train", "/app/train.py", 7)], [Frame("resume", "/app/train.py", 3)]
NO_TRAINER = {"ranks": 0, "trains": False, "has_probe": False, "sign_at": 0, "step_seconds": None}
LOST = {"type": "Ready", "status": "False", "reason": "StorageFailed", "message": "", "observedGeneration": 1}


def attempts(world, *errors, seconds=4):
    """Each starts a moment after the last has failed, and fails before its first step."""
    endings = []
    for pid, error in enumerate(errors, 10):
        born = world.now
        world.run(seconds, None, pulse=lambda _: {"sign_at": born, "step_seconds": None})  # noqa: B023
        endings.append(Ending(world.now, "trainer", pid, 2, born=born, **error))
        world.run(2, None, pulse=lambda pod: {"ranks": 0, "endings": endings[:] if pod.uid == "train-2" else []})
    world.run(70, None, pulse=lambda _: {"ranks": 0, "sign_at": 0})
    return [(one.reason, one.count) for one in reversed(world.status.incidents)]


def raises(exception="ValueError", message="no", stack=TRAIN):
    return {"exception": exception, "message": message, "stack": stack}


@pytest.mark.parametrize("seconds", [1, 4, 30])
@pytest.mark.parametrize(
    "second",
    [raises("TypeError"), raises(message="another"), raises(stack=RESUME), {"exit_code": 3}, {"exit_code": -11}],
)
def test_different_crashes_are_different_incidents_and_the_same_one_counts_up(second, seconds):
    found = attempts(World().run(30), raises(), second, raises(), second, raises(), seconds=seconds)
    assert [count for _, count in found] == [3, 2]


def test_an_error_s_figures_do_not_make_it_another():
    errors = [
        raises(message=f"out of memory. Tried to allocate {size} at 0x7f{size[0]}e") for size in ("2 GiB", "9.5 MiB")
    ]
    assert attempts(World().run(30), *errors) == [("Exception", 2)]


def test_ranks_that_time_out_long_after_a_crash_are_a_part_of_it():
    world = World().run(30)
    world.run(300, None, pulse=crash_of(world))
    late = crash_of(world, rank=1, exception="DistStoreError", message="Timed out waiting", born=START)
    assert [(one.rank, one.count) for one in world.run(20, None, pulse=late).status.incidents] == [(2, None)]


def test_an_exit_code_that_comes_after_the_verdict_is_stored():
    world = World().run(30)
    told, told_again = crash_of(world), crash_of(world, exit_code=1)
    [case] = world.run(10, None, pulse=told).watcher.cases
    case.store_at = []
    world.run(10, None, pulse=told)
    assert not case.store_at
    world.run(10, None, pulse=told_again)
    assert case.store_at and case.ended[0].ending.exit_code == 1


@pytest.mark.parametrize(("code", "words"), [(127, "exited with code 127"), (-9, "was killed by SIGKILL")])
def test_a_container_that_fails_before_any_probe_reports_has_crashed(code, words):
    world = World().run(1, None, pulse=lambda _: NO_TRAINER)
    for _ in range(3):
        world.change(1, exits={"trainer": ContainerExit(int(world.now), code, started=int(world.now))})
        world.run(15, None, pulse=lambda _: NO_TRAINER)
    [crash] = world.status.incidents
    assert (crash.pod, crash.count, world.states) == ("train-1", 3, {"train": "Crashed"}) and words in crash.verdict


def test_the_error_of_a_process_that_never_showed_itself_a_trainer_counts_if_its_container_fails():
    world = World().run(5, None, pulse=lambda _: NO_TRAINER)
    error = crash_of(world, may_be_a_helper=True)
    world.change(2, exits={"trainer": ContainerExit(int(world.now) + 1, 1, started=START)})
    [crash] = world.run(90, None, pulse=lambda member: NO_TRAINER | error(member)).status.incidents
    assert (crash.reason, crash.where.function, crash.count) == ("Exception", "train", None)


@pytest.mark.parametrize("has_words", [True, False])
def test_a_crash_while_no_controller_ran_is_reported_once_however_late(has_words):
    world = World().run(60)
    words = [Ending(world.now + 60, "trainer", 9, 2, born=START, **raises())] * has_words
    world.change(2, last_words=words, exits={"trainer": ContainerExit(world.now + 63, 1, started=START)})
    for _ in range(2):
        world.now += 7200
        world.restart()
        [crash] = world.stay_silent(90).status.incidents
        assert (crash.pod, crash.count, world.states) == ("train-2", None, {"train": "Crashed"})
        assert ("ValueError: no" if has_words else "exited with code 1") in crash.verdict


def test_a_restarted_controller_does_not_take_the_exit_of_a_known_crash_for_another():
    world = World().run(60)
    exits = {"trainer": ContainerExit(world.now + 5, 1, started=START)}
    world.run(6, None, pulse=crash_of(world)).change(2, exits=exits).run(120).restart()
    assert [(one.reason, one.count) for one in world.run(90).status.incidents] == [("Exception", None)]


def test_a_job_that_crashed_and_then_finished_while_no_controller_ran_has_the_incident_but_is_not_crashed():
    world = World().run(60)
    world.change(0, exits={"trainer": ContainerExit(world.now + 10, 1, started=START)})
    world.change(1, exits={"trainer": ContainerExit(world.now + 500, 0, started=world.now + 20)})
    world.now += 600
    world.restart()
    assert (world.stay_silent(30).seen, world.states) == ([("Crash", None)], {})


def test_a_job_that_failed_before_the_watch_existed_has_no_incident():
    assert World().change(exits={"trainer": ContainerExit(START - 5, 1)}).stay_silent(30).seen == []


def test_a_hang_s_evidence_is_gathered_again_once_the_bucket_is_back_and_at_no_cost_to_the_budget():
    world = World(capturesPerDay=1).run(30).run(25, None)
    [case] = world.watcher.cases
    world.answer(verdict=None, conditions=[LOST | {"lastTransitionTime": "2027-01-01T00:00:00Z"}])
    case.is_bucket_away = True
    assert world.run(600, None).status.incidents[0].capture == "Waiting"
    case.is_bucket_away = False
    [hang] = world.run(2, None).status.incidents
    assert (hang.capture, hang.session, len(world.status.captures)) == ("Running", f"{hang.id}-2", 1)


@pytest.mark.parametrize("late", [{2: 0.3}, {2: 0.3, 3: 0.25}])
def test_a_slowdown_inside_the_cooldown_gets_its_rank(late):
    world = World().run(60).episodes(1, pause=60).run(30, 0.8, late)
    slow = world.status.incidents[0]
    assert (slow.capture, slow.rank, slow.pod, slow.announced) == ("Waiting", 2, "train-2", "Narrowed")
    assert "rank 2 (pod train-2, node node) seems to be" in slow.verdict and world.status.jobs[0].loss.rank == 2


def test_a_rank_that_was_always_a_little_late_is_not_blamed_for_it():
    world = World(triggers={"straggler": {"percent": 2, "enabled": False}}, capturesPerDay=0)
    assert world.run(60, late={1: 0.04}).run(60, 0.8, {1: 0.04}).status.incidents[0].rank is None


@pytest.mark.parametrize(
    ("because", "seconds", "words"), [(None, 70, "-I, -E or -S"), ("it is so", 20, "because it is so.")]
)
def test_a_job_whose_probe_never_reports_is_unwatched_until_one_does(because, seconds, words):
    world = World().change(running_since=START, unwatched_because=because)
    assert world.run(10, None, pulse=lambda _: NO_TRAINER).states == {}
    [job] = world.run(seconds, None, pulse=lambda _: NO_TRAINER).status.jobs
    assert (job.state, world.seen) == ("Unwatched", []) and words in job.note
    assert [one.status for one in world.status.conditions if one.type == "Healthy"] == ["True"]
    assert [(job.state, job.note) for job in world.run(5).status.jobs] == [("Starting", None)]


@pytest.mark.parametrize(
    ("fields", "pulse"),
    [
        ({"may_hold_no_rank": True}, {}),
        ({"running_since": None}, {}),
        ({}, {"has_probe": True}),
        ({}, {"has_probe": None}),
    ],
    ids=["a launcher", "not started", "no trainer", "an old sidecar"],
)
def test_what_is_not_unwatched(fields, pulse):
    world = World().change(**{"running_since": START} | fields)
    assert world.run(200, None, pulse=lambda _: NO_TRAINER | pulse).states == {}


def test_a_job_with_no_sign_of_training_is_neither_unwatched_nor_a_crash():
    quiet = NO_TRAINER | {"has_probe": False}
    world = World().change(running_since=START, may_train=False).run(120, None, pulse=lambda _: quiet)
    world.change(1, exits={"trainer": ContainerExit(world.now, 3, started=START)}).run(30, None, pulse=lambda _: quiet)
    assert (world.seen, world.states) == ([], {})
