"""The release's sidecar and its finished ProfileSessions, under today's controller."""

import copy
import json

from tests.e2e.released import RELEASED_VERSION, with_the_released_sidecar
from tests.e2e.tenant import outcomes, trainer_container
from tests.release.source import stored_session


def test_the_released_sidecar_is_checked_and_captured(tenant, rankscope):
    with_the_released_sidecar(tenant, "old", trainer_container(ranks=2, env={"SLOW_RANK": "1"}))
    tenant.await_training("old")
    assert outcomes(tenant.succeed("check", checkOnly=True)).keys() == {"old"}

    for name, window in ("by-time", {"duration": "2s"}), ("by-steps", {"steps": 5}):
        status = tenant.succeed(name, window=window | {"delay": "1s", "warmup": "0s"})
        assert status["verdict"].startswith("rank 1 (") and tenant.traces(status).keys() == {0, 1}
        assert tenant.manifest(status)["versions"]["sidecar"] == RELEASED_VERSION
    tenant.assert_unharmed("old")


def test_a_finished_session_is_left_alone_whatever_its_status_holds(tenant):
    stored = stored_session("straggler")
    later = copy.deepcopy(stored["status"])
    later["findings"][0] |= {"type": "GarbageCollection", "cause": "CosmicRays"}
    later["results"][0]["outcome"] = "CapturedTwice"
    statuses = {"released": stored["status"], "later": later}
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
