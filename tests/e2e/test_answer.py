"""The verdict in the status, from real ranks."""

import hashlib
import json

import pytest

from tests.e2e.tenant import impostor, trainer_container
from tests.waiting import eventually

WINDOW = {"duration": "3s", "warmup": "0s", "delay": "1s"}


def target(pod):
    return {"workload": {"kind": "Pod", "name": pod}}


def test_a_healthy_job_and_then_one_with_a_slow_loader(tenant):
    tenant.pod("healthy", trainer_container(ranks=2))
    tenant.await_training("healthy")
    healthy = tenant.succeed("before", target("healthy"), WINDOW)
    assert "no straggler among 2 ranks" in healthy["verdict"]
    assert sum(healthy["stepPhases"].values()) == pytest.approx(healthy["stepMicros"], abs=6)
    tenant.kubectl("delete", "pod", "healthy", "--wait=false")

    tenant.pod("slow", trainer_container(ranks=2, env={"SLOW_RANK": "1"}))
    tenant.await_training("slow")
    status = tenant.succeed("after", target("slow"), WINDOW, baseline={"name": "before"})

    assert status["verdict"].startswith("rank 1 (pod slow, node node-")
    assert "in data loading" in tenant.kubectl("get", "prof", "after").stdout
    findings = {item["type"]: item for item in status["findings"]}
    assert (findings["Straggler"]["rank"], findings["Straggler"]["pod"]) == (1, "slow")
    assert findings["Straggler"]["where"]["file"] == "trainer.py"
    assert findings["Straggler"]["cause"] == findings["Regression"]["cause"] == "DataLoading"
    eventually(lambda: {"Straggler", "Regression"} <= {event.reason for event in tenant.events("after")})

    derived = {item["path"]: item for item in tenant.manifest(status)["derived"]}
    assert sorted(derived) == [
        "analysis.json",
        "evidence.json",
        "pods/slow/probe.json",
        "pods/slow/summaries.json",
        "report.html",
    ]
    for path, item in derived.items():
        assert hashlib.sha256(tenant.read(status["url"], path)).hexdigest() == item["sha256"]
    report = tenant.read(status["report"], "").decode()
    assert "of each step, in data loading" in report and "Its peers: rank 0" in report
    assert len(json.loads(tenant.read(status["url"], "pods/slow/summaries.json"))["summaries"]) == 2


def test_a_summary_that_fails_and_a_baseline_that_is_missing_cost_no_trace(tenant):
    tenant.pod("odd", impostor("nested"))
    status = tenant.succeed("odd", baseline={"name": "absent"})

    assert len(tenant.manifest(status)["artifacts"]) == 1
    assert "has no summary: it is nested more deeply" in status["results"][0]["message"]
    assert status["verdict"].startswith("too little data")
    assert "no such ProfileSession" in status["notes"][0]
