"""The sidecar, the trainers and their pods fail."""

import contextlib
import gzip
import hashlib
import zlib

import pytest

from tests.e2e import faults
from tests.e2e.faults import WINDOW
from tests.e2e.relay import is_upload
from tests.e2e.tenant import QUICK, condition, impostor, outcomes, trainer_container
from tests.waiting import eventually


def as_created(pod, name):
    """An admitted pod, to be changed and created under another name. It counts as injected."""
    return {"apiVersion": "v1", "kind": "Pod", "spec": pod["spec"]} | {
        "metadata": {key: pod["metadata"][key] for key in ("labels", "annotations")} | {"name": name}
    }


@pytest.mark.parametrize("offset", [-1.5, 1])
def test_the_agent_is_killed_before_and_in_the_window(solo, offset):
    name = f"killed-at-{int(offset + 2)}"
    solo.session(name, window=WINDOW | {"warmup": "2s"})
    faults.await_window(solo, name, offset)
    faults.kill(faults.agent(solo, "solo"))

    status = solo.await_end(name)
    assert (status["phase"], list(solo.traces(status))) == ("Succeeded", [0])
    solo.assert_unharmed("solo")


def test_the_agent_is_killed_in_an_upload(solo, relay):
    relay.fault = lambda request: 503 if is_upload(request) else None
    solo.session("upload", destination=solo.through(relay))
    eventually(relay.faults)
    faults.kill(faults.agent(solo, "solo"))
    relay.reset()

    assert list(solo.traces(solo.await_end("upload"))) == [0]
    solo.assert_unharmed("solo")


def test_the_agent_is_stopped_and_then_asked(solo):
    with faults.stopped(faults.agent(solo, "solo")):
        solo.session("during")
        solo.await_status(
            "during", lambda status: status.get("results") and outcomes(status) == {"solo": "Unreachable"}
        )
        faults.lasting(10)
        solo.await_training("solo")

    assert solo.await_end("during")["phase"] == "Succeeded"
    solo.succeed("after")
    solo.assert_unharmed("solo")


@pytest.mark.long
def test_the_agent_starts_30_s_after_the_trainer(tenant):
    late = as_created(tenant.pod("probe", dry_run="All"), "late")
    late["spec"]["initContainers"][-1]["command"] = ["sh", "-c", "sleep 30; exec rankscope-sidecar"]
    tenant.apply(late)
    tenant.await_training("late")
    assert tenant.sandbox.logs(tenant.name, "late", "rankscope") == ""

    assert tenant.succeed("late")["ranks"] == 1
    tenant.assert_unharmed("late")
    assert tenant.sandbox.logs(tenant.name, "late", "trainer") == ""


def test_a_trainer_that_runs_its_own_profiler_is_busy(tenant):
    tenant.pod("own")
    tenant.await_training("own")
    (tenant.control("own") / "profile").touch()
    tenant.await_training("own")

    status = tenant.capture("busy")
    assert outcomes(status) == {"own": "Busy"}
    assert "torch.profiler" in status["results"][0]["message"]
    tenant.assert_unharmed("own")


def test_a_rank_hangs_and_then_one_is_killed(tenant):
    tenant.pod("job", trainer_container(ranks=2))
    tenant.await_training("job")
    hang = tenant.control("job") / "hang-1"
    hang.touch()

    for name, window in ("by-time", QUICK), ("by-steps", {"steps": 2, "stepsTimeout": "5s", "delay": "1s"}):
        [finding] = tenant.succeed(name, window=window)["findings"]
        assert (finding["type"], finding["rank"], finding["where"]["function"]) == ("Hang", 1, "wait_for_a_lock")

    hang.unlink()
    tenant.assert_unharmed("job")
    tenant.session("killed", window=WINDOW)
    faults.await_window(tenant, "killed")
    faults.kill(faults.first_process(tenant, "job", "trainer").children()[0])

    status = tenant.await_end("killed")
    assert outcomes(status)["job"] in ("ProcessGone", "PodGone")  # torchrun ends the pod in turn
    assert "ended before its trace was written" in status["results"][0]["message"]
    assert faults.ending(tenant, "job", "rankscope") == 0


def test_pods_go_in_the_window(tenant):
    for pod in ("stays", "deleted", "forced", "finishes"):
        tenant.pod(pod)
    tenant.await_training("stays", "deleted", "forced", "finishes")
    tenant.session("going", window=WINDOW | {"duration": "6s"})
    faults.await_window(tenant, "going")
    (tenant.control("finishes") / "stop").touch()
    tenant.core.delete_namespaced_pod("deleted", tenant.name)
    tenant.core.delete_namespaced_pod("forced", tenant.name, grace_period_seconds=0)
    tenant.pod("forced", impostor("big", 1))  # the same name is not the same pod

    status = tenant.await_end("going")
    assert status["phase"] == "PartiallySucceeded"
    assert outcomes(status) == {"stays": "Captured", "deleted": "PodGone", "forced": "PodGone", "finishes": "Captured"}
    assert "ended inside the window" in condition(status, "Complete")["message"]
    eventually(lambda: ("Warning", "TrainerEndedInWindow") in [(e.type, e.reason) for e in tenant.events("going")])
    assert faults.ending(tenant, "finishes", "rankscope") == 0
    tenant.assert_unharmed("stays")


def test_pods_go_in_the_upload(tenant, relay):
    for pod in ("deleted", "finishes"):
        tenant.pod(pod)
    tenant.await_training("deleted", "finishes")
    relay.fault = lambda request: 503 if is_upload(request) else None
    tenant.session("going", destination=tenant.through(relay))
    eventually(lambda: len({path.split("/pods/")[1][:7] for _, path, _, fault in relay.seen if fault}) == 2)
    (tenant.control("finishes") / "stop").touch()
    tenant.core.delete_namespaced_pod("deleted", tenant.name)
    assert faults.ending(tenant, "finishes", "trainer") == 0
    relay.reset()

    status = tenant.await_end("going")
    assert (status["phase"], len(tenant.traces(status))) == ("Succeeded", 2)
    assert faults.ending(tenant, "finishes", "rankscope") == 0


def test_a_capture_that_may_not_fit_is_refused_before_it_starts(tenant):
    tenant.pod("limited", trainer_container(resources={"limits": {"ephemeral-storage": "20Mi"}}))
    full = as_created(tenant.pod("probe", dry_run="All"), "full")
    folder = next(volume for volume in full["spec"]["volumes"] if volume["name"] == "rankscope-c0")
    folder["emptyDir"] = {"medium": "Memory", "sizeLimit": "8Mi"}
    tenant.apply(full)
    tenant.await_training("limited", "full")

    status = tenant.capture("space")
    messages = {result["pod"]: result["message"] for result in status["results"]}
    assert outcomes(status)["limited"] == "NoSpace"
    assert "ephemeral-storage limit of 20 MiB" in messages["limited"]
    assert not list(tenant.sandbox.volume(tenant.name, "limited", "rankscope-c0").glob("*.json*"))
    tenant.assert_unharmed("limited", "full")
    if not tenant.sandbox.volume(tenant.name, "full", "rankscope-c0").is_mount():
        pytest.skip("a small file system can be mounted only by root")
    assert (outcomes(status)["full"], "the disk has" in messages["full"]) == ("NoSpace", True)


def test_a_link_or_a_pipe_is_never_followed_and_a_cut_off_trace_is_kept(tenant):
    for mode in ("link", "pipe", "cut"):
        tenant.pod(mode, impostor(mode))
    status = tenant.capture("odd", {"selector": {"matchLabels": {"role": "trainer"}}, "minPods": 3}, QUICK)

    assert [outcome for outcome in outcomes(status).values() if outcome == "Captured"] == []
    (artifact,) = (item for item in tenant.manifest(status)["artifacts"] if item["path"].endswith("trace.json.gz"))
    assert (artifact["pod"], artifact["damaged"]) == ("cut", True)
    assert gzip.decompress(tenant.read(status["url"], artifact["path"])).endswith(b"}},\n")
    assert {key for key in tenant.keys(status["url"]) if "/link/" in key or "/pipe/" in key} == {
        "pods/link/report.json",
        "pods/pipe/report.json",
    }


def test_a_trace_that_the_sidecar_cannot_read_stays_in_the_pod(tenant):
    tenant.pod("private", impostor("private"))
    for name in "first", "second":  # the second begins only when the first has cleaned up
        [result] = tenant.capture(name)["results"]
        assert result["outcome"] == "Unreadable" and "It stays at /rankscope/c0/rankscope-" in result["message"]
    assert len(list(tenant.sandbox.volume(tenant.name, "private", "rankscope-c0").glob("rankscope-*.json"))) == 2


@pytest.mark.long
def test_a_trace_of_2_gb(tenant):
    tenant.pod("large", impostor("big", 2048))
    tenant.session("large")
    status = tenant.await_end("large", seconds=300)

    assert status["phase"] == "Succeeded"
    (artifact,) = (item for item in tenant.manifest(status)["artifacts"] if item["path"].endswith("trace.json.gz"))
    key = status["url"].removeprefix("s3://profiles/") + artifact["path"]
    stored = tenant.s3.get_object(Bucket="profiles", Key=key)
    digest, inflater, size = hashlib.sha256(), zlib.decompressobj(31), 0
    with contextlib.closing(stored["Body"]) as body:
        for chunk in body.iter_chunks(1 << 20):
            digest.update(chunk)
            size += len(inflater.decompress(chunk))
    assert (digest.hexdigest(), inflater.eof, size > 2e9) == (artifact["sha256"], True, True)
    assert "-" in stored["ETag"]  # the mark of a multipart upload
    tenant.s3.delete_object(Bucket="profiles", Key=key)
