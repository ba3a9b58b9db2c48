"""A ProfileWatch over real jobs that stop, idle, move or fail at a bad moment."""

import json

import pytest

from bench.watch.running import plant
from tests.e2e import faults
from tests.e2e.tenant import condition, pod_template, trainer_container
from tests.e2e.test_watch import DOUBLES, TRIGGERS, await_incident, await_state, has_ended, top
from tests.waiting import eventually

NOTEBOOK = """
import os, pathlib, time
from jupyter_client import KernelManager
os.environ["HOME"] = "/tmp"
kernel = KernelManager(transport="ipc", ip="/tmp/kernel")
kernel.start_kernel()
client = kernel.client()
client.start_channels()
client.wait_for_ready(120)
client.execute_interactive('''
import threading, time, torch
def wait_for_ever():
    threading.Event().wait()
optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), lr=0.1)
for _ in range(40):
    optimizer.step()
    time.sleep(0.1)
''')
pathlib.Path("/control/idle").touch()
while not os.path.exists("/control/hang"):
    time.sleep(0.2)
client.execute_interactive("wait_for_ever()")
"""
# On SIGTERM it saves for longer than a hang needs to be seen, and then fails.
UNTIDY = """
import signal, time, torch
asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(True))
optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), lr=0.1)
while not asked:
    optimizer.step()
    time.sleep(0.1)
time.sleep(14)
raise RuntimeError("DataLoader worker is killed by signal: Terminated")
"""


def python(*words):
    return trainer_container(command=["python", *words])


def await_steps(tenant, name, watch="all"):
    def has_steps(status):
        return any(job["workload"]["name"] == name and job.get("stepMicros") for job in status.get("jobs", ()))

    tenant.await_watch(watch, has_steps)


def test_an_idle_notebook_a_suspension_and_a_missing_probe_are_no_incident_and_a_stuck_cell_is(tenant, rankscope):
    tenant.watch("all", triggers=TRIGGERS)
    tenant.pod("notebook", python("-c", NOTEBOOK))
    tenant.pod("isolated", python("-I", "-c", "import time; time.sleep(600)"))
    launcher = {"rankscope.dev/inject": "enabled", "ray.io/node-type": "head"}
    tenant.pod("head", python("-I", "-c", "import time; time.sleep(600)"), labels=launcher)
    spec = {"template": pod_template(python("-c", UNTIDY))}
    tenant.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "queued"}, "spec": spec})
    await_steps(tenant, "queued")
    eventually((tenant.control("notebook") / "idle").exists, "the cell to end", seconds=120)

    tenant.kubectl("patch", "job/queued", "--type=merge", "-p", '{"spec": {"suspend": true}}')
    await_state(tenant, "queued", "Ended")
    unwatched = await_state(tenant, "isolated", "Unwatched")
    eventually(lambda: not tenant.get("pods", "-l", "job-name=queued")["items"], "the suspended job's pod to go")
    assert "-I" in unwatched["note"] and "-I" in rankscope("top", "-n", tenant.name)
    assert {job["workload"]["name"] for job in top(rankscope, tenant)["jobs"]} == {"notebook", "queued", "isolated"}
    [event] = eventually(lambda: tenant.events("all"), "an Event")
    assert event.reason == "Unwatched" and "Pod isolated" in event.message
    assert not tenant.watched("all")["incidents"]

    (tenant.control("notebook") / "hang").touch()
    assert await_incident(tenant, "Hang")["where"]["function"] == "wait_for_ever"
    assert len(tenant.watched("all")["incidents"]) == 1


def test_a_hang_outlasts_the_bucket_s_outage_moves_to_another_watch_and_a_profile_tells_of_a_crash(tenant, relay):
    template = {"spec": {"destination": tenant.through(relay)}}
    tenant.watch("all", triggers=TRIGGERS, template=template)
    tenant.pod("train", trainer_container(ranks=2, script="job.py"))
    await_steps(tenant, "train")

    relay.fault = lambda request: 403
    plant(control := tenant.control("train"), "wait_for_a_file", 1)
    await_incident(tenant, "Hang", lambda hang: hang.get("failedCaptures"))
    relay.reset()
    hang = await_incident(tenant, "Hang", lambda hang: hang.get("announced") == "Explained")
    assert (hang["rank"], hang["where"]["function"], hang.get("note")) == (1, "wait_for_a_file", None)
    assert json.loads(tenant.read(hang["url"], "incident.json"))["findings"][0]["where"] == hang["where"]

    tenant.watch("chosen", triggers=TRIGGERS, selector={"matchLabels": {"role": "trainer"}})
    assert await_incident(tenant, "Hang", has_ended)["resolution"] == "JobLeft"
    tenant.await_watch("all", lambda status: not status["jobs"])
    assert not any("has ended" in event.message for event in tenant.events("all"))
    tenant.await_watch("chosen", lambda status: [one.get("capture") for one in status.get("incidents", ())] == ["Done"])
    (control / "fault").unlink()
    tenant.await_training("train")

    tenant.session("profile", window={"duration": "20s", "warmup": "0s", "delay": "0s"})
    faults.await_window(tenant, "profile", offset=2)
    plant(control, "raise_an_error", 1)
    status = tenant.await_end("profile")
    assert status["phase"] != "Succeeded" and condition(status, "Ready")["reason"] == "TrainerCrashed"
    assert status["verdict"].startswith("rank 1 ") and "raise_an_error" in status["verdict"]
    assert status["findings"][0]["type"] == "Crash"


@pytest.mark.long
def test_crashes_while_no_controller_runs_are_reported_afterwards(tenant, cluster):
    tenant.watch("all", triggers=TRIGGERS)
    [pod] = tenant.job("train", pods=1, ranks=2, script="job.py")
    await_steps(tenant, "train")
    with faults.scaled_to_zero(cluster, "controller"):
        tenant.pod("typo", python("-c", "import no_such_module"))
        plant(tenant.control(pod), "raise_an_error", 1)
        assert (faults.ending(tenant, pod, "rankscope"), faults.ending(tenant, "typo", "trainer")) == (0, 1)

    await_state(tenant, "train", "Crashed")
    await_state(tenant, "typo", "Crashed")
    crashes = {crash["workload"]["name"]: crash for crash in tenant.watched("all")["incidents"]}
    assert (crashes["train"]["rank"], crashes["train"]["where"]["function"]) == (1, "raise_an_error")
    assert "of pod typo" in crashes["typo"]["verdict"] and "exited with code 1" in crashes["typo"]["verdict"]
    assert [crash.get("count") for crash in tenant.watched("all")["incidents"]] == [None, None]


def test_a_crash_whose_pod_is_deleted_during_a_failover_is_reported(tenant, cluster):
    tenant.watch("all", triggers=TRIGGERS)
    [pod] = tenant.job("train", pods=1, ranks=2, script="job.py")
    await_steps(tenant, "train")
    faults.await_standby(cluster)
    active = faults.controller(cluster)
    [standby] = {faults.process_of(cluster, one) for one in faults.operator_pods(cluster, "controller")} - {active}
    with faults.stopped(active):
        with faults.stopped(standby):  # or it might take over before the pod has gone
            plant(tenant.control(pod), "raise_an_error", 1)
            assert faults.ending(tenant, pod, "rankscope") == 0
            tenant.kubectl("delete", "pod", pod, "--timeout=60s")
        crash = await_incident(tenant, "Crash", lambda crash: crash.get("url"))

    assert (crash["rank"], crash["pod"], crash["where"]["function"]) == (1, pod, "raise_an_error")
    eventually(lambda: not active.is_running(), "the woken controller to end")
    faults.await_standby(cluster)


@pytest.mark.long
def test_top_blames_the_rank_that_is_slow_now(tenant, rankscope):
    tenant.watch("all", triggers=TRIGGERS)
    pods = tenant.job("train", pods=3, ranks=1, env=DOUBLES, script="job.py")
    await_state(tenant, "train", "Healthy")
    plant(tenant.control(pods[1]), "log_slowly", 1)
    assert await_incident(tenant, "Slowdown")["rank"] == 1

    plant(tenant.control(pods[2]), "decode_slowly", 2)
    (tenant.control(pods[1]) / "fault").unlink()
    slow = await_incident(tenant, "Slowdown", lambda one: one.get("rank") == 2)
    assert (slow["pod"], slow["capture"]) == (pods[2], "Waiting") and "spec.cooldown" in slow["note"]
    [job] = top(rankscope, tenant)["jobs"]
    assert job["loss"]["rank"] == 2 and "rank 1" not in job["loss"]["message"]
    assert [one.get("resolution") for one in tenant.watched("all")["incidents"]] == [None, "Superseded"]

    plant(tenant.control(pods[1]), "decode_slowly", 1)
    status = tenant.succeed("both", window={"duration": "8s", "warmup": "0s", "delay": "0s"})
    tenant.await_watch("all", lambda status: status["jobs"][0]["loss"].get("session") == "both")
    shares = [finding["share"] for finding in status["findings"] if finding["type"] == "Straggler"]
    assert top(rankscope, tenant)["jobs"][0]["loss"]["share"] == pytest.approx(0.6, abs=0.12), shares


@pytest.mark.long
def test_a_hang_that_may_not_be_captured_still_names_the_rank_that_does_not_wait(tenant):
    tenant.watch("all", triggers=TRIGGERS, capturesPerDay=0)
    pods = tenant.job("train", pods=2, ranks=1, script="job.py")
    await_state(tenant, "train", "Healthy")
    plant(tenant.control(pods[1]), "wait_for_a_file", 1)
    hang = await_incident(tenant, "Hang", lambda hang: hang.get("url"))
    assert (hang["rank"], hang["pod"], hang["where"]["function"]) == (1, pods[1], "wait_for_a_file"), hang
    assert not tenant.get("profilesessions")["items"]
