"""The releases' sidecars, probes and resources, under today's controller."""

import copy
import json

import pytest

from bench.watch.running import plant
from tests.e2e.released import version_of, with_the_released_sidecar
from tests.e2e.tenant import outcomes, trainer_container
from tests.e2e.test_watch import DOUBLES, TRIGGERS, await_incident, await_state, has_ended
from tests.release.source import OLDER_RELEASE, RELEASE, released, stored_json, stored_session
from tests.release.test_stored import holds


def assert_it_has_the_released_probe(tenant, pod):
    [installed] = tenant.sandbox.volume(tenant.name, pod, "rankscope-c0").glob("*/rankscope_probe")
    for path in installed.glob("*.py"):
        assert path.read_bytes() == (released() / "probe/rankscope_probe" / path.name).read_bytes()


@pytest.mark.parametrize("commit", [RELEASE, OLDER_RELEASE])
def test_a_released_sidecar_is_checked_and_captured(tenant, commit):
    with_the_released_sidecar(tenant, "old", trainer_container(ranks=2, env={"SLOW_RANK": "1"}), commit)
    tenant.await_training("old")
    assert outcomes(tenant.succeed("check", checkOnly=True)).keys() == {"old"}

    for name, window in ("by-time", {"duration": "2s"}), ("by-steps", {"steps": 5}):
        status = tenant.succeed(name, window=window | {"delay": "1s", "warmup": "0s"})
        assert status["verdict"].startswith("rank 1 (") and tenant.traces(status).keys() == {0, 1}
        manifest = tenant.manifest(status)
        assert manifest["versions"]["sidecar"] == version_of(commit)
        assert any(file["collector"] == "probe" for file in manifest["derived"]) == (commit == RELEASE)
    tenant.assert_unharmed("old")


def test_a_watch_explains_the_incidents_of_the_released_sidecar_and_probe(tenant):
    tenant.watch("all", triggers=TRIGGERS)
    with_the_released_sidecar(tenant, "old", trainer_container(ranks=2, env=DOUBLES, script="job.py"))
    await_state(tenant, "old", "Healthy")
    assert_it_has_the_released_probe(tenant, "old")
    control = tenant.control("old")

    plant(control, "decode_slowly", 1)
    slow = await_incident(tenant, "Slowdown")
    assert (slow["rank"], slow["cause"], slow["where"]["function"]) == (1, "DataLoading", "decode_slowly"), slow
    assert tenant.manifest(tenant.status(slow["session"]))["versions"]["sidecar"] == version_of(RELEASE)

    plant(control, "wait_for_a_file", 1)
    hang = await_incident(tenant, "Hang")
    assert (hang["rank"], hang["where"]["function"]) == (1, "wait_for_a_file"), hang
    (control / "fault").unlink()
    await_incident(tenant, "Hang", has_ended)
    tenant.assert_unharmed("old")

    plant(control, "raise_an_error", 1)
    crash = await_incident(tenant, "Crash")
    assert (crash["rank"], crash["where"]["function"]) == (1, "raise_an_error"), crash


def test_the_api_server_keeps_every_field_of_the_released_resources(tenant):
    for path in "probe/session.json", "schedule/profileschedule.json", "watch/profilewatch.json":
        stored = stored_json(path)
        body = {key: stored[key] for key in ("apiVersion", "kind", "spec")} | {"metadata": {"name": "released"}}
        tenant.apply(body)
        patch = json.dumps([{"op": "add", "path": "/status", "value": stored["status"]}])
        trial = ["--subresource=status", "--type=json", "--dry-run=server", "-o=json", "-p", patch]
        kept = json.loads(tenant.kubectl("patch", stored["kind"], "released", *trial).stdout)
        assert kept["status"] == stored["status"] and holds(kept["spec"], stored["spec"])
        tenant.kubectl("delete", stored["kind"], "released")


def test_a_finished_session_is_left_alone_whatever_its_status_holds(tenant):
    stored = stored_session("straggler")
    later = copy.deepcopy(stored["status"])
    later["findings"][0] |= {"type": "GarbageCollection", "cause": "CosmicRays"}
    later["results"][0]["outcome"] = "CapturedTwice"
    statuses = {"older": stored["status"], "released": stored_session("probe")["status"], "later": later}
    tenant.pod("slow")
    tenant.await_training("slow")

    for name, status in statuses.items():
        tenant.succeed(name)
        patch = [{"op": "replace", "path": "/status", "value": status}]
        tenant.kubectl("patch", "profilesession", name, "--subresource=status", "--type=json", "-p", json.dumps(patch))
    before = {name: json.dumps(tenant.status(name)) for name in statuses}
    tenant.succeed("witness")  # the controller has by now looked at the others, and could have run them
    assert {name: json.dumps(tenant.status(name)) for name in statuses} == before
    assert "GarbageCollection" in before["later"]
