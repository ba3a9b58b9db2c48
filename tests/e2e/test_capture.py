"""Captures of one running job: 2 pods of 2 ranks."""

from datetime import datetime

import pytest

from tests.e2e.tenant import QUICK, Tenant, condition, outcomes
from tests.waiting import eventually

JOB = {"workload": {"kind": "Job", "name": "train"}}


@pytest.fixture(scope="module")
def job(cluster):
    tenant = Tenant(cluster)
    tenant.pods = tenant.job("train", pods=2, ranks=2)
    tenant.await_training(*tenant.pods)
    yield tenant
    tenant.assert_unharmed(*tenant.pods)
    tenant.close()


def events_of(trace, category):
    return [event for event in trace["traceEvents"] if event.get("cat") == category]


def steps_of(trace):
    return [event for event in events_of(trace, "user_annotation") if event["name"].startswith("Optimizer.step")]


def test_every_rank_is_captured_in_one_window(job):
    status = job.succeed("first", JOB, {"duration": "1500ms", "warmup": "1s", "delay": "1s"})

    assert (status["pods"]["matched"], status["pods"]["captured"], status["ranks"]) == (2, 2, 4)
    assert outcomes(status) == dict.fromkeys(job.pods, "Captured")
    assert status["url"].startswith(f"s3://profiles/{job.name}/first/")
    assert {item["type"]: item["status"] for item in status["conditions"]} == {
        "Complete": "True",
        "Ready": "True",
        "Reconciling": "False",
        "Stalled": "False",
    }
    start, end = (datetime.fromisoformat(status["window"][edge]).timestamp() for edge in ("start", "end"))
    assert end - start == pytest.approx(1.5, abs=0.01)
    traces = job.traces(status)
    assert sorted(traces) == [0, 1, 2, 3]
    for trace in traces.values():
        assert len(steps_of(trace)) > 2
        assert min(trace["baseTimeNanoseconds"] / 1e9 + step["ts"] / 1e6 for step in steps_of(trace)) > start

    manifest = job.manifest(status)
    assert (manifest["formatVersion"], manifest["spec"]["target"]["workload"]["name"]) == (1, "train")
    assert [(pod["pod"], pod["image"], pod["ranks"]) for pod in manifest["pods"]] == [
        (job.pods[0], "trainer:1", [0, 1]),
        (job.pods[1], "trainer:1", [2, 3]),
    ]
    assert {item["rankSource"] for item in manifest["artifacts"] if item["rank"] is not None} == {"environment"}
    row = job.kubectl("get", "profilesessions", "first").stdout
    assert all(word in row for word in ("PHASE", "PODS", "RANKS", "URL", "Succeeded", status["url"]))
    story = ["Capturing", "Uploading", "Succeeded"]
    eventually(lambda: [event.reason for event in job.events("first") if event.reason in story] == story)
    for pod in job.pods:
        eventually(lambda: not list(job.sandbox.volume(job.name, pod, "rankscope-c0").glob("*.json*")))  # noqa: B023


def test_by_steps_with_every_option(job):
    options = dict.fromkeys(("shapes", "stacks", "memory", "flops", "modules"), True) | {"gpuBufferMB": 256}
    status = job.succeed("steps", JOB, {"steps": 3, "delay": "1s"}, collectors={"torch": options})

    traces = job.traces(status)
    assert sorted(traces) == [0, 1, 2, 3]
    for trace in traces.values():
        assert len(steps_of(trace)) == 3
        assert events_of(trace, "python_function")
        assert any("Input Dims" in event["args"] for event in events_of(trace, "cpu_op"))
        assert trace["flops"] and any(event.get("name") == "[memory]" for event in trace["traceEvents"])
    assert status["window"]["end"] > status["window"]["start"]


def test_applying_again_does_nothing_and_a_change_runs_once(job):
    session = job.session_object("again", JOB)
    job.apply(session)
    first = job.await_end("again")
    version = job.get("prof", "again")["metadata"]["resourceVersion"]
    assert "unchanged" in job.apply(session).stdout

    session["spec"]["runId"] = "2"
    assert job.get("prof", "again")["metadata"]["resourceVersion"] == version
    job.apply(session)
    job.kubectl("wait", "--for=condition=Complete", "--timeout=60s", "prof/again")
    second = job.status("again")

    assert (second["phase"], second["observedGeneration"]) == ("Succeeded", 2)
    manifests = {key for key in job.keys(f"s3://profiles/{job.name}/again/") if key.endswith("manifest.json")}
    assert manifests == {f"{status['run']['id']}/manifest.json" for status in (first, second)}
    metadata = job.get("prof", "again")["metadata"]
    assert "finalizers" not in metadata
    assert list(metadata["annotations"]) == ["kubectl.kubernetes.io/last-applied-configuration"]


def test_a_sample(job):
    status = job.succeed("sample", JOB | {"maxPods": 1})
    assert status["pods"] == {"matched": 2, "selected": 1, "captured": 1}
    assert sorted(outcomes(status).values()) == ["Captured", "NotSampled"]


def test_a_selector_with_expressions_keeps_the_job_s_rank_numbers(job):
    second = {"key": "batch.kubernetes.io/job-completion-index", "operator": "NotIn", "values": ["0"]}
    status = job.succeed("part", {"selector": {"matchLabels": {"role": "trainer"}, "matchExpressions": [second]}})
    assert sorted(job.traces(status)) == [2, 3]


def test_after_the_timeout_it_goes_on_with_the_pods_that_are_ready(job):
    job.session("few", JOB | {"minPods": 3, "timeout": "2s"}, QUICK)
    waiting = job.await_phase("few", "Pending")
    assert "3 wanted" in condition(waiting, "Reconciling")["message"]
    status = job.await_end("few")
    assert (status["phase"], status["ranks"]) == ("PartiallySucceeded", 4)
    assert "Only 2 of the 3 pods" in condition(status, "Complete")["message"]


def test_two_that_want_the_same_pods_take_turns(job):
    for name in ("one", "two"):
        job.session(name, JOB)
    first, second = sorted((job.await_end(name) for name in ("one", "two")), key=lambda s: s["window"]["start"])

    assert (first["phase"], second["phase"], first["ranks"], second["ranks"]) == ("Succeeded", "Succeeded", 4, 4)
    assert first["window"]["end"] < second["window"]["start"]
    assert "WaitingForTurn" in [event.reason for name in ("one", "two") for event in job.events(name)]
