"""ProfileSchedules and metrics, on the real API server and controller."""

import json
import urllib.request
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e import faults
from tests.e2e.tenant import QUICK, Tenant, condition, sleeper, trainer_container
from tests.waiting import eventually

JOB = {"selector": {"matchLabels": {"role": "trainer"}}}
NEVER_SOON = f"0 0 1 {(datetime.now(UTC).month + 5) % 12 + 1} *"


def schedule(name, line=NEVER_SOON, session=None, **spec):
    template = {"metadata": {"labels": {"team": "ml"}}, "spec": {"target": JOB, "window": QUICK, **(session or {})}}
    spec = {"schedule": line, "template": template, **spec}
    return {"apiVersion": "rankscope.dev/v1alpha1", "kind": "ProfileSchedule", "metadata": {"name": name}, "spec": spec}


def await_schedule(tenant, name, wanted=bool):
    def current():
        found = tenant.get("profsched", name)
        status = found["status"]
        return status["observedGeneration"] == found["metadata"]["generation"] and wanted(status) and status

    return eventually(current, lambda: json.dumps(tenant.get("profsched", name)["status"], indent=1), every=0.25)


def take_turn(tenant, name, minutes_ago):
    """Owe the schedule a turn that has just passed, as a short absence of the controller would."""
    turn = datetime.now(UTC) - timedelta(minutes=minutes_ago)
    stamp, patch = f"{turn:%Y-%m-%dT%H:%M:00Z}", ["patch", "profsched", name, "--type=merge", "-p"]
    tenant.kubectl(*patch, json.dumps({"spec": {"schedule": f"{turn.minute} {turn.hour} * * *"}}))
    await_schedule(tenant, name)
    tenant.kubectl(*patch, json.dumps({"status": {"nextScheduleTime": stamp}}), "--subresource=status")
    return await_schedule(tenant, name, lambda status: status.get("lastTurn", {}).get("time") == stamp)


def sessions(tenant):
    return {item["metadata"]["name"]: item for item in tenant.get("prof")["items"]}


def scrape(cluster, role):
    pod = faults.active_pod(cluster) if role == "controller" else faults.operator_pods(cluster, role)[0]
    with urllib.request.urlopen(f"http://{pod['status']['podIP']}:8081/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return {(item.name, *sorted(item.labels.values())): item.value for family in families for item in family.samples}


@pytest.fixture(scope="module")
def idle(cluster):
    """A namespace with no pod and an every-minute schedule, whose first turn comes while other tests run."""
    tenant = Tenant(cluster)
    tenant.apply(schedule("minutely", "* * * * *"))
    yield tenant
    tenant.kubectl("delete", "profsched", "--all")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("61 * * * *", "the minute"),
        ("0 0 1 13 *", "the month"),
        ("0 22-2 * * *", "low to high"),
        ("every night", "five fields"),
        ("*/90 * * * *", "under 60"),
        ("0 0 30 2 *", "no such day"),
    ],
)
def test_a_bad_line_is_refused_when_applied(idle, line, complaint):
    refusal = idle.apply(schedule("bad", line), check=False).stderr
    assert "spec.schedule" in refusal and complaint in refusal


def test_a_long_name_and_a_bad_template_are_refused(idle):
    assert "at most 52" in idle.apply(schedule("n" * 53), check=False).stderr
    long = schedule("bad", session={"window": {"duration": "5m"}})
    assert "spec.template.spec.window.duration" in idle.apply(long, check=False).stderr


def test_what_only_the_controller_can_know_stalls_until_it_is_fixed(idle):
    for spec, reason in [
        ({"timeZone": "Mars/Olympus"}, "UnknownTimeZone"),
        ({"line": "0 0 30,31 2 *"}, "InvalidSchedule"),
    ]:
        idle.apply(schedule("odd", **spec))
        stalled = condition(await_schedule(idle, "odd"), "Stalled")
        assert (stalled["status"], stalled["reason"]) == ("True", reason)
    idle.apply(schedule("odd", "*/15 9-17 * JAN-dec mon-fri", timeZone="Asia/Kolkata"))
    assert condition(await_schedule(idle, "odd"), "Ready")["status"] == "True"


def test_a_job_that_became_slower_raises_a_regression(cluster, idle, tenant):
    before = scrape(cluster, "controller")
    tenant.pod("fast")
    tenant.apply(schedule("nightly", session={"window": QUICK | {"duration": "2s"}}, successfulHistoryLimit=0))
    tenant.await_training("fast")
    first = take_turn(tenant, "nightly", 6)["active"]
    await_schedule(tenant, "nightly", lambda status: status.get("baseline") == first)
    good = tenant.status(first)
    assert scrape(cluster, "controller")["rankscope_sidecars_connected",] >= 1

    tenant.kubectl("delete", "pod", "fast", "--wait=false")
    tenant.pod("slow", trainer_container(env={"SLOW_RANK": "0"}))
    tenant.await_training("slow")
    second = take_turn(tenant, "nightly", 5)["active"]
    status = await_schedule(tenant, "nightly", lambda status: status["lastRun"]["name"] == second)
    regression = condition(status, "Regression")
    assert (regression["status"], regression["reason"], status["baseline"]) == ("True", "DataLoading", first)
    eventually(lambda: any(e.reason == "Regression" and "data loading" in e.message for e in tenant.events("nightly")))
    kept = sessions(tenant)
    assert set(kept) == {first, second}
    assert (kept[second]["spec"]["baseline"], kept[second]["metadata"]["labels"]["team"]) == ({"name": first}, "ml")

    after, series = scrape(cluster, "controller"), ("nightly", tenant.name)
    grown = {key: value - before.get(key, 0) for key, value in after.items()}
    assert grown["rankscope_runs_total", "Succeeded"] == grown["rankscope_step_seconds_count",] == 2
    assert grown["rankscope_findings_total", "Regression"] == after["rankscope_schedule_regression", *series] == 1
    assert after["rankscope_schedule_step_seconds", *series] == tenant.status(second)["stepMicros"] / 1e6
    assert ("rankscope_webhook_seconds_bucket", "0.05") in scrape(cluster, "webhook")

    stored = tenant.keys(good["url"])
    tenant.apply(schedule("nightly", session={"runId": "afresh"}, successfulHistoryLimit=0, findingsHistoryLimit=0))
    eventually(lambda: not sessions(tenant), "the old template's runs to be pruned")
    assert "manifest.json" in stored and tenant.keys(good["url"]) == stored
    tenant.kubectl("delete", "profsched", "nightly")
    eventually(lambda: ("rankscope_schedule_stalled", *series) not in scrape(cluster, "controller"))


def test_pyspy_is_for_an_author_who_may_and_runs_do_not_overlap(tenant):
    tenant.kubectl("create", "role", "profiler", "--verb=*", "--resource=profileschedules")
    tenant.kubectl("create", "role", "debugger", "--verb=patch", "--resource=pods/ephemeralcontainers")
    tenant.kubectl("create", "rolebinding", "profilers", "--role=profiler", "--user=editor", "--user=admin")
    tenant.kubectl("create", "rolebinding", "debuggers", "--role=debugger", "--user=admin")
    tenant.pod("plain", sleeper(), labels={})
    body = json.dumps(schedule("stacks", session={"collectors": {"pyspy": {}}, "target": JOB | {"minPods": 2}}))

    def apply(user):
        return tenant.kubectl("apply", f"--as={user}", "-f-", stdin=body, check=False)

    eventually(lambda: "pods/ephemeralcontainers" in apply("editor").stderr)
    eventually(lambda: apply("admin").returncode == 0)
    eventually(lambda: tenant.get("pod", "plain")["status"]["phase"] == "Running")
    waiting = take_turn(tenant, "stacks", 6)["active"]
    assert "pyspy" in sessions(tenant)[waiting]["spec"]["collectors"]
    assert take_turn(tenant, "stacks", 5)["lastTurn"]["result"] == "LastRunNotEnded"
    assert list(sessions(tenant)) == [waiting]
    tenant.kubectl("delete", "profsched", "stacks")


def test_a_turn_comes_by_the_clock_and_is_skipped_without_a_job(idle):
    status = await_schedule(idle, "minutely", lambda status: "lastTurn" in status)
    assert status["lastTurn"]["result"] == "JobNotRunning"
    assert "JobNotRunning" in idle.kubectl("get", "profsched", "minutely").stdout
    eventually(lambda: "JobNotRunning" in {event.reason for event in idle.events("minutely")})
    assert not sessions(idle)
