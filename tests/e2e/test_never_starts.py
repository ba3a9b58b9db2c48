"""Jobs that the cluster does not start, or ends, under the real API server and its controllers."""

import json

import pytest

from bench.watch.running import moment
from tests.e2e.conftest import PRICE
from tests.e2e.tenant import pod_template, trainer_container
from tests.e2e.test_watch import TRIGGERS, await_incident, await_state
from tests.e2e.test_watch_truth import await_steps, python
from tests.waiting import eventually

STEPS = """
import time, torch
optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).parameters(), lr=0.1)
while True:
    optimizer.step()
    time.sleep(0.1)
"""


def job(name, container=None, **template):
    retries = 1000 if "restartPolicy" in template else 0
    spec = {"backoffLimit": retries, "template": pod_template(container or python("-c", STEPS), **template)}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def pod_of(tenant, name):
    [pod] = eventually(lambda: tenant.get("pods", "-l", f"job-name={name}")["items"], f"the pod of {name}")
    return pod["metadata"]["name"]


def test_each_job_that_does_not_start_says_why_in_the_watch_and_to_the_doctor(tenant, rankscope):
    no_secret = trainer_container() | {"envFrom": [{"secretRef": {"name": "tracker"}}]}
    fails = {"name": "fetch", "image": "python", "command": ["python", "-c", "raise SystemExit(3)"]}
    tenant.apply(
        job("no-node", nodeSelector={"pool": "none"}),
        job("no-secret", no_secret),
        job("no-data", initContainers=[fails], restartPolicy="OnFailure"),
    )
    refusal = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/4 nodes match."}
    patch = json.dumps({"status": {"conditions": [refusal]}})  # the sandbox has no kube-scheduler to write it
    tenant.kubectl("patch", "pod", pod_of(tenant, "no-node"), "--subresource=status", "-p", patch)
    pod_of(tenant, "no-secret"), pod_of(tenant, "no-data")
    quota = {"metadata": {"name": "few"}, "spec": {"hard": {"pods": "3"}}}
    tenant.apply({"apiVersion": "v1", "kind": "ResourceQuota", **quota})
    eventually(lambda: tenant.get("resourcequota", "few").get("status"), "the quota to be counted")
    tenant.apply(job("no-quota", python("-c", STEPS) | {"resources": {"limits": {"nvidia.com/gpu": "2"}}}))
    tenant.watch("all", triggers=TRIGGERS)

    causes = {
        "no-node": "has no node. Unschedulable: 0/4 nodes match.",
        "no-secret": "CreateContainerConfigError",
        "no-data": "its init container fetch exits with code 3",
        "no-quota": "exceeded quota: few",
    }
    for name, cause in causes.items():
        assert cause in await_state(tenant, name, "Queued")["note"]
        checks = json.loads(rankscope.run("doctor", f"job/{name}", "-n", tenant.name, "-o", "json").stdout)["checks"]
        assert cause in next(check["message"] for check in checks if check["name"] == "pods")
    assert not tenant.watched("all")["incidents"]

    created = moment(tenant.get("job/no-quota")["metadata"]["creationTimestamp"])

    def report():
        return json.loads(rankscope("report", "job/no-quota", "-n", tenant.name, "--json"))

    tenant.await_watch("all", lambda status: all(job.get("url") for job in status["jobs"]))
    held = report()
    assert (held["state"], list(held["time"]), moment(held["timeSince"])) == ("Queued", ["Queued"], created)

    tenant.kubectl("delete", "resourcequota", "few")
    await_steps(tenant, "no-quota")
    assert "note" not in await_state(tenant, "no-quota", "Healthy")
    life = eventually(lambda: (life := report())["state"] == "Healthy" and life, "its start in the bucket", every=1)
    [container] = tenant.get("pod", pod_of(tenant, "no-quota"))["status"]["containerStatuses"]
    assert life["time"]["Queued"] == pytest.approx(moment(container["state"]["running"]["startedAt"]) - created, abs=2)
    losses = {loss["part"]: loss for loss in life["losses"]}
    assert (life["price"], life["gpus"], losses["Queued"].get("money")) == (PRICE, 2, None)
    assert losses["Starting"]["money"] == pytest.approx(
        2 * losses["Starting"]["seconds"] * PRICE["gpuHour"] / 3600, abs=3
    )


@pytest.mark.long
def test_an_eviction_and_a_deadline_are_crashes_that_say_whose_fault_they_are(tenant):
    tenant.watch("all", triggers=TRIGGERS)
    # Both ignore SIGTERM, as the first process of a container does, and are killed with their sidecars.
    tenant.apply(job("drained", terminationGracePeriodSeconds=40), job("late", terminationGracePeriodSeconds=5))
    await_steps(tenant, "drained"), await_steps(tenant, "late")

    pod = pod_of(tenant, "drained")
    tenant.core.create_namespaced_pod_eviction(pod, tenant.name, {"metadata": {"name": pod}})
    tenant.kubectl("patch", "job/late", "-p", '{"spec": {"activeDeadlineSeconds": 1}}')
    evicted = await_incident(tenant, "Crash", lambda crash: crash["workload"]["name"] == "drained")
    assert (evicted["fault"], evicted["retryMayHelp"], evicted["pod"]) == ("Cluster", True, pod)
    assert "was evicted" in evicted["verdict"]
    late = await_incident(tenant, "Crash", lambda crash: crash["workload"]["name"] == "late")
    assert (late["fault"], late["retryMayHelp"]) == ("Limit", False) and "deadline" in late["verdict"]
