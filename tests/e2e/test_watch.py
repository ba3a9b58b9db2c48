"""A ProfileWatch over real jobs. Its thresholds are high, since other tests take this machine's cores."""

import json
import time

import pytest

from bench.watch.running import is_explained, moment, plant
from tests.e2e import faults
from tests.e2e.monitoring import IS_INSTALLED, LINKS, MISSING, monitored
from tests.e2e.tenant import condition, trainer_container
from tests.waiting import eventually

TRIGGERS = {"slowdown": {"percent": 60}, "straggler": {"percent": 35}, "hang": {"after": "10s"}}
DOUBLES = {"STEP": "0.2", "LOSS": "1.5"}
LEAKS_AND_DIVERGES = """
import itertools, os, resource, time, torch
resource.setrlimit(resource.RLIMIT_NOFILE, (2000, 2000))
model, kept = torch.nn.Linear(2, 1), []
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in itertools.count():
    kept += [open(os.devnull) for _ in range(3 * (step < 600))]
    model(torch.full((2,), 1.0 if step < 100 else float("nan"))).backward()
    optimizer.step(); time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def monitoring(cluster, tmp_path_factory):
    if not IS_INSTALLED:
        pytest.skip(MISSING)
    with monitored(cluster, tmp_path_factory.mktemp("monitoring")) as running:
        yield running


def assert_alerted(monitoring, tenant, incident):
    alert, job = monitoring.await_alert(tenant.name, f"Rankscope{incident['type']}"), incident["workload"]
    told = alert["annotations"]
    assert (alert["labels"]["kind"], alert["labels"]["workload"]) == (job["kind"], job["name"])
    assert told["summary"].startswith(f"{job['kind']} {tenant.name}/{job['name']} ")
    assert told["summary"].endswith(f": rank {incident['rank']} on node {incident['node']}.")
    assert told["report"] == incident["url"].replace("s3://profiles", LINKS) + "report.html"
    assert told["description"].endswith(f"top -n {tenant.name}") and told["session"] == incident.get("session", "")
    return monitoring.await_slack(told["summary"])


def top(rankscope, tenant, *words):
    return json.loads(rankscope("top", *words, "-n", tenant.name, "-o", "json"))


def faulty_from_the_start(fault, ranks):
    command = " ".join(trainer_container(ranks=ranks, script="job.py")["command"])
    return trainer_container(env=DOUBLES, command=["sh", "-c", f"echo {fault} 0 > $CONTROL/fault; exec {command}"])


def await_state(tenant, name, state):
    def has_it(status):
        return next(
            (job for job in status.get("jobs", ()) if (job["workload"]["name"], job["state"]) == (name, state)), None
        )

    return tenant.await_watch("all", has_it)


def await_incident(tenant, kind, wanted=is_explained):
    def found(status):
        return next((one for one in status.get("incidents", ()) if one["type"] == kind and wanted(one)), None)

    return tenant.await_watch("all", found)


def has_ended(incident):
    return incident.get("announced") == "Ended"


def test_a_night_with_a_slowdown_a_restart_a_hang_and_a_crash(tenant, cluster, monitoring, rankscope):
    tenant.watch("all", triggers=TRIGGERS)
    pods = tenant.job("train", pods=2, ranks=1, env=DOUBLES, script="job.py")
    job, control = await_state(tenant, "train", "Healthy"), tenant.control(pods[1])
    assert (job["workload"]["kind"], job["ranks"]) == ("Job", 2) and job["stepMicros"] >= 200_000
    assert "train Healthy" in tenant.kubectl("get", "profilewatch").stdout
    assert not tenant.get("profilesessions")["items"]

    plant(control, "decode_slowly", 1)
    slow = await_incident(tenant, "Slowdown")
    assert (slow["rank"], slow["pod"], slow["cause"]) == (1, pods[1], "DataLoading"), slow
    assert slow["where"]["function"] == "decode_slowly" and "slower than it was" in slow["verdict"]
    assert tenant.status(slow["session"])["phase"] == "Succeeded"
    assert condition(tenant.watched("all"), "Healthy")["status"] == "False"
    assert_alerted(monitoring, tenant, slow)
    eventually(
        lambda: not monitoring.empty_dashboard_queries(tenant.name),
        lambda: monitoring.empty_dashboard_queries(tenant.name),
        every=1,
    )

    faults.kill(faults.controller(cluster))
    (control / "fault").unlink()
    fixed = time.time()
    slow = await_incident(tenant, "Slowdown", has_ended)
    assert slow["resolution"] == "Recovered"
    assert abs(moment(slow["start"]) - float((control / "onset").read_text())) < 5
    assert abs(moment(slow["end"]) - fixed) < 5

    def has_the_steps_after_it():
        steps = json.loads(tenant.read(slow["url"], "incident.json"))["steps"]
        return steps[0][0] < moment(slow["start"]) - 5 and steps[-1][0] > moment(slow["end"]) + 3

    eventually(has_the_steps_after_it, "the steps before and after", every=1)
    assert b"<svg" in tenant.read(slow["url"], "report.html")

    plant(control, "wait_for_a_file", 1)
    hang = await_incident(tenant, "Hang")
    assert (hang["rank"], hang["where"]["function"]) == (1, "wait_for_a_file"), hang
    assert "all_reduce" in hang["verdict"] and "default group" in hang["verdict"]
    assert_alerted(monitoring, tenant, hang)
    [job] = top(rankscope, tenant)["jobs"]
    assert (job["state"], job["gpus"], job["lostGpuHoursPerDay"], job["loss"]["rank"]) == ("Hung", 2, 48, 1)
    (control / "fault").unlink()
    assert await_incident(tenant, "Hang", has_ended)["resolution"] == "Withdrawn"
    tenant.assert_unharmed(*pods)

    plant(control, "raise_an_error", 1)
    crash = await_incident(tenant, "Crash")
    assert (crash["rank"], crash["pod"], crash["where"]["function"]) == (1, pods[1], "raise_an_error"), crash
    page = tenant.read(crash["url"], "report.html").decode()
    assert "&lt;b&gt;Tried" in page and "<b>Tried" not in page and "<svg" in page
    await_state(tenant, "train", "Crashed")
    text = assert_alerted(monitoring, tenant, crash)["text"]
    assert f"Reason: {crash['reason']}." in text and "Tried" not in text
    # Each was told once, though the controller was killed in the first.
    told = [(one["labels"]["alertname"], one["status"]) for one in monitoring.alerts(tenant.name)]
    assert [name for name, status in told if status == "firing"] == [
        "RankscopeSlowdown",
        "RankscopeHang",
        "RankscopeCrash",
    ]
    [node] = top(rankscope, tenant, "nodes")["nodes"]
    assert (node["node"], [one["type"] for one in node["faults"]]) == (crash["node"], ["Crash", "Slowdown"])

    assert [one["type"] for one in tenant.watched("all")["incidents"]] == ["Crash", "Hang", "Slowdown"]
    assert len(tenant.get("profilesessions")["items"]) == 2
    events = tenant.events("all")
    assert sorted(one.reason for one in events) == ["Crash", "Hang", "HangWithdrawn", "Slowdown", "SlowdownEnded"]
    assert all("Report: s3://" in one.message for one in events)

    [listed] = tenant.watched("all")["jobs"]
    eventually(lambda: b'"Crashed"' in tenant.read(listed["url"], "job.json"), "the job's end in the bucket", every=1)
    created = moment(tenant.get("job/train")["metadata"]["creationTimestamp"])
    tenant.kubectl("delete", "job/train", "profilewatch/all")
    tenant.kubectl("delete", "profilesessions", "--all")
    life = json.loads(rankscope("report", "job/train", "-n", tenant.name, "--json"))
    assert (life["state"], moment(life["timeSince"]), len(life["incidents"])) == ("Crashed", created, 3)
    assert sum(life["time"].values()) == pytest.approx(moment(life["timeUntil"]) - created, abs=1)
    # The failover cost it nothing: all but the hang that was withdrawn is in steps.
    stepped = moment(crash["start"]) - created - life["time"].get("Queued", 0) - life["time"]["Starting"]
    assert life["time"]["Training"] >= stepped - (moment(crash["start"]) - moment(hang["start"])) - 5, life["time"]
    assert b"Goodput" in tenant.read(life["url"], "report.html")
    [week, *_] = json.loads(rankscope("report", "-n", tenant.name, "--json"))["weeks"]
    assert (week["namespace"], week["jobs"]) == (tenant.name, 1) and not tenant.get("profilesessions")["items"]


def test_a_leak_and_a_loss_of_nan_are_alerted_and_cost_goodput(tenant, monitoring):
    tenant.watch("all", triggers=TRIGGERS)
    tenant.pod("sick", trainer_container(command=["python", "-c", LEAKS_AND_DIVERGES]))
    for kind, severity in ("WastedSteps", "critical"), ("MemoryGrowth", "warning"):
        incident = await_incident(tenant, kind, lambda incident: incident.get("url"))
        alert = monitoring.await_alert(tenant.name, f"Rankscope{kind}")
        assert (alert["labels"]["workload"], alert["labels"]["severity"]) == ("sick", severity)
        assert alert["annotations"]["report"] == incident["url"].replace("s3://profiles", LINKS) + "report.html"
        assert monitoring.await_slack(alert["annotations"]["summary"])

    def figure(name, labels=""):
        found = monitoring.query(f'rankscope_job_{name}{{namespace="{tenant.name}"{labels}}}')
        return float(found[0]["value"][1]) if found else 0

    def is_as_in_the_status():
        [job] = tenant.watched("all")["jobs"]
        redone = figure("time_seconds", ',part="Redone"')
        return redone >= 5 and (figure("goodput_ratio"), redone) == (job["goodput"], job["time"]["Redone"])

    eventually(is_as_in_the_status, "the wasted steps in the job's series", every=1)


@pytest.mark.long
def test_a_rank_that_is_late_from_the_start_is_named_and_its_end_is_no_crash(tenant, monitoring, rankscope):
    tenant.pod("late", faulty_from_the_start("log_slowly", ranks=2))
    tenant.pod("other", labels={"rankscope.dev/inject": "enabled", "role": "other"})
    tenant.watch("all", triggers=TRIGGERS, selector={"matchLabels": {"role": "trainer"}})

    late = await_incident(tenant, "Straggler")
    assert (late["rank"], late["cause"], late["where"]["function"]) == (0, "Host", "log_slowly"), late
    assert [job["workload"]["name"] for job in tenant.watched("all")["jobs"]] == ["late"]
    assert_alerted(monitoring, tenant, late)
    tenant.await_watch("all", lambda status: status["jobs"][0].get("loss", {}).get("session"))
    [job] = top(rankscope, tenant)["jobs"]
    assert (job["loss"]["session"], job["loss"]["where"]["function"]) == (late["session"], "log_slowly")
    assert (
        job["lostGpuHoursPerDay"] == pytest.approx(48 * job["loss"]["share"], abs=0.01) and job["loss"]["share"] > 0.3
    )
    [_, row] = rankscope("top", "-n", tenant.name).splitlines()
    assert row.split()[:3] == ["pod/late", "Straggling", "2"] and "log_slowly" in row

    (tenant.control("late") / "stop").touch()
    assert (faults.ending(tenant, "late", "trainer"), faults.ending(tenant, "late", "rankscope")) == (0, 0)
    assert await_incident(tenant, "Straggler", has_ended)["resolution"] == "JobEnded"
    assert len(tenant.watched("all")["incidents"]) == 1


def test_a_loss_that_all_ranks_have_had_from_the_start_counts_and_a_survey_names_its_line(tenant, rankscope):
    tenant.pod("starved", faulty_from_the_start("decode_slowly", ranks=1))
    tenant.watch("all", triggers=TRIGGERS)
    loss = tenant.await_watch("all", lambda status: next(iter(status.get("jobs", ())), {}).get("loss"))
    assert loss["basis"] == "Loader" and 0.3 < loss["share"] < 0.8 and not tenant.get("profilesessions")["items"]

    tenant.watch("all", triggers=TRIGGERS, survey=True)
    tenant.await_watch("all", lambda status: status["jobs"][0].get("loss", {}).get("session"))
    [job] = top(rankscope, tenant)["jobs"]
    assert (job["state"], job["loss"]["basis"], job["loss"]["where"]["function"]) == (
        "Healthy",
        "Capture",
        "decode_slowly",
    )
    assert job["loss"]["share"] == pytest.approx(loss["share"], abs=0.15)
    assert len(tenant.get("profilesessions")["items"]) == 1 and not tenant.watched("all")["incidents"]


def test_a_pod_s_deletion_is_a_crash_and_a_job_s_is_none(tenant):
    tenant.watch("all", triggers=TRIGGERS)
    pods = {name: tenant.job(name, pods=2, ranks=1, script="job.py") for name in ("deleted", "evicted")}
    tenant.await_watch(
        "all", lambda status: [bool(job.get("stepMicros")) for job in status.get("jobs", ())] == [True] * 2
    )
    tenant.kubectl("delete", "job/deleted", f"pod/{pods['evicted'][1]}", "--wait=false")

    crash = await_incident(tenant, "Crash")
    assert (crash["workload"]["name"], crash["pod"], crash["reason"]) == ("evicted", pods["evicted"][1], "Vanished")
    await_state(tenant, "deleted", "Ended")
    assert [one["type"] for one in tenant.watched("all")["incidents"]].count("Crash") == 1


def test_pyspy_in_a_template_needs_the_right_to_add_ephemeral_containers(tenant):
    tenant.kubectl("create", "rolebinding", "editors", "--clusterrole=edit", "--user=editor")

    def apply(**spec):
        watch = {"apiVersion": "rankscope.dev/v1alpha1", "kind": "ProfileWatch", "metadata": {"name": "all"}}
        return tenant.kubectl("apply", "--as=editor", "-f-", stdin=json.dumps(watch | {"spec": spec}), check=False)

    eventually(lambda: apply().returncode == 0, "the role to be granted")
    assert "pods/ephemeralcontainers" in apply(template={"spec": {"collectors": {"pyspy": {}}}}).stderr
    assert "from 10s to 24h" in apply(triggers={"hang": {"after": "1s"}}).stderr
