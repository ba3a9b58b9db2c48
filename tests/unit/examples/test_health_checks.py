"""The health checks of the GitOps examples, in real Lua and CEL, over the statuses that the controller writes."""

from datetime import UTC, datetime

import celpy
import pytest
import yaml
from lupa.lua51 import LuaRuntime  # the version that Argo CD's interpreter implements

from rankscope import names
from rankscope.api.status import Phase, Reason, Status
from rankscope.api.watch import WatchStatus
from rankscope.run.decisions.status import with_phase
from rankscope.watch.status import with_conditions
from rankscope_operator.schedules.decision import decide
from rankscope_sandbox import assets

MESSAGE = "What happened."
VERDICTS = {
    Phase.PENDING: (Reason.WAITING_FOR_PODS, "Progressing", "InProgress"),
    Phase.CAPTURING: (Reason.CAPTURING, "Progressing", "InProgress"),
    Phase.UPLOADING: (Reason.UPLOADING, "Progressing", "InProgress"),
    Phase.SUCCEEDED: (Reason.SUCCEEDED, "Healthy", "Current"),
    Phase.PARTIALLY_SUCCEEDED: (Reason.PARTIALLY_SUCCEEDED, "Degraded", "Failed"),
    Phase.FAILED: (Reason.NO_PODS, "Degraded", "Failed"),
}


def example(path):
    return yaml.safe_load((assets.examples() / path).read_text())


def session(status, generation=1):
    return {"metadata": {"generation": generation}, "status": status.as_json()}


def in_phase(phase):
    return with_phase(Status(observed_generation=1), phase, VERDICTS[phase][0], MESSAGE, 1e9, {})


def argo(resource, kind="ProfileSession"):
    script = example("argocd/health-patch.yaml")["data"][f"resource.customizations.health.{names.GROUP}_{kind}"]
    lua = LuaRuntime()
    lua.execute("string, math, io, os = nil")  # Argo CD withholds the standard libraries
    lua.globals().obj = lua.table_from(resource, recursive=True)
    return dict(lua.execute(script))


def flux(resource):
    """In the order of Flux's StatusEvaluator: the generation, then inProgress, failed and current."""
    [check] = example("flux/sessions.yaml")["spec"]["healthCheckExprs"]
    assert (check["apiVersion"], check["kind"]) == (f"{names.GROUP}/{names.VERSION}", "ProfileSession")
    if resource["status"]["observedGeneration"] != resource["metadata"]["generation"]:
        return "InProgress"
    cel = celpy.Environment()
    variables = {name: celpy.json_to_cel(value) for name, value in resource.items()}
    for field, verdict in [("inProgress", "InProgress"), ("failed", "Failed"), ("current", "Current")]:
        holds = cel.program(cel.compile(check.get(field, "false"))).evaluate(variables)
        assert isinstance(holds, celpy.celtypes.BoolType)
        if holds:
            return verdict
    return "InProgress"


@pytest.mark.parametrize("phase", Phase)
def test_each_phase_has_its_health(phase):
    _, by_argo, by_flux = VERDICTS[phase]
    assert argo(session(in_phase(phase))) == {"status": by_argo, "message": MESSAGE}
    assert flux(session(in_phase(phase))) == by_flux


@pytest.mark.parametrize("phase", Phase)
def test_the_status_of_an_earlier_spec_is_not_believed(phase):
    edited = session(in_phase(phase), generation=2)
    assert (argo(edited)["status"], flux(edited)) == ("Progressing", "InProgress")


@pytest.mark.parametrize("status", [Status(), Status(observed_generation=1)], ids=["the default", "no phase"])
def test_a_session_that_has_not_begun_is_in_progress(status):
    assert (argo(session(status))["status"], flux(session(status))) == ("Progressing", "InProgress")


def test_argo_copes_with_no_status_at_all():
    assert argo({"metadata": {"generation": 1}})["status"] == "Progressing"


@pytest.mark.parametrize(
    ("spec", "health"), [({}, "Healthy"), ({"suspend": True}, "Suspended"), ({"timeZone": "Mars/Olympus"}, "Degraded")]
)
def test_each_state_of_a_schedule_has_its_health(spec, health):
    now, schedule = datetime(2026, 1, 1, tzinfo=UTC), example("profileschedule.yaml")
    schedule["metadata"] |= {"generation": 1, "creationTimestamp": now.isoformat()}
    schedule["spec"] |= spec
    assert argo(schedule, "ProfileSchedule")["status"] == "Progressing"
    schedule["status"] = decide(schedule, [], now).status.as_json()
    assert argo(schedule, "ProfileSchedule")["status"] == health


@pytest.mark.parametrize(("is_stalled", "health"), [(False, "Healthy"), (True, "Degraded")])
def test_a_watch_is_healthy_whatever_its_jobs_do(is_stalled, health):
    watch = example("profilewatch.yaml")
    watch["metadata"]["generation"] = 1
    assert argo(watch, "ProfileWatch")["status"] == "Progressing"
    told = {"Healthy": (False, "r", "m"), "Ready": (not is_stalled, "r", "m"), "Stalled": (is_stalled, "r", "m")}
    watch["status"] = with_conditions(WatchStatus(), 1, 0, **told).as_json()
    assert argo(watch, "ProfileWatch")["status"] == health
