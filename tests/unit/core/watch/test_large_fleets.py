"""Jobs of many ranks, and watches of many jobs. Time is simulated."""

import json
import random
import signal
from contextlib import closing

import pytest
from msgspec.structs import replace

from rankscope.api.watch import JobName, JobState, JobStatus, WatchStatus
from rankscope.records.frame import Frame
from rankscope.records.protocol import Pulse
from rankscope.records.pulses import Arrival, Ending, Lead, Steps
from rankscope.watch import cases, files, status
from rankscope.watch.coarse_steps import coarse
from rankscope.watch.episode import Episode
from rankscope.watch.lateness import Lateness
from rankscope.watch.members import Member, PodView
from rankscope.watch.pace import Pace
from rankscope.watch.returning import Returning
from rankscope.watch.step_changes import StepChanges
from tests.fakes.crowd import Crowd, Job

START = 1.8e9
JOB = JobName(kind="Job", name="large")
WAITS = [Frame("train", "/app/train.py", 9), Frame("all_reduce", "/lib/site-packages/torch/distributed/c10d.py", 20)]
READS = [Frame("train", "/app/train.py", 7), Frame("read_shard", "/app/data.py", 54)]
OF_A_PEER = {"exception": "DistBackendError", "message": "NCCL error: remote process exited", "exit_code": 1}


def test_a_slow_rank_is_named_within_30_s_though_pods_pulse_only_every_10():
    job = Job("large", 1100)
    with closing(Crowd([job], START)) as crowd:
        crowd.run(60, every=3)
        job.late, onset = {4321: 0.15}, crowd.now
        crowd.run(60, until=lambda: any(incident.rank for incident in crowd.status.incidents or ()))
        [incident] = crowd.status.incidents
        assert (incident.type, incident.rank, incident.pod) == ("Slowdown", 4321, "large-540")
        assert crowd.now - onset <= 30


def quick_pods(crowd):
    return [
        uid
        for job in crowd.watcher.jobs.values()
        for uid, pod in job.pods.items()
        if pod.seconds == 2 and pod is not job.lead
    ]


def test_among_many_jobs_one_that_seems_slow_pulses_often_until_its_rank_is_named():
    jobs = [Job(f"job-{at}", 8, first_node=8 * at) for at in range(130)]
    with closing(Crowd(jobs, START)) as crowd:
        assert not quick_pods(crowd.run(60, every=3))
        jobs[7].late, onset = {13: 0.15}, crowd.now
        crowd.run(15, until=lambda: quick_pods(crowd))
        assert {uid.rpartition("-")[0] for uid in quick_pods(crowd)} == {"job-7"} and len(quick_pods(crowd)) == 7
        crowd.run(30, until=lambda: any(incident.rank for incident in crowd.status.incidents or ()))
        [incident] = crowd.status.incidents
        assert (incident.type, incident.rank) == ("Slowdown", 13) and crowd.now - onset <= 20
        assert not quick_pods(crowd.run(40, every=3))

        for job in jobs:  # as when their storage is slow
            job.late = {5: 0.3}
        assert 200 < max(len(quick_pods(crowd.run(3, every=3))) for _ in range(6)) <= 256
        healthy = next(one for one in crowd.run(30, every=3).status.conditions if one.type == "Healthy")
        assert healthy.message.endswith(" and 126 more") and crowd.status.summary == healthy.message


@pytest.mark.parametrize("fault", ["Slowdown", "Hang"])
def test_in_a_very_large_fleet_a_quiet_job_pulses_seldom_and_its_trouble_is_still_seen_within_30_s(fault):
    with closing(Crowd([job := Job("small", 8)], START, all_pods=16384)) as crowd:
        [watched] = crowd.run(90, every=2).watcher.jobs.values()
        assert sorted(pod.seconds for pod in watched.pods.values()) == [10] + [20] * 7
        job.late, job.is_stuck, onset = {13: 0.15}, fault == "Hang", crowd.now
        while not any(case.incident.rank or case.incident.type == "Hang" for case in crowd.watcher.cases):
            assert crowd.run(2, every=2).now - onset <= 30 and len(watched.training(crowd.now)) == 8
        assert [(case.incident.type, case.incident.rank) for case in crowd.watcher.cases] == [
            (fault, None if job.is_stuck else 13)
        ]


@pytest.mark.parametrize("seconds", range(60, 80, 4))
def test_a_quiet_job_s_dead_node_delays_its_hang_little(seconds):
    with closing(Crowd([job := Job("small", 4)], START, all_pods=16384)) as crowd:
        onset = crowd.run(seconds, every=2).now
        crowd.silent, job.is_stuck = {"small-2"}, True
        assert crowd.run(60, every=2, until=lambda: crowd.watcher.cases).now - onset <= 28


def test_a_suspected_job_is_looked_at_between_the_looks_and_is_none_once_it_has_stopped():
    with closing(Crowd([job := Job("small", 4)], START, all_pods=16384)) as crowd:
        watcher = crowd.run(60, every=2).watcher
        [watched] = watcher.jobs.values()
        assert watcher.look_at_the_suspected(crowd.now) == []
        slower = [Steps(watched.timeline.end + 2.6 * runs, 2.6, 4) for runs in (1, 2)]
        watcher.heard("small-0", replace(watched.lead.pulse, steps=slower), crowd.now)
        assert [order.seconds for _, order in watcher.look_at_the_suspected(crowd.now)] == [2] * 4
        job.is_stuck = True
        assert watched.suspected_pods(crowd.now) and not watched.suspected_pods(crowd.run(40, every=2).now)


def test_all_watches_share_the_pods_that_may_pulse_often():
    pace, jobs = Pace(), [Lateness() for _ in range(5)]  # anything that can be referred to weakly
    assert [pace.may_hurry(job, 64) for job in jobs * 2] == [True, True, True, True, False] * 2
    assert not pace.may_hurry(jobs[0], 0) and pace.may_hurry(jobs[4], 64)


def test_steps_that_are_told_twice_count_once_where_they_are_joined():
    with closing(Crowd([Job("small", 1)], START)) as crowd:
        [job] = crowd.run(20).watcher.jobs.values()
        crowd.watcher.pace.looked("others", 0, 2000)
        began = job.timeline.end
        steps = [Steps(began + at / 2, 0.5) for at in range(1, 61)]
        for told in steps[:21], steps:
            crowd.watcher.heard("small-0", replace(job.lead.pulse, steps=told), began + 30)
        runs = [run for run in job.timeline.between(began, began + 99) if run.end > began]
        assert (sum(run.count for run in runs), max(run.count for run in runs)) == (60, 4)


def test_the_steps_are_asked_for_only_once_the_rush_of_sidecars_is_over():
    returning = Returning(START)
    returning.listed([Member(str(at), JOB, running_since=1) for at in range(1000)], START)
    for at in range(700):
        returning.heard(str(at), START + at / 100)
    assert returning.is_in_a_rush(START + 8) and not returning.is_in_a_rush(START + 20)  # the rest may never come
    for at in range(700, 800):
        returning.heard(str(at), START + 8)
    assert not returning.is_in_a_rush(START + 8)


def test_a_round_that_lacks_a_late_rank_neither_confirms_nor_clears_it():
    lateness, named = Lateness(), []
    for turn in range(6):
        ranks = range(turn % 2, 4000, 2)
        lateness.add((Arrival(rank, 20, [Lead(0.2 + 0.1 * (rank == 8), 1e-5)]) for rank in ranks), 5 * turn + 1)
        named.append([late.rank for late in lateness.judge(4000, 0.5, 0.1, None, 5 * turn + 6)])
    assert named == [[], [], [], [], [8], [8]]


def crash_of(odd_ones, ranks=4000, seed=0):
    """All others die of a peer. The pods tell of it in any order, but those of the odd ranks last."""
    chance, episode = random.Random(seed), Episode(100, 100)
    pods = [PodView(Member(f"uid-{at}", JOB, f"pod-{at}", f"node-{at}")) for at in range(ranks // 8)]
    for rank in sorted(chance.sample(range(ranks), ranks), key=odd_ones.__contains__) * 2:
        fields = odd_ones.get(rank) or {"at": 101 + rank * 7919 % 1000 / 1000, "stack": WAITS, **OF_A_PEER}
        ending = Ending(**{"container": "trainer", "pid": 2 + rank % 8, "rank": rank, "born": 1, **fields})
        assert episode.takes(pods[rank // 8], ending)
        episode.add(pods[rank // 8], ending, 102)
    return episode.judge(pods, 110)


@pytest.mark.parametrize(
    "how",
    [
        {"was_killed": True},
        {"was_killed": True, "exit_code": -signal.SIGKILL},
        {"exception": "ValueError", "message": "no labels", "stack": READS},
    ],
)
def test_the_rank_at_fault_is_found_though_thousands_were_heard_of_before_it(how):
    crash = crash_of({3001: {"at": 100, **how}})
    assert (crash.finding.rank, crash.finding.pod) == (3001, "pod-375")
    assert "and 3,995 more. 3,999 ranks have the same stack (DistBackendError in train" in crash.finding.evidence
    assert len(crash.ended) < 600


@pytest.mark.parametrize("seed", range(3))
def test_of_thousands_that_raise_the_same_error_the_first_is_named(seed):
    error = {"exception": "ValueError", "message": "no labels", "stack": READS}
    crash = crash_of({rank: {"at": 100 + abs(rank - 777) / 4000, **error} for rank in range(4000)}, seed=seed)
    assert crash.finding.rank == 777 and "and 3,995 more" in crash.finding.evidence


def test_the_few_that_ended_elsewhere_are_named_and_stored_with_their_stack():
    crash = crash_of({rank: {"at": 103, "stack": READS, **OF_A_PEER} for rank in (17, 2900)})
    assert "Those that differ: ranks 17, 2900 (DistBackendError in read_shard" in crash.finding.evidence
    stored = files.files_of(cases.of_a_crash("uid", JOB, crash), "large", None, None, 120)
    ended, page = json.loads(stored["incident.json"][0])["ended"], stored["report.html"][0].decode()
    assert len(ended) < 300 and sum(1 + rank["more"] for rank in ended) == 4000
    assert page.index("Ranks 17, 2900") < page.rindex("and 3,994 more") and "data.py:54" in page


def test_a_slow_return_of_the_sidecars_loses_no_second_and_no_incident():
    jobs = [Job(f"job-{at}", 2, first_node=2 * at) for at in range(12)]
    with closing(Crowd(jobs, START)) as crowd:
        crowd.run(120, every=2).fail_over(back_within=100)
        onset, jobs[-1].late = crowd.now, {3: 0.2}
        crowd.run(40, every=2)
        jobs[-1].late = {}
        assert not any(job.state == "Unwatched" for job in crowd.run(45, every=2).status.jobs)
        status = crowd.run(90, every=2).watch["status"]
        [incident] = crowd.status.incidents
    assert (incident.type, incident.workload.name, incident.resolution) == ("Slowdown", "job-11", "Recovered")
    assert incident.start.timestamp() == pytest.approx(onset, abs=5)
    assert len(status["jobs"]) == 12 and min(job["time"]["Training"] for job in status["jobs"]) >= 275


def test_failovers_that_follow_one_another_between_two_rare_stores_lose_no_second():
    of_another = WatchStatus(jobs=[JobStatus(workload=JOB, state=JobState.HEALTHY)])
    with closing(Crowd([job := Job("rare", 1)], START)) as crowd:
        crowd.run(120, every=4)
        for _ in range(4):
            job.steps, crowd.status = job.steps[-150:], of_another  # it remembers 10 minutes, and is not listed
            crowd.fail_over().watcher.pace.looked("others", 0, 3000)
            crowd.run(400, every=4)
        [listed] = crowd.watch["status"]["jobs"]
        assert listed["time"]["Training"] == pytest.approx(crowd.now - START - 10, abs=12), listed["time"]


def test_until_all_are_back_the_status_keeps_their_jobs_but_tells_of_new_trouble():
    jobs = [Job(name, 1, first_node=at) for at, name in enumerate(["back", "stuck", "away"])]
    with closing(Crowd(jobs, START)) as crowd:
        written = crowd.run(60, every=2).status
        crowd.fail_over().silent, jobs[1].is_stuck = {"away-0"}, True
        watcher, now = crowd.run(30, every=2).watcher, crowd.now
        told = status.while_settling(status.status_of(watcher, written, 1, now), written, watcher, now)
        stuck, away, back = status.stamped(told, watcher, now, written.jobs).jobs
        assert [one.state for one in (stuck, away, back)] == ["Hung", "Healthy", "Healthy"] and away == written.jobs[0]
        assert sum(back.time.values()) == 90 and told.summary.startswith("stuck Hung, away Healthy")
        assert [(one.status, one.message) for one in told.conditions if one.type == "Healthy"] == [
            ("False", "stuck Hung")
        ]


def test_a_pod_that_never_returns_is_not_waited_for_long():
    returning = Returning(0)
    returning.listed([Member(uid, JOB, running_since=-5) for uid in "abc"], 2)
    returning.heard("a", 30)
    returning.heard("a", 50)
    assert returning.since == 30
    returning.heard("b", 4000)
    assert returning.since == 240


def test_many_jobs_are_stored_at_a_bounded_rate_and_none_is_left_out():
    with closing(Crowd([Job(f"job-{at}", 1, first_node=at) for at in range(250)], START)) as crowd:
        assert crowd.run(20, every=4).jobs_stored <= 100 + 20 * 10
        crowd.run(20, every=4)
        assert sum(key.endswith("/job.json") for key in crowd.bucket) == 250


def test_all_watches_look_less_often_once_their_looks_add_up():
    pace = Pace()
    for watch in range(100):
        pace.looked(watch, 0.005, 20)
    assert (pace.pause_seconds, pace.round_seconds) == pytest.approx((2, 400))
    for watch in range(99):
        pace.forget(watch)
    assert (pace.pause_seconds, pace.round_seconds) == (0.5, 4)


def steps_of(lengths):
    end = START
    return [Steps(end := end + seconds, seconds) for seconds in lengths]


def test_like_steps_are_joined_and_a_pause_stays_by_itself():
    runs = list(coarse(steps_of([0.5] * 10 + [3] + [0.5] * 3), 4))
    assert [(run.count, run.seconds) for run in runs] == [(8, 4), (2, 1), (1, 3), (3, 1.5)]
    first, captured = Steps(START, 0.5, is_first=True), Steps(START + 1, 0.5, is_captured=True)
    apart = [first, Steps(START + 0.5, 0.5), captured, Steps(START + 9, 0.5, is_captured=True)]
    assert list(coarse(apart, 4)) == apart


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.15])
def test_joined_steps_show_a_slowdown_and_no_false_one(noise):
    dice, changes = random.Random(0), StepChanges(0.1)
    steps = steps_of([0.5 * (1.3 if at >= 7200 else 1) * dice.lognormvariate(0, noise) for at in range(7600)])
    runs = (run for at in range(0, len(steps), 20) for run in coarse(steps[at : at + 20], 4))  # by the pulse
    [slowdown] = filter(None, map(changes.add, runs))
    assert slowdown.start == pytest.approx(steps[7200].start, abs=20)


def test_many_jobs_tell_their_steps_in_turns_and_the_status_waits_for_the_last():
    with closing(Crowd([Job(f"job-{at}", 1, first_node=at) for at in range(260)], START)) as crowd:
        crowd.run(20, every=4).fail_over(back_within=0)
        looks = (crowd.run(4, every=4).watcher.jobs.values() for _ in range(5))
        asked = [sum(job.asked_for_steps_at > 0 for job in jobs) for jobs in looks]
        assert [count for count in dict.fromkeys(asked) if count] == [125, 250, 260]
        assert crowd.watcher.returning.since >= START + 20 + 4 * (asked.index(250) + 1)


def test_a_new_watch_gives_no_goodput_until_a_job_s_steps_are_read():
    with closing(Crowd([Job(f"job-{at}", 1, first_node=at) for at in range(260)], START)) as crowd:
        crowd.run(200, every=20).bucket.clear()
        crowd.status = WatchStatus()
        assert not crowd.fail_over().status.jobs  # none is Unknown before it could answer
        seen = []
        for _ in range(7):
            whole = json.loads(crowd.run(4, every=4).watch and crowd.bucket.get("ml/_watches/all/watch.json", "{}"))
            seen.append([job.get("goodput") for job in whole.get("jobs", ())])
        stored = [json.loads(body)["goodput"] for key, body in crowd.bucket.items() if key.endswith("/job.json")]
        given = [share for shares in (*seen, stored) for share in shares if share is not None]
        assert min(given) > 0.85 and any(None in shares for shares in seen) and None not in seen[-1]


def time_of(crowd, name):
    return next(job["time"] for job in crowd.watch["status"]["jobs"] if job["workload"]["name"] == name)


def test_a_failover_during_a_long_restart_loses_none_of_the_steps_before_it():
    with closing(Crowd([job := Job("train", 2)], START)) as crowd:
        crowd.run(400, every=2).now += 56
        crowd._step(job)
        crowd.crash("train", 3, back_after=120).now += 10
        time = time_of(crowd.fail_over().run(400, every=2), "train")
        assert time["Redone"] == pytest.approx(446, abs=5) and time.get("Other", 0) < 5


def test_the_job_whose_steps_are_read_last_gets_the_same_ledger_as_the_first(monkeypatch):
    monkeypatch.setattr("rankscope.watch.watcher._REPLAYS_AT_ONCE", 1)
    with closing(Crowd([Job(f"job-{at}", 1, first_node=at) for at in range(16)], START)) as crowd:
        crowd.run(400, every=4).crash("job-0", 3, 20).crash("job-15", 3, 20).run(100, every=4).bucket.clear()
        crowd.status = WatchStatus()
        crowd.fail_over().run(300, every=4)
        assert time_of(crowd, "job-15")["Redone"] == pytest.approx(time_of(crowd, "job-0")["Redone"], abs=2)


def test_a_new_period_alone_makes_no_pod_tell_all_again():
    with closing(Crowd([Job("small", 2)], START)) as crowd:
        watcher = crowd.run(30).watcher
        assert [order.remembers for _, order in watcher.orders(crowd.now, 16384)] == [True, True]
        watcher.set_connected("small-1", True)
        assert [(uid, order.remembers) for uid, order in watcher.orders(crowd.now, 16384)] == [("small-1", False)]


@pytest.mark.parametrize(("sent_after", "hangs"), [(0, False), (100, True)])
def test_a_pulse_that_is_read_late_is_no_hang(sent_after, hangs):
    with closing(Crowd([Job("large", 1)], START)) as crowd:
        [job] = crowd.run(60).watcher.jobs.values()
        signed, read = crowd.now, crowd.now + 100
        pulse = Pulse(ranks=8, trains=True, sign_at=signed, step_seconds=0.5, sent_at=signed + sent_after)
        crowd.watcher.heard(next(iter(job.pods)), pulse, read)
        assert job.is_stuck(20, read) is hangs
