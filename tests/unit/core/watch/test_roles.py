"""Roles, from the probes' samples to the status."""

import json
import random

import pytest

from rankscope.messages.phrases import percent
from rankscope.records.phases import Sampled
from rankscope.records.roles import Axis
from rankscope.records.step_marks import StepMarks
from rankscope.watch.waits import Waits
from tests.unit.core.watch.troupes import (
    BACKWARD,
    BROADCASTS,
    FILLS_A_QUEUE,
    GATHERS,
    GATHERS_IN_A_LAYER,
    GENERATES,
    HAS_NO_TASK,
    LEARNS,
    PUSHES,
    RECEIVES_FROM_EACH,
    SCORES,
    STUCK_IN_GENERATION,
    TAKES_FROM_A_QUEUE,
    TOKENISES,
    Job,
)


@pytest.fixture(params=["one pod", "a pod for each role", "a world for each role"])
def rl(request, monkeypatch):
    """The rollout workers' pod comes first by name, and their collectives recur as steps do."""
    pods = ("a", "a") if request.param == "one pod" else ("b", "a")
    job, is_apart = Job(monkeypatch, **dict.fromkeys(pods, "")), request.param == "a world for each role"
    size, first = (2, 0) if is_apart else (4, 2)
    job.trainers = [job.starts(pods[0], rank, size, trains=True) for rank in range(2)]
    job.rollouts = [job.starts(pods[1], first + rank, size, source="collectives") for rank in range(2)]
    return job


def iterate(job, times, generation=3.0, updates=4, wait=GATHERS):
    for _ in range(times):
        job.passes(generation, (job.trainers, wait), (job.rollouts, GENERATES))
        job.passes(0, (job.rollouts, GATHERS))
        job.steps(job.rollouts, seconds=0)
        job.steps(job.trainers, updates, 1.5 / updates)
        job.passes(0.5, (job.trainers, BROADCASTS))


@pytest.mark.parametrize("updates", [1, 4])
def test_the_iteration_is_split_and_only_the_trainers_make_steps(rl, updates):
    iterate(rl, 40, updates=updates)
    listed = rl.listed
    trainers, rollouts = listed.roles
    assert [(role.name, role.ranks) for role in listed.roles] == [("trainer", 2), ("rollout", 2)]
    assert (trainers.idle_share, rollouts.idle_share) == pytest.approx((0.6, 0.4), abs=0.07)
    assert rollouts.where.function == "answer" and listed.ranks == 4
    split = listed.iteration
    assert (split.generation, split.training, split.weight_sync) == pytest.approx((0.6, 0.3, 0.1), abs=0.07)
    assert split.seconds == pytest.approx(5, rel=0.1) and listed.step_micros <= 5.1e6
    assert listed.time["Waiting"] >= 100 and "Evaluating" not in listed.time and rl.types == []


@pytest.mark.parametrize("wait", [GATHERS, RECEIVES_FROM_EACH])
def test_trainers_that_wait_for_busy_workers_do_not_hang(rl, wait):
    iterate(rl, 12, wait=wait)
    iterate(rl, 1, generation=400, wait=wait)
    iterate(rl, 2, wait=wait)
    assert "Hang" not in rl.types


def test_the_step_after_a_long_wait_is_no_hang(rl):
    iterate(rl, 12)
    rl.passes(300, (rl.trainers, GATHERS), (rl.rollouts, GENERATES))
    for process in rl.trainers:
        process.act = BACKWARD  # with no sign of progress yet
    rl.passes(10, (rl.rollouts, GATHERS))
    assert "Hang" not in rl.types


def test_nor_is_it_after_a_wait_for_a_server_outside_the_job(monkeypatch):
    job = Job(monkeypatch, a="")
    trainers = [job.starts("a", 0, 1, trains=True)]
    for _ in range(3):
        job.passes(12, (trainers, GATHERS))
        job.steps(trainers, 16)
    job.passes(45, (trainers, GATHERS))
    trainers[0].act = BACKWARD
    job.passes(2.5)
    assert "Hang" not in job.types


@pytest.mark.parametrize("acts", [(BACKWARD, PUSHES), (PUSHES, PUSHES)])
def test_a_stuck_trainer_hangs_though_generation_goes_on(rl, acts):
    rl.passes(0, (rl.rollouts, GENERATES))
    rl.steps(rl.trainers, 200)
    rl.passes(25, (rl.trainers[:1], acts[0]), (rl.trainers[1:], acts[1]))
    assert rl.types == ["Hang"]


def test_a_stuck_worker_is_a_hang_though_its_peer_goes_on(rl):
    iterate(rl, 12)
    rl.passes(2, (rl.trainers, GATHERS), (rl.rollouts, GENERATES))
    rl.passes(40, (rl.rollouts[1:], STUCK_IN_GENERATION))
    assert rl.types == ["Hang"]


def test_a_worker_s_crash_has_its_role_and_throws_no_step_away(rl):
    rl.passes(0, (rl.rollouts, GENERATES))
    rl.steps(rl.trainers, 200)
    rl.ends(rl.rollouts[1], exception="ValueError")
    rl.steps(rl.trainers, 400)
    assert [(incident.type, incident.role) for incident in rl.incidents.values()] == [("Crash", "rollout")]
    assert rl.listed.time["Training"] >= 115 and "Redone" not in rl.listed.time


def test_trainers_that_wait_for_a_worker_s_restart_redo_nothing(rl):
    iterate(rl, 15)
    lost = rl.rollouts.pop()
    rl.passes(1, (rl.trainers, GATHERS), (rl.rollouts, GENERATES))
    rl.ends(lost, exception="ValueError")
    rl.passes(40)
    rl.rollouts.append(rl.starts(lost.pod, *lost.facts["group_rank"], source="collectives"))
    iterate(rl, 40)
    assert not {"Redone", "Restarting"} & rl.listed.time.keys() and rl.listed.state == "Healthy"


def test_a_worker_s_end_does_not_save_the_trainers_steps(rl):
    rl.passes(0, (rl.rollouts, GENERATES))
    rl.steps(rl.trainers, 200)
    for process in rl.rollouts:
        rl.ends(process)
    rl.steps(rl.trainers, 100)
    [job] = rl.watcher.jobs.values()
    assert not {"Finished", "Saved", "Failed"} & {span.part for span in job.spans(0)} and rl.types == []


def test_actors_and_replicated_jobs_give_their_names(monkeypatch):
    job = Job(monkeypatch, a="workers", b="judge")
    learner = job.starts("a", None, None, trains=True, actor="Learner")
    sampler, judge = job.starts("a", None, None, actor="Sampler"), job.starts("b", 0, 1)
    for _ in range(10):
        job.passes(3, ([learner], HAS_NO_TASK), ([sampler], GENERATES), ([judge], SCORES))
        job.passes(0, ([sampler], HAS_NO_TASK))
        job.steps([learner], 5)
    told = [(role.name, role.kind) for role in job.listed.roles]
    assert told == [("Learner", "trainer"), ("Sampler", "rollout"), ("judge", "reward")]


@pytest.mark.parametrize(("second", "names"), [((1, 2), None), ((0, 2), ["trainer", "critic"])])
def test_replicated_jobs_are_two_roles_only_if_they_are_two_worlds(monkeypatch, second, names):
    job = Job(monkeypatch, a="actor", b="critic")
    job.steps([job.starts("a", 0, 2, trains=True), job.starts("b", *second, trains=True)], 150)
    assert (job.listed.roles and [role.name for role in job.listed.roles]) == names


def test_two_launchers_in_one_pod_are_two_roles(monkeypatch):
    job = Job(monkeypatch, a="")
    worlds = [
        [job.starts("a", rank, 2, trains=True, job_variables={"MASTER_PORT": port}) for rank in range(2)]
        for port in ("1", "2")
    ]
    job.steps(worlds[0], 5)
    job.steps([*worlds[0], *worlds[1]], 100)
    assert [(role.name, role.ranks) for role in job.listed.roles] == [("trainer", 2), ("trainer-2", 2)]


def test_a_process_that_generates_for_itself_is_split_too(monkeypatch):
    job = Job(monkeypatch, a="")
    trainers = [job.starts("a", 0, 1, trains=True)]
    for _ in range(30):
        job.passes(3, (trainers, GENERATES))
        job.steps(trainers, 5)
    listed = job.listed
    assert (listed.iteration.generation, listed.iteration.seconds) == pytest.approx((0.75, 4), rel=0.1)
    assert listed.roles[0].idle_share == 0 and "Evaluating" not in listed.time and job.types == []


@pytest.mark.parametrize("pods", ["aa", "ab"])
@pytest.mark.parametrize("wait", [GATHERS, BACKWARD])
def test_a_rank_that_evaluates_before_it_has_an_optimizer_gives_no_hang_and_no_role(monkeypatch, pods, wait):
    job = Job(monkeypatch, **dict.fromkeys(pods, ""))
    first, other = (job.starts(pod, rank, 2, trains=rank > 0) for rank, pod in enumerate(pods))
    job.passes(200, ([first], GENERATES), ([other], wait))
    first.facts["has_optimizer"], first.due = True, job.now + 3  # its first steps are heard of late
    job.steps([first, other], 100)
    [watched] = job.watcher.jobs.values()
    assert job.types == [] and job.listed.roles is None and not watched.has_other_roles


def test_a_trainer_that_is_stuck_before_its_first_step_hangs_though_generation_goes_on(monkeypatch):
    job = Job(monkeypatch, a="")
    stuck, waiting, rollout = (job.starts("a", rank, 3, trains=rank < 2) for rank in range(3))
    job.passes(200, ([stuck], PUSHES), ([waiting], BACKWARD), ([rollout], GENERATES))
    assert job.types == ["Hang"]


@pytest.mark.parametrize("seconds_of_evaluation", [0, 20])
def test_a_rank_that_never_reaches_its_first_step_is_a_hang_and_no_role(monkeypatch, seconds_of_evaluation):
    job = Job(monkeypatch, a="")
    stuck, waiting = (job.starts("a", rank, 2, trains=rank > 0) for rank in range(2))
    job.passes(seconds_of_evaluation, ([stuck], GENERATES), ([waiting], BACKWARD))
    job.passes(140, ([stuck], PUSHES))
    assert job.types == ["Hang"] and job.listed.roles is None


def test_a_job_that_only_infers_has_no_roles(monkeypatch):
    job = Job(monkeypatch, a="")
    ranks = [job.starts("a", rank, 2) for rank in range(2)]
    job.passes(60, (ranks[:1], GENERATES), (ranks[1:], SCORES))
    assert job.listed.roles is None and job.listed.ranks == 2


def test_a_pipeline_s_stages_are_listed_within_the_status_s_budget(monkeypatch):
    job = Job(monkeypatch, a="")
    axes = [(Axis("pp", rank // 2, 4), Axis("dp", rank % 2, 2)) for rank in range(8)]
    job.steps([job.starts("a", rank, 8, trains=True, axes=axes[rank]) for rank in range(8)], 100)
    assert [(role.name, role.ranks) for role in job.listed.roles] == [(f"stage {at}", 2) for at in range(4)]
    assert job.listed.iteration is None and len(json.dumps(job.listed.as_json())) < 2000
    assert next(iter(job.watcher.jobs.values())).roles.name_of(5, None) == "stage 2"


@pytest.mark.parametrize(("waited", "late"), [((3, 3, 3, 0), [3]), ((2, 1, 2, 1), []), ((None,) * 4, [])])
def test_the_rank_that_never_waits_is_late(waited, late):
    waits = Waits()
    for second in range(4, 60, 4):
        waits.add([Sampled(rank, 4, [], count) for rank, count in enumerate(waited)], second)
    assert [rank for rank, _, _ in waits.late(0.4, 0.1, 60)] == late


@pytest.mark.parametrize("does", [PUSHES, GENERATES])
def test_a_rank_that_has_held_up_one_step_for_long_is_no_straggler(monkeypatch, does):
    job = Job(monkeypatch, a="")
    ranks = [job.starts("a", rank, 3, trains=True) for rank in range(3)]
    job.steps(ranks, 120)
    job.passes(55, (ranks[:1], does), (ranks[1:], BACKWARD))
    job.steps(ranks, 120)
    assert "Straggler" not in job.types and next(iter(job.watcher.jobs.values())).lateness.waits.are_compared


def steps_of(job, ranks, count, *parts):
    """Each part has its seconds, and what the ranks do in them."""
    for _ in range(count):
        for seconds, *acts in parts:
            job.passes(seconds, *acts)
        job.steps(ranks, seconds=0)


def test_a_rank_that_only_its_waits_give_away_has_its_loss_with_no_capture(monkeypatch):
    job = Job(monkeypatch, a="")
    ranks = [job.starts("a", rank, 4, trains=True) for rank in range(4)]
    steps_of(job, ranks, 200, (0.2, (ranks, LEARNS)), (0.4, (ranks[:3], GATHERS_IN_A_LAYER)))
    loss = job.listed.loss
    assert (job.types, loss.rank, loss.basis) == (["Straggler"], 3, "Arrivals")
    assert loss.share == pytest.approx(2 / 3, abs=0.1)


@pytest.mark.parametrize(("other_seconds", "share"), [(0.15, 4 / 7), (0, 0.99)])
def test_the_share_by_samples_is_that_of_the_line_which_the_message_names(monkeypatch, other_seconds, share):
    job = Job(monkeypatch, a="")
    ranks = [job.starts("a", rank, 2, trains=True) for rank in range(2)]
    steps_of(
        job, ranks, 200, (other_seconds, (ranks, LEARNS)), (other_seconds, (ranks, TOKENISES)), (0.4, (ranks, PUSHES))
    )
    loss = job.listed.loss
    assert (loss.where.function, loss.share) == ("push", pytest.approx(share, abs=0.1))
    assert f" {percent(loss.share)} of each step in push " in loss.message


def fed(waits, forward, backward=0.1, is_timed=True):
    """The marks of a trainer that begins each step in `recv`."""

    def marks(seconds):
        waited = waits()
        in_sends = (0, waited, 0, 0, waited) if is_timed else ()
        return StepMarks(seconds, None, waited + forward, 0, 0.01, None, waited + forward + backward, in_sends=in_sends)

    return marks


def for_answers(least=0):
    """Two of these give the same waits, which vary far more than any trainer is late."""
    lengths = random.Random(0)
    return lambda: least + lengths.uniform(0, 2)


@pytest.mark.parametrize(
    ("marks", "sends_to", "late"),
    [
        (lambda: (fed(for_answers(), 0.05), fed(for_answers(), 0.25)), [(2,), ()], [1]),
        (lambda: (fed(for_answers(), 0.05, 0.1, False), fed(for_answers(), 0.1, 0.3, False)), [(), ()], [1]),
        (lambda: (fed(lambda: 0.1, 0.05), fed(lambda: 0.4, 0.05)), [(2,), ()], []),
        (lambda: (fed(lambda: 0.1, 0.05, is_timed=False), fed(lambda: 0.4, 0.05, is_timed=False)), [(), ()], []),
        (lambda: (fed(lambda: 0.1, 0.35), fed(lambda: 0.4, 0.05)), [(), ()], []),
        (lambda: (fed(lambda: 0, 0.05), fed(lambda: 0, 0.25)), [(1, 2), (0,)], []),
    ],
    ids=["slow", "slow after irecv", "fed late", "fed late by irecv", "waits for its peer in a layer", "stages"],
)
def test_a_trainer_that_is_fed_by_recv_is_late_only_by_its_own_work(monkeypatch, marks, sends_to, late):
    job = Job(monkeypatch, a="", b="", c="")
    trainers = [job.starts("ab"[rank], rank, 3, True, has_sends=True, sends_to=sends_to[rank]) for rank in range(2)]
    trainers[0].marks, trainers[1].marks = marks()
    job.passes(0, ([job.starts("c", 2, 3)], GENERATES))
    job.steps(trainers, 120, seconds=0.8)
    assert [incident.seemed_late for incident in job.incidents.values()] == late


@pytest.mark.parametrize(
    ("learner_waits", "actor_waits", "roles"),
    [(True, False, ["trainer", "rollout"]), (False, True, ["trainer", "rollout"]), (False, False, None)],
    ids=["slow actors", "a full queue", "an evaluation"],
)
def test_a_trainer_s_child_has_a_role_only_if_it_feeds_it(monkeypatch, learner_waits, actor_waits, roles):
    job = Job(monkeypatch, a="")
    learner = job.starts("a", None, None, trains=True)
    child = job.starts("a", None, None, ancestors=(learner.facts["pid"],))
    job.steps([learner], 10)
    for _ in range(20):
        job.passes(2, ([learner], TAKES_FROM_A_QUEUE if learner_waits else LEARNS), ([child], GENERATES))
        job.passes(0, ([child], FILLS_A_QUEUE if actor_waits else GENERATES))
        job.steps([learner], 12)
    assert (job.listed.roles and [role.name for role in job.listed.roles]) == roles
