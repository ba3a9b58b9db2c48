"""What looks like trouble and is none, and verdicts that time has overtaken."""

import pytest

from rankscope.cluster.fates import ContainerExit
from rankscope.records.pulses import Ending, Eviction
from rankscope.run.decisions.status import moment
from tests.unit.core.watch.test_watcher import SIZE, START, World, crash_of

VICTIM = {"exception": "RuntimeError", "message": "[gloo/transport/tcp/pair.cc:547] Connection closed by peer"}
LOW_ON_MEMORY = Eviction("Evicted", "The node was low on resource: memory. ")
UNTIDY = [
    {"exception": "RuntimeError", "message": "DataLoader worker (pid 9) is killed by signal: Terminated."},
    {"was_killed": True, "exit_code": -11},
    {"was_killed": True, "exit_code": -6},
    {"exit_code": 1},
    VICTIM,
]


def all_end(world, **by_rank):
    """`rest` is for the ranks that are not named, as `r2` is."""
    at = world.now

    def pulse(member):
        rank = int(member.uid[-1])
        fields = by_rank.get(f"r{rank}", by_rank["rest"])
        return {"ranks": 0, "endings": [Ending(at + 0.1 * (f"r{rank}" not in by_rank), "trainer", 9, rank, **fields)]}

    return pulse


def straggler(rank, share=0.4, **more):
    about = {"rank": rank, "node": f"node-{rank}", "cause": "Host", "share": share}
    return {"type": "Straggler", "message": f"rank {rank} is slow", "evidence": "", "nextStep": "", **about, **more}


@pytest.mark.parametrize("factor", [2, 10, 30, 100, 1000])
def test_a_steady_slowdown_of_any_size_is_a_slowdown(factor):
    world = World().run(60).run(12 * 0.5 * factor + 20, step=0.5 * factor)
    assert world.seen == [("Slowdown", None)] and "pause" not in world.status.incidents[0].verdict


def test_a_process_that_waits_for_its_user_is_paused_and_loses_nothing():
    world = World().run(60).run(30, 0.8, pulse=lambda _: {"loading": 0.5})
    world.answer().run(3600, None, pulse=lambda _: {"trains": False, "is_idle": True, "loading": 0.5})
    assert (world.seen, world.states) == ([("Slowdown", "JobEnded")], {"train": "Paused"})
    assert world.status.jobs[0].loss is None


def test_ranks_that_wait_for_an_idle_one_hang():
    idle = {"trains": False, "is_idle": True}
    assert World().run(60).run(30, None, pulse=lambda pod: idle if pod.uid == "train-1" else {}).seen == [
        ("Hang", None)
    ]


@pytest.mark.parametrize("is_known", [True, False], ids=["suspended", "its pods deleted"])
@pytest.mark.parametrize("how", UNTIDY)
def test_a_stop_is_no_crash_however_untidy(how, is_known):
    world = World().run(60)
    world.is_stopped = is_known
    world.change(is_deleted=True, deleted_at=int(world.now)).run(2)
    ending = all_end(world, r1=how, rest=VICTIM)
    world.change(exits={"trainer": ContainerExit(int(world.now), 1, started=START)})
    assert world.run(90, None, pulse=ending).seen == []


def test_a_job_that_takes_long_to_stop_does_not_hang():
    world = World().run(60)
    assert world.change(is_deleted=True, deleted_at=world.now).run(120, None).seen == []


@pytest.mark.parametrize("how", UNTIDY[:4])
def test_a_crash_just_before_a_stop_is_one(how):
    world = World().run(60)
    ending = all_end(world, r1=how, rest=VICTIM)
    world.run(1, None, pulse=ending).change(is_deleted=True, deleted_at=int(world.now - 1))
    world.is_stopped = True
    [crash] = world.run(20, None, pulse=ending).status.incidents
    assert (crash.type, crash.rank) == ("Crash", 1)


@pytest.mark.parametrize("survivors", UNTIDY[2:])
def test_the_ranks_that_die_of_a_scale_down_have_not_crashed(survivors):
    world = World().run(60)
    world.is_stopped = True
    world.change(3, is_deleted=True, deleted_at=int(world.now)).run(1)
    assert world.run(90, None, pulse=all_end(world, r3=UNTIDY[0], rest=survivors)).seen == []


@pytest.mark.parametrize("survivors", UNTIDY[2:])
def test_nor_have_those_that_die_while_a_queue_deletes_the_pods_one_by_one(survivors):
    world = World().run(60)
    world.change(3, is_deleted=True, deleted_at=int(world.now), is_stopped_by_its_queue=True).run(1)
    assert world.run(90, None, pulse=all_end(world, r3=UNTIDY[0], rest=survivors)).seen == []


@pytest.mark.parametrize("are_deleted_too", [False, True])
def test_the_ranks_that_die_of_an_eviction_have(are_deleted_too):
    world = World().run(60)
    world.change(3, is_deleted=True, deleted_at=int(world.now)).run(0.1, 0.1)
    ending = all_end(world, r3=UNTIDY[0], rest=VICTIM)
    world.run(0.2, 0.2, pulse=ending).change(0, 1, 2, is_deleted=are_deleted_too)
    [crash] = world.run(20, None, pulse=ending).status.incidents
    assert (crash.pod, crash.reason) == ("train-3", "Vanished")


@pytest.mark.parametrize("how", [*UNTIDY[:4], {"exit_code": 0}, None])
def test_a_pod_that_the_kubelet_evicts_is_blamed_in_its_words_and_no_line_is(how):
    world = World().run(60)
    if how:
        ending = all_end(world, r3=how, rest=VICTIM)
        world.run(3, None, pulse=ending)
    else:  # a second of grace is too little for a sidecar's last words
        ending = lambda member: {"ranks": 0}  # noqa: E731
    exit = ContainerExit(int(world.now) + 2, -9, eviction=LOW_ON_MEMORY)
    [crash] = world.change(3, exits={"trainer": exit}).run(30, None, pulse=ending).status.incidents
    assert (crash.pod, crash.reason, crash.where, world.states) == ("train-3", "Vanished", None, {"train": "Crashed"})
    assert "the kubelet ended pod train-3 (node node). Evicted: The node was low on resource: memory" in crash.verdict


@pytest.mark.parametrize("later", [0, 3])
def test_an_eviction_that_is_told_after_the_exit_takes_the_blame_from_the_rank(later):
    world = World().run(60)
    ending = all_end(world, r3=UNTIDY[0], rest=VICTIM)
    at = int(world.run(2, None, pulse=ending).now)
    world.change(3, exits={"trainer": ContainerExit(at, 1)}).run(4, None, pulse=ending)
    world.change(3, exits={"trainer": ContainerExit(at + later, 1, eviction=LOW_ON_MEMORY)})
    [crash] = world.run(30, None, pulse=ending).status.incidents
    assert (crash.pod, crash.reason, crash.count) == ("train-3", "Vanished", None)


@pytest.mark.parametrize("how", [{"exception": "KeyboardInterrupt"}, {"exception": "OSError", "was_stopped": True}])
@pytest.mark.parametrize("others", UNTIDY[2:])
def test_ctrl_c_on_one_rank_is_no_crash(how, others):
    world = World().run(60)
    ending = all_end(world, r0=how, rest=others)
    world.change(exits={"trainer": ContainerExit(int(world.now) + 1, 1, started=START)})
    assert world.run(90, None, pulse=ending).seen == []


@pytest.mark.parametrize("is_away", [False, True])
def test_a_job_that_goes_to_another_watch_has_not_ended(is_away):
    world = World().run(60).run(30, 0.8).answer().run(1, 0.8).change(is_elsewhere=True, running_since=START)
    if is_away:
        world.restart()
    assert (world.run(100, 0.8).seen, world.states) == ([("Slowdown", "JobLeft")], {})


def test_the_watch_that_takes_over_a_slow_job_has_its_slowdown():
    world = World().change(is_elsewhere=True).run(60).run(200, 0.8).change(is_elsewhere=False)
    world.restart(created=world.now)
    assert world.run(10, 0.8).seen == [("Slowdown", None)]


@pytest.mark.parametrize("is_away", [False, True])
def test_a_capture_of_one_pod_opens_nothing(is_away):
    world = World().run(60)
    began = world.now

    def captured(member):
        return {"captures": [(began, min(world.now, began + 60))]} if member.uid == "train-3" else {}

    world.run(60, 0.9, late={3: 0.4}, pulse=captured)
    if is_away:
        world.restart()
    assert world.run(60, pulse=captured).seen == []


def test_a_hang_during_a_capture_is_found():
    world = World().run(60)
    began = world.now
    assert world.run(30, None, pulse=lambda _: {"captures": [(began, world.now)]}).seen == [("Hang", None)]


@pytest.mark.parametrize("ranks", [(3,), range(SIZE)])
def test_a_profiler_that_stays_attached_is_the_new_normal(ranks):
    world = World().run(60)
    since, late = world.now, dict.fromkeys(ranks, 0.1)

    def attached(member):
        return {"attached_at": since} if int(member.uid[-1]) in ranks else {}

    world.run(120, 0.6, late, attached).restart()
    assert world.run(120, 0.6, late, attached).seen == []
    assert world.run(30, 0.9, late, attached).seen == [("Slowdown", None)]


def test_when_another_rank_takes_over_as_the_cause_it_is_the_one_that_is_blamed():
    world = World().run(60).run(20, 0.8, {1: 0.3})
    captured_at = world.now
    world.answer(findings=[straggler(1)], window={"start": moment(captured_at)}).run(90, 0.8, {1: 0.3})
    loss = world.status.jobs[0].loss
    assert (loss.rank, loss.time) == (1, moment(captured_at))

    world.run(60, 0.8, {2: 0.3})
    assert world.seen == [("Slowdown", "Superseded"), ("Slowdown", None)]
    now, loss = world.status.incidents[0], world.status.jobs[0].loss
    assert (now.rank, now.pod, loss.rank, loss.share) == (2, "train-2", 2, pytest.approx(0.375, abs=0.02))
    assert "rank 1" not in loss.message + now.verdict
    assert world.run(60).seen[-1] == ("Slowdown", "Recovered")


def test_a_recovery_is_not_taken_for_another_cause():
    world = World().run(60).run(20, 0.8, {1: 0.3}).answer(findings=[straggler(1)]).run(60, 0.8, {1: 0.3})
    assert world.run(120).seen == [("Slowdown", "Recovered")]


def test_a_log_shipper_s_failure_is_not_the_job_s():
    world = World().run(60)
    assert world.change(exits={"shipper": ContainerExit(world.now, 1, is_main=False)}).run(60).seen == []


def test_a_failed_check_beside_a_job_that_goes_on_is_no_crash():
    world = World().run(60)
    helper = crash_of(world, may_be_a_helper=True)
    assert world.run(90, pulse=lambda member: helper(member) | {"ranks": 1}).seen == []
