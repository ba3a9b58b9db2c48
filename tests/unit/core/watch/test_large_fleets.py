"""Jobs of many ranks, and watches of many jobs. Time is simulated."""

import json
import random
import signal
from contextlib import closing

import pytest

from rankscope.api.watch import JobName
from rankscope.records.frame import Frame
from rankscope.records.pulses import Arrival, Ending, Lead
from rankscope.watch import cases, files
from rankscope.watch.episode import Episode
from rankscope.watch.lateness import Lateness
from rankscope.watch.members import Member, PodView
from rankscope.watch.pace import Pace
from rankscope.watch.returning import Returning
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


def test_a_pod_that_never_returns_is_not_waited_for_long():
    returning = Returning(0)
    returning.listed([Member(uid, JOB, running_since=-5) for uid in "abc"], 2)
    returning.heard("a", 30)
    returning.heard("a", 50)
    assert returning.since == 30
    returning.heard("b", 4000)
    assert returning.since == 180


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
