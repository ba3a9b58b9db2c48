"""The controller, the webhook and the API server fail; the ProfileSession changes under a run."""

import contextlib

from tests.e2e import faults
from tests.e2e.faults import WINDOW
from tests.e2e.relay import is_upload
from tests.e2e.tenant import QUICK, condition, impostor, outcomes, sleeper
from tests.waiting import eventually

SOLO = {"workload": {"kind": "Pod", "name": "solo"}}
PHASES = ("Pending", "Capturing", "Uploading")


@contextlib.contextmanager
def one_in_each_phase(tenant, relay):
    """Three pods, each with a ProfileSession named after the phase that it stays in until the block ends."""
    for phase in PHASES:
        tenant.pod(phase.lower())
    tenant.await_training(*(phase.lower() for phase in PHASES))
    relay.fault = lambda request: 503 if is_upload(request) else None
    destination = tenant.through(relay)

    def target(name, **more):
        return {"workload": {"kind": "Pod", "name": name}, **more}

    tenant.session("pending", target("pending", minPods=2, timeout="15s"))
    tenant.session("uploading", target("uploading"), destination=destination)
    tenant.await_phase("uploading", "Uploading")
    tenant.session("capturing", target("capturing"), WINDOW)
    yield {phase: tenant.await_phase(phase.lower(), phase) for phase in PHASES}
    relay.reset()


def test_the_controller_is_killed_in_each_phase(tenant, relay):
    with one_in_each_phase(tenant, relay) as before:
        faults.kill(faults.controller(tenant.sandbox))

    for phase in PHASES:
        status = tenant.await_end(phase.lower())
        assert (outcomes(status), list(tenant.traces(status))) == ({phase.lower(): "Captured"}, [0])
    assert tenant.status("uploading")["url"] == before["Uploading"]["url"]
    tenant.assert_unharmed("pending", "capturing", "uploading")


def test_a_session_is_deleted_in_each_phase(tenant, relay):
    with one_in_each_phase(tenant, relay) as before:
        tenant.kubectl("delete", "prof", "--all", "--timeout=20s")

    for phase in ("Capturing", "Uploading"):
        eventually(lambda: "manifest.json" in tenant.keys(before[phase]["url"]))  # noqa: B023
        assert list(tenant.traces(before[phase])) == [0]
    assert tenant.succeed("after")["ranks"] == 3
    assert not tenant.keys(f"s3://profiles/{tenant.name}/pending/")
    tenant.assert_unharmed("pending", "capturing", "uploading")


def test_a_session_is_edited_in_each_phase(tenant, relay):
    with one_in_each_phase(tenant, relay) as before:
        for phase in PHASES:
            tenant.edit(phase.lower(), runId="2", target={"minPods": 1}, window=QUICK, destination=None)

    for phase, runs in zip(PHASES, (1, 2, 2), strict=True):
        status = tenant.await_end(phase.lower())
        assert (status["phase"], tenant.manifest(status)["spec"]["runId"]) == ("Succeeded", "2")
        keys = tenant.keys(f"s3://profiles/{tenant.name}/{phase.lower()}/")
        assert sum(key.endswith("manifest.json") for key in keys) == runs
    for phase in ("Capturing", "Uploading"):
        assert list(tenant.traces(before[phase])) == [0]
    tenant.assert_unharmed("pending", "capturing", "uploading")


def test_a_pod_delivers_and_ends_while_there_is_no_controller(tenant):
    tenant.pod("large", impostor("big", 80))
    tenant.session("alone", window=WINDOW)
    status = faults.await_window(tenant, "alone", 0)
    with faults.stopped(controller := faults.controller(tenant.sandbox)):
        eventually(lambda: list(tenant.sandbox.volume(tenant.name, "large", "rankscope-c0").glob("*.json")))
        tenant.kubectl("delete", "pod", "large", "--timeout=60s")
        assert "pods/large/report.json" in tenant.keys(status["url"])
        faults.kill(controller)

    status = tenant.await_end("alone")
    assert (status["phase"], list(tenant.traces(status))) == ("Succeeded", [0])


def test_pods_are_admitted_while_the_webhook_is_down(tenant):
    with faults.scaled_to_zero(tenant.sandbox, "webhook"):
        assert "initContainers" not in tenant.pod("unnoticed", sleeper())["spec"]
    status = tenant.capture("after")
    assert outcomes(status) == {"unnoticed": "NotInjected"}
    assert "while the webhook was down" in condition(status, "Stalled")["message"]


def test_the_api_server_is_away(solo):
    restarts = faults.operator_restarts(solo.sandbox)
    solo.session("outage", SOLO, WINDOW)
    status = faults.await_window(solo, "outage", 0)
    with faults.away(solo.sandbox, "kube-apiserver"):
        faults.lasting(30)
        eventually(lambda: "manifest.json" in solo.keys(status["url"]), "the run to end with no API server")

    assert solo.await_end("outage")["phase"] == "Succeeded"
    solo.succeed("after", SOLO)
    solo.session("early", {"selector": {"matchLabels": {"app": "new"}}})
    eventually(lambda: "initContainers" in solo.pod("new", sleeper(), labels={"app": "new"}, dry_run="All")["spec"])
    assert faults.operator_restarts(solo.sandbox) == restarts
    solo.assert_unharmed("solo")
