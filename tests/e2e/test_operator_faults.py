"""The controller, the webhook and the API server fail; the ProfileSession changes under a run."""

import contextlib
import json
import threading

import kubernetes
import pytest

from rankscope_operator.election.lease import DURATION_SECONDS
from tests.e2e import faults
from tests.e2e.faults import WINDOW
from tests.e2e.relay import is_upload
from tests.e2e.tenant import QUICK, SYSTEM, condition, impostor, outcomes, sleeper
from tests.waiting import eventually

SOLO = {"workload": {"kind": "Pod", "name": "solo"}}
PHASES = ("Pending", "Capturing", "Uploading")


@contextlib.contextmanager
def one_in_each_phase(tenant, relay, before_the_window=lambda: None):
    """Three pods, each with a ProfileSession named after the phase that it stays in until the block ends."""
    for phase in PHASES:
        tenant.pod(phase.lower())
    tenant.await_training(*(phase.lower() for phase in PHASES))
    relay.fault = lambda request: 503 if is_upload(request) else None
    destination = tenant.through(relay)

    def target(name, **more):
        return {"workload": {"kind": "Pod", "name": name}, **more}

    tenant.session("uploading", target("uploading"), destination=destination)
    tenant.await_phase("uploading", "Uploading")
    before_the_window()
    tenant.session("pending", target("pending", minPods=2, timeout="8s"))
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


@pytest.mark.long
def test_a_controller_is_frozen_in_each_phase_and_changes_nothing_when_it_wakes(tenant, relay):
    """It is frozen with a manifest on its way to the bucket, which arrives after its successor's."""
    sandbox, on_its_way, let_through = tenant.sandbox, threading.Event(), threading.Event()
    names = [*map(str.lower, PHASES), "finalizing"]

    def delay_the_first_manifest(request):
        if request.command == "PUT" and request.path.endswith("manifest.json") and not on_its_way.is_set():
            on_its_way.set()
            let_through.wait(120)
        return 503 if is_upload(request) and "/uploading/" in request.path and not is_frozen else None

    def finalize():
        relay.fault = delay_the_first_manifest
        tenant.session(
            "finalizing", {"workload": {"kind": "Pod", "name": "finalizing"}}, destination=tenant.through(relay)
        )
        assert on_its_way.wait(90)

    faults.await_standby(sandbox)
    tenant.pod("finalizing")
    first, controller, is_frozen = faults.active_pod(sandbox), faults.controller(sandbox), False
    with contextlib.ExitStack() as frozen:
        frozen.callback(let_through.set)
        with one_in_each_phase(tenant, relay, finalize):
            frozen.enter_context(faults.stopped(controller))
            is_frozen = True
        ended = {name: tenant.await_end(name) for name in names}
        assert faults.active_pod(sandbox)["metadata"]["name"] != first["metadata"]["name"]
        relay.answers.clear()
        let_through.set()
        assert eventually(lambda: [status for _, path, status in relay.answers if "manifest" in path]) == [412]
        manifests = {name: tenant.manifest(status) for name, status in ended.items()}

    eventually(lambda: not controller.is_running(), "the woken controller to end")
    assert "will stand by" in sandbox.logs(SYSTEM, first["metadata"]["name"], "controller")
    for name, status in ended.items():
        assert (outcomes(status), list(tenant.traces(status))) == ({name: "Captured"}, [0])
        assert (tenant.status(name), tenant.manifest(status)) == (status, manifests[name])
    tenant.assert_unharmed(*names)
    faults.await_standby(sandbox)


def test_a_controller_that_is_deleted_in_a_run_gives_the_lease_up_and_exits_cleanly(tenant):
    faults.await_standby(tenant.sandbox)
    tenant.session("waiting", {"workload": {"kind": "Pod", "name": "late"}})
    tenant.await_phase("waiting", "Pending")
    active, process = faults.active_pod(tenant.sandbox)["metadata"]["name"], faults.controller(tenant.sandbox)
    leases = kubernetes.client.CoordinationV1Api(tenant.core.api_client).list_namespaced_lease
    since = leases(SYSTEM).metadata.resource_version
    tenant.core.delete_namespaced_pod(active, SYSTEM)

    changes = kubernetes.watch.Watch().stream(leases, SYSTEM, resource_version=since, timeout_seconds=90)
    holders = (change["object"].spec.holder_identity for change in changes)
    assert not next(holder for holder in holders if holder != active)
    eventually(lambda: not process.is_running(), "the controller to end")
    assert "Traceback" not in tenant.sandbox.logs(SYSTEM, active, "controller")
    tenant.pod("late")
    assert tenant.await_end("waiting")["phase"] == "Succeeded"
    faults.await_standby(tenant.sandbox)


def test_a_status_that_another_controller_wrote_is_not_overwritten(tenant):
    tenant.session("late", {"workload": {"kind": "Pod", "name": "late"}})
    final = tenant.await_phase("late", "Pending") | {"phase": "Succeeded", "verdict": "another controller's"}
    del final["current"]
    patch = json.dumps([{"op": "replace", "path": "/status", "value": final}])
    tenant.kubectl("patch", "profilesession", "late", "--subresource=status", "--type=json", "-p", patch)
    tenant.pod("late", sleeper())

    eventually(lambda: f"{tenant.name}/late: Another controller has written" in faults.operator_logs(tenant.sandbox))
    assert tenant.status("late") == final | {"current": True}


def test_a_session_is_deleted_in_each_phase(tenant, relay):
    with one_in_each_phase(tenant, relay) as before:
        tenant.kubectl("delete", "prof", "--all", "--timeout=20s")

    for phase in ("Capturing", "Uploading"):
        eventually(lambda: "manifest.json" in tenant.keys(before[phase]["url"]))  # noqa: B023
        assert list(tenant.traces(before[phase])) == [0]
    assert tenant.succeed("after")["ranks"] == 3
    assert not tenant.keys(f"s3://profiles/{tenant.name}/pending/")
    tenant.assert_unharmed("pending", "capturing", "uploading")


@pytest.mark.long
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


@pytest.mark.long
def test_the_api_server_is_away(solo):
    faults.await_standby(solo.sandbox)
    restarts, term = faults.operator_restarts(solo.sandbox), faults.lease(solo.sandbox)["leaseTransitions"]
    solo.session("outage", SOLO, WINDOW)
    status = faults.await_window(solo, "outage", 0)
    with faults.away(solo.sandbox, "kube-apiserver"):
        faults.lasting(2 * DURATION_SECONDS)
        eventually(lambda: "manifest.json" in solo.keys(status["url"]), "the run to end with no API server")

    assert solo.await_end("outage")["phase"] == "Succeeded"
    solo.succeed("after", SOLO)
    solo.session("early", {"selector": {"matchLabels": {"app": "new"}}})
    eventually(lambda: "initContainers" in solo.pod("new", sleeper(), labels={"app": "new"}, dry_run="All")["spec"])
    assert (faults.operator_restarts(solo.sandbox), faults.lease(solo.sandbox)["leaseTransitions"]) == (restarts, term)
    solo.assert_unharmed("solo")
