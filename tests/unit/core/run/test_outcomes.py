import json

import pytest

from rankscope.api.status import Phase, Reason, Status
from rankscope.messages.problems import advice_on
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import CollectorResult, PodReport, Problem, Trainer, Upload, trace_name
from rankscope.run.decisions import deadlines, status
from rankscope.run.decisions.deadlines import AgentProgress
from rankscope.run.decisions.outcomes import conclude
from rankscope.run.decisions.plan import PlannedPod, RunPlan
from rankscope.run.decisions.window import TimeWindow


def reported(*trainers, problems=(), **fields):
    uploads = [
        Upload(trace_name("t", trainer.pid), "torch", 10, "0" * 64, "t", trainer.pid)
        for trainer in trainers
        if not trainer.idle
    ]
    result = CollectorResult("torch", list(problems), trainers=list(trainers))
    return PodReport("run", [result], uploads, **fields)


def working(*pids, **fields):
    return [Trainer("t", pid, **fields) for pid in pids]


def concluded(agents, members=None, **known):
    members = members or [PlannedPod(name, name, place=place) for place, name in enumerate(agents)]
    return conclude(RunPlan("run", {}, 0, members), agents, **known)


def outcomes(done):
    return [pod.outcome for pod in done.pods]


def test_every_outcome_but_captured_says_what_to_do():
    assert [outcome for outcome in Outcome if not advice_on(outcome)] == [Outcome.CAPTURED]


def test_inferred_ranks_leave_room_for_pods_that_did_not_deliver():
    members = [PlannedPod("a", "a", place=0), PlannedPod("b", "b", place=1), PlannedPod("d", "d", place=3)]
    lost = Problem(Outcome.POD_GONE)
    done = concluded({"a": reported(*working(12, 11)), "b": lost, "d": reported(*working(5, 6))}, members)

    assert [(item.pod, item.pid, item.rank) for item in done.artifacts] == [
        ("a", 11, 0),
        ("a", 12, 1),
        ("d", 5, 6),
        ("d", 6, 7),
    ]
    assert (done.phase, outcomes(done)) == (Phase.PARTIALLY_SUCCEEDED, ["Captured", "PodGone", "Captured"])
    assert "(inferred)" in done.pods[0].message


def test_an_inferred_rank_is_none_that_another_process_of_its_pod_has():
    done = concluded({"a": reported(*working(3, rank=1, rank_source="environment"), *working(4))})
    assert [(item.pid, item.rank) for item in done.artifacts] == [(4, 0), (3, 1)]


def test_a_rank_from_the_trace_wins():
    (artifact,) = concluded({"a": reported(*working(3, rank=17, rank_source="trace"))}).artifacts
    assert (artifact.rank, artifact.rank_source) == (17, "trace")


@pytest.mark.parametrize(("world_size", "outcome"), [(1, "Captured"), (2, "Incomplete"), (None, "Captured")])
def test_an_idle_process_is_a_problem_only_if_ranks_are_missing(world_size, outcome):
    assert outcomes(concluded({"a": reported(*working(1, world_size=world_size), *working(2, idle=True))})) == [outcome]


def test_fewer_ranks_than_torchrun_started():
    member = PlannedPod("a", "a", place=0, launched_ranks=2)
    done = concluded({"a": reported(*working(7, idle=True), *working(8))}, [member])
    assert (outcomes(done), done.pods[0].ranks) == (["Incomplete"], [1])


@pytest.mark.parametrize(("world_size", "phase"), [(1, Phase.SUCCEEDED), (2, Phase.PARTIALLY_SUCCEEDED)])
def test_a_pod_of_spare_workers_is_no_failure(world_size, phase):
    spare = reported(*working(2, idle=True), problems=[Problem(Outcome.EMPTY)])
    assert concluded({"a": reported(*working(1, world_size=world_size)), "spare": spare}).phase == phase


def test_what_the_bucket_lacks_was_not_captured():
    done = concluded({"a": reported(*working(1, 2))}, stored={"pods/a/t-1.pt.trace.json.gz": 10})
    assert (outcomes(done), len(done.artifacts)) == (["UploadFailed"], 1)


def test_a_reported_path_cannot_leave_the_pod_s_folder():
    upload = Upload("../b/t-1.pt.trace.json.gz", "torch", 10, "0" * 64)
    done = concluded({"a": PodReport("run", [CollectorResult("torch")], [upload])})
    assert (done.phase, done.artifacts) == (Phase.FAILED, [])


@pytest.mark.parametrize(("fields", "gone"), [({"terminating": True}, ()), ({}, {"a"})])
def test_a_process_that_went_with_its_pod(fields, gone):
    progress = reported(problems=[Problem(Outcome.PROCESS_GONE)], **fields)
    assert outcomes(concluded({"a": progress}, gone=gone)) == ["PodGone"]


def test_a_large_status_is_bounded_lists_problems_first_and_holds_no_signature():
    problem = Problem(Outcome.UPLOAD_FAILED, "https://b.example/k?X-Amz-Signature=secret " + "long " * 700)
    agents = {
        f"{index}-" + "p" * 240: reported(*working(1), problems=[problem] * (index > 900)) for index in range(1024)
    }
    done = concluded(agents)
    fields = status.of_result(done, 1024, "s3://bucket/" + "u" * 500)
    result = status.with_phase(Status(), done.phase, done.reason, done.message, 0, fields)

    text = json.dumps(result.as_json())
    assert len(text) < 65536
    assert "secret" not in text
    assert {item.outcome for item in result.results} == {"UploadFailed"}
    assert (result.pods.matched, result.pods.captured, result.ranks) == (1024, 901, 1024)


def test_a_condition_s_time_moves_only_with_its_status():
    waiting = status.with_phase(Status(), Phase.PENDING, Reason.WAITING_FOR_PODS, "", 100, {})
    done = status.with_phase(waiting, Phase.SUCCEEDED, Reason.SUCCEEDED, "", 200, {})
    assert {item.type: item.last_transition_time.timestamp() for item in done.conditions} == {
        "Complete": 200,
        "Ready": 200,
        "Reconciling": 200,
        "Stalled": 100,
    }


@pytest.mark.parametrize(
    ("progress", "exists", "now", "outcome"),
    [
        (AgentProgress(0), True, 600, None),
        (AgentProgress(0), True, 700, "TimedOut"),
        (AgentProgress(last_heard=500), True, 700, None),
        (AgentProgress(0, away_since=1), True, 69, None),
        (AgentProgress(0, away_since=1), True, 71, "Unreachable"),
        (AgentProgress(0, away_since=1), False, 4, "PodGone"),
        (AgentProgress(0), False, 20, None),
    ],
)
def test_when_a_pod_is_given_up(progress, exists, now, outcome):
    loss = deadlines.loss(progress, exists, TimeWindow(5, 0, 5), upload_timeout_seconds=300, now=now)
    assert (loss and loss.outcome) == outcome


def test_a_rank_that_the_pod_s_processes_all_inherited_is_not_believed():
    done = concluded({"a": reported(*working(1, 2, rank=0, rank_source="environment", world_size=1))})
    assert [(item.rank, item.rank_source) for item in done.artifacts] == [(0, "inferred"), (1, "inferred")]


def test_the_last_tenth_of_a_large_run_gets_two_minutes():
    assert [deadlines.only_laggards_remain(*counts) for counts in ((1, 9), (1, 10), (103, 1024))] == [
        False,
        True,
        False,
    ]
    assert (deadlines.lagging(120), deadlines.lagging(121).outcome) == (None, "TimedOut")
