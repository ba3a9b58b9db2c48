"""A ProfileWatch over real jobs. Its thresholds are high, since other tests take this machine's cores."""

import json
import time

from bench.watch.running import is_explained, moment, plant
from tests.e2e import faults
from tests.e2e.tenant import condition, trainer_container
from tests.waiting import eventually

TRIGGERS = {"slowdown": {"percent": 60}, "straggler": {"percent": 35}, "hang": {"after": "10s"}}
DOUBLES = {"STEP": "0.2", "LOSS": "1.5"}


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


def test_a_night_with_a_slowdown_a_restart_a_hang_and_a_crash(tenant, cluster):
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

    faults.kill(faults.controller(cluster))
    (control / "fault").unlink()
    mended = time.time()
    slow = await_incident(tenant, "Slowdown", has_ended)
    assert slow["resolution"] == "Recovered"
    assert abs(moment(slow["start"]) - float((control / "onset").read_text())) < 5
    assert abs(moment(slow["end"]) - mended) < 5

    def has_the_steps_after_it():
        steps = json.loads(tenant.read(slow["url"], "incident.json"))["steps"]
        return steps[0][0] < moment(slow["start"]) - 5 and steps[-1][0] > moment(slow["end"]) + 3

    eventually(has_the_steps_after_it, "the steps before and after", every=1)
    assert b"<svg" in tenant.read(slow["url"], "report.html")

    plant(control, "wait_for_a_file", 1)
    hang = await_incident(tenant, "Hang")
    assert (hang["rank"], hang["where"]["function"]) == (1, "wait_for_a_file"), hang
    assert "all_reduce" in hang["verdict"] and "default group" in hang["verdict"]
    (control / "fault").unlink()
    assert await_incident(tenant, "Hang", has_ended)["resolution"] == "Withdrawn"
    tenant.assert_unharmed(*pods)

    plant(control, "raise_an_error", 1)
    crash = await_incident(tenant, "Crash")
    assert (crash["rank"], crash["pod"], crash["where"]["function"]) == (1, pods[1], "raise_an_error"), crash
    page = tenant.read(crash["url"], "report.html").decode()
    assert "&lt;b&gt;Tried" in page and "<b>Tried" not in page and "<svg" in page
    await_state(tenant, "train", "Crashed")

    assert [one["type"] for one in tenant.watched("all")["incidents"]] == ["Crash", "Hang", "Slowdown"]
    assert len(tenant.get("profilesessions")["items"]) == 2
    events = tenant.events("all")
    assert sorted(one.reason for one in events) == ["Crash", "Hang", "HangWithdrawn", "Slowdown", "SlowdownEnded"]
    assert all("Report: s3://" in one.message for one in events)


def test_a_rank_that_is_late_from_the_start_is_named_and_its_end_is_no_crash(tenant):
    script = "echo log_slowly 0 > $CONTROL/fault; exec " + " ".join(
        trainer_container(ranks=2, script="job.py")["command"]
    )
    tenant.pod("late", trainer_container(env=DOUBLES, command=["sh", "-c", script]))
    tenant.pod("other", labels={"rankscope.dev/inject": "enabled", "role": "other"})
    tenant.watch("all", triggers=TRIGGERS, selector={"matchLabels": {"role": "trainer"}})

    late = await_incident(tenant, "Straggler")
    assert (late["rank"], late["cause"], late["where"]["function"]) == (0, "Host", "log_slowly"), late
    assert [job["workload"]["name"] for job in tenant.watched("all")["jobs"]] == ["late"]

    (tenant.control("late") / "stop").touch()
    assert (faults.ending(tenant, "late", "trainer"), faults.ending(tenant, "late", "rankscope")) == (0, 0)
    assert await_incident(tenant, "Straggler", has_ended)["resolution"] == "JobEnded"
    assert len(tenant.watched("all")["incidents"]) == 1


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
