"""The release's sidecar and its finished ProfileSessions, under today's controller."""

import copy
import json

from tests.e2e.tenant import outcomes, pod_template, trainer_container
from tests.release.source import python_of, python_path, released, stored_session

RELEASED_VERSION = "0.1.0+released"


INJECT_AS_RELEASED = """
import json, sys
from rankscope_operator.inject import Injection, inject
from rankscope_operator.settings import InjectionSettings, SidecarSettings
pod, hub = json.load(sys.stdin)
print(json.dumps(inject(pod, Injection(SidecarSettings(image="sidecar:1"), InjectionSettings(), *hub))))
"""


def with_the_released_sidecar(tenant, name, container):
    """Creates the pod as the release's webhook would leave it, and its sidecar runs the release's source."""
    version = released() / "core/rankscope/__init__.py"
    version.write_text(f'{version.read_text()}\n__version__ = "{RELEASED_VERSION}"\n')
    today = tenant.pod(name, container, dry_run="All")["spec"]["initContainers"][-1]
    variables = {variable["name"]: variable.get("value") for variable in today["env"]}
    host, address, port, ca = (variables.get(f"RANKSCOPE_HUB_{part}") for part in ("HOST", "ADDRESS", "PORT", "CA"))
    asked = json.dumps([pod_template(container), [host, address, int(port), ca]])
    pod = python_of(released(), "-c", INJECT_AS_RELEASED, stdin=asked)
    [sidecar] = pod["spec"]["initContainers"]
    sidecar["env"].append({"name": "PYTHONPATH", "value": python_path("/release")})
    sidecar["volumeMounts"].append({"name": "release", "mountPath": "/release", "readOnly": True})
    pod["spec"]["volumes"].append({"name": "release", "hostPath": {"path": str(released())}})
    pod["metadata"]["name"] = name
    tenant.core.create_namespaced_pod(tenant.name, pod)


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
