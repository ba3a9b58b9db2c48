"""What waiting costs, and what a namespace may hold. bench/control.py measures what a flood costs another tenant."""

import json

from rankscope_operator.fairness import SPEC_BYTES
from tests.e2e.conftest import LIMITS
from tests.e2e.tenant import SESSIONS, condition, sleeper
from tests.waiting import eventually


def create(tenant, kind, plural, name, spec):
    body = {"apiVersion": "/".join(SESSIONS), "kind": kind, "metadata": {"name": name}, "spec": spec}
    tenant.custom.create_namespaced_custom_object(*SESSIONS, tenant.name, plural, body)


def reasons(tenant, plural):
    """Why each is ready or not, once all have a status."""

    def found():
        items = tenant.custom.list_namespaced_custom_object(*SESSIONS, tenant.name, plural)["items"]
        is_settled = all(item.get("status", {}).get("conditions") for item in items)
        return is_settled and {item["metadata"]["name"]: condition(item["status"], "Ready")["reason"] for item in items}

    return eventually(found, f"a status on all {plural}")


def job_lookups(sandbox):
    """Nothing else in the cluster asks for a RayJob."""
    lines = sandbox.kubectl("get", "--raw=/metrics").stdout.splitlines()
    counts = (
        line for line in lines if line.startswith("apiserver_request_total") and '"rayjobs"' in line and '"GET"' in line
    )
    return sum(int(line.split()[-1]) for line in counts)


def test_waiting_sessions_ask_nothing_until_a_pod_comes_and_one_too_many_is_refused(tenant, tenants):
    tenant.stub_crd("ray.io/v1", "RayJob", "rayjobs")
    before = job_lookups(tenant.sandbox)
    for number in range(LIMITS["sessions"] - 1):
        tenant.session(f"idle-{number}", {"workload": {"kind": "RayJob", "name": f"absent-{number}"}})
    tenant.session("wanted")
    assert set(reasons(tenant, "profilesessions").values()) == {"WaitingForPods"}

    refused = tenant.capture("one-too-many")
    assert condition(refused, "Stalled")["reason"] == "LimitExceeded"
    assert f"limits.sessions allows {LIMITS['sessions']}" in condition(refused, "Stalled")["message"]
    neighbour = tenants()
    assert (
        condition(neighbour.capture("own", {"workload": {"kind": "Job", "name": "none"}, "timeout": "4s"}), "Ready")[
            "reason"
        ]
        == "NoPods"
    )
    # One look each, and one more when the namespace's watch has begun.
    assert 0 < job_lookups(tenant.sandbox) - before <= 2 * LIMITS["sessions"]

    tenant.pod("late")
    assert tenant.await_end("wanted")["phase"] == "Succeeded"
    tenant.edit("one-too-many", runId="2")
    assert tenant.await_end("one-too-many")["phase"] == "Succeeded"


def test_the_largest_selectors_work_until_they_fill_the_namespace_s_share(tenant):
    values = [f"{number:063}" for number in range(1023)]
    terms = [{"key": "role", "operator": "In", "values": [*values, "wanted"]}] * 20
    target = {"selector": {"matchExpressions": terms}}
    fit = SPEC_BYTES // len(json.dumps(target, separators=(",", ":")))
    for number in range(fit + 1):
        tenant.session(f"large-{number}", target)
    assert list(reasons(tenant, "profilesessions").values()) == [*["WaitingForPods"] * fit, "LimitExceeded"]
    assert "Select pods by a label" in condition(tenant.status(f"large-{fit}"), "Stalled")["message"]

    assert "initContainers" in tenant.pod("wanted", sleeper(), labels={"role": "wanted"})["spec"]
    tenant.await_status("large-0", lambda status: status["pods"]["matched"] == 1)


def test_a_watch_or_schedule_beyond_the_limit_starts_when_another_is_deleted(tenant):
    schedule = {"schedule": "0 0 1 1 *", "template": {"spec": {"target": {"workload": {"kind": "Job", "name": "a"}}}}}
    for kind, limit, spec, working in (
        ("ProfileWatch", "watches", {}, "Watching"),
        ("ProfileSchedule", "schedules", schedule, "Scheduled"),
    ):
        plural = f"profile{limit}"
        for number in range(LIMITS[limit]):
            create(tenant, kind, plural, f"early-{number}", spec)
        assert set(reasons(tenant, plural).values()) == {working}
        create(tenant, kind, plural, "late", spec)
        assert reasons(tenant, plural)["late"] == "LimitExceeded"
        tenant.kubectl("delete", plural, "early-0")
        eventually(lambda: reasons(tenant, plural)["late"] == working, f"the late {kind} to start")  # noqa: B023
        tenant.kubectl("delete", plural, "--all", "--wait=false")
