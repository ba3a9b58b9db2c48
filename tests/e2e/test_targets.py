"""Which pods are injected and found, and what each is told when it cannot be captured."""

import contextlib

import pytest
from kubernetes.client import ApiException

from tests.e2e.tenant import INJECT, QUICK, Tenant, condition, outcomes, pod_template, sleeper, trainer_container
from tests.waiting import eventually


def is_injected(pod):
    return [container["name"] for container in pod["spec"].get("initContainers", ())][-1:] == ["rankscope"]


def test_the_three_ways_in_and_the_way_out(tenants):
    plain, labelled = tenants(), tenants(INJECT)
    disabled = {"rankscope.dev/inject": "disabled"}

    def injects(tenant, labels):
        return is_injected(tenant.pod("probe", sleeper(), labels=labels, dry_run="All"))

    assert not injects(plain, {})
    assert injects(plain, INJECT)
    of_a_job = {"batch.kubernetes.io/job-name": "train"}
    assert injects(labelled, of_a_job) and injects(labelled, INJECT)
    assert not injects(labelled, {})
    assert not injects(labelled, of_a_job | disabled)
    plain.session("early", {"selector": {"matchLabels": {"app": "wanted"}}})
    eventually(lambda: injects(plain, {"app": "wanted"}))
    assert not injects(plain, {"app": "other"})
    assert not injects(plain, {"app": "wanted"} | disabled)
    plain.edit("early", target={"timeout": "1s"})
    status = plain.await_end("early")
    assert (status["phase"], condition(status, "Stalled")["reason"]) == ("Failed", "NoPods")
    eventually(lambda: not injects(plain, {"app": "wanted"}), "a finished ProfileSession to inject no more")


@pytest.fixture(scope="module")
def shared(cluster):
    tenant = Tenant(cluster)
    yield tenant
    tenant.close()


@pytest.mark.parametrize(
    ("workload", "label"),
    [
        ({"kind": "Job"}, "batch.kubernetes.io/job-name"),
        ({"kind": "PyTorchJob"}, "training.kubeflow.org/job-name"),
        ({"kind": "MPIJob"}, "training.kubeflow.org/job-name"),
        ({"kind": "JobSet"}, "jobset.sigs.k8s.io/jobset-name"),
        ({"kind": "TrainJob"}, "jobset.sigs.k8s.io/jobset-name"),
        ({"kind": "LeaderWorkerSet"}, "leaderworkerset.sigs.k8s.io/name"),
        ({"kind": "RayCluster"}, "ray.io/cluster"),
        ({"kind": "HyperPodPyTorchJob"}, "HPJob"),
        ({"kind": "SkyCluster"}, "skypilot-cluster-name"),
        ({"kind": "VolcanoJob"}, "volcano.sh/job-name"),
        ({"kind": "Job", "apiVersion": "batch.volcano.sh/v1alpha1"}, "volcano.sh/job-name"),
    ],
)
def test_each_kind_of_workload_injects_and_finds_its_pods(shared, workload, label):
    name = workload["kind"].lower() + ("-volcano" if "apiVersion" in workload else "")
    shared.session(name, {"workload": workload | {"name": name}})
    eventually(lambda: is_injected(shared.pod(name, sleeper(), labels={label: name}, dry_run="All")))
    shared.pod(name, sleeper(), labels={label: name}, nodeSelector={"never": "scheduled"})
    status = shared.await_status(name, lambda status: status.get("results"))
    assert outcomes(status) == {name: "NotRunning"}
    shared.kubectl("delete", "prof", name)


def test_a_ray_job_is_found_through_its_cluster(shared):
    shared.stub_crd("ray.io/v1", "RayJob", "rayjobs")
    job = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "tune"}}
    job["spec"] = {"rayClusterSpec": {"workerGroupSpecs": [{"replicas": 3}]}}
    eventually(lambda: shared.apply(job | {"status": {"rayClusterName": "tune-x7k2p"}}, check=False).returncode == 0)

    shared.session("tune", {"workload": {"kind": "RayJob", "name": "tune"}})
    labels = {"ray.io/cluster": "tune-x7k2p"}
    eventually(lambda: is_injected(shared.pod("worker", sleeper(), labels=labels, dry_run="All")))
    shared.pod("worker", sleeper(), labels=labels, nodeSelector={"never": "scheduled"})
    status = shared.await_status("tune", lambda status: status.get("results"))
    assert "1 found, 0 ready, 3 wanted" in condition(status, "Reconciling")["message"]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
def test_a_session_that_comes_before_its_workload(tenant, kind):
    tenant.session("early", {"workload": {"kind": kind, "name": "model"}}, QUICK | {"delay": "6s"})
    tenant.await_phase("early", "Pending")
    spec = {"replicas": 1, "selector": {"matchLabels": {"role": "trainer"}}}
    spec["template"] = pod_template(labels={}, restartPolicy="Always")
    tenant.apply({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "model"}, "spec": spec})
    status = tenant.await_end("early")
    assert (status["phase"], status["ranks"]) == ("Succeeded", 1)


def test_every_pod_has_an_outcome_that_says_what_to_do(tenant):
    tenant.pod("trains")
    tenant.pod("came-first", sleeper(), labels={})
    tenant.pod("no-torch", sleeper())
    tenant.pod("pending", sleeper(), nodeSelector={"never": "scheduled"})
    tenant.pod("own-daemon", sleeper() | {"env": [{"name": "KINETO_IPC_SOCKET_DIR", "value": "/tmp"}]})
    tenant.pod("head", sleeper(), labels={"ray.io/node-type": "head"})
    tenant.await_training("trains")

    status = tenant.capture("mixed", {"selector": {"matchLabels": {"role": "trainer"}}, "timeout": "3s"})

    assert status["phase"] == "PartiallySucceeded"
    assert outcomes(status) == {
        "trains": "Captured",
        "came-first": "NotInjected",
        "no-torch": "NoProcess",
        "pending": "NotRunning",
        "own-daemon": "Conflict",
        "head": "NoRank",
    }
    assert [result["pod"] for result in status["results"]][-2:] == ["trains", "head"]
    messages = {result["pod"]: result["message"] for result in status["results"]}
    assert "rankscope.dev/inject: enabled" in messages["came-first"]
    assert "sshd" in messages["no-torch"]
    assert "KINETO_IPC_SOCKET_DIR" in messages["own-daemon"]
    assert {pod["pod"]: pod["outcome"] for pod in tenant.manifest(status)["pods"]} == outcomes(status)


def test_pods_that_can_never_be_captured_fail_the_run_without_the_timeout(tenant):
    tenant.pod("came-first", sleeper(), labels={})
    status = tenant.capture("late")
    assert (status["phase"], outcomes(status)) == ("Failed", {"came-first": "NotInjected"})
    assert condition(status, "Ready")["status"] == "False"
    eventually(lambda: ("Warning", "NoPodReady") in [(event.type, event.reason) for event in tenant.events("late")])


def test_two_containers_with_one_pid_and_spawned_loader_workers_under_the_restricted_level(tenants):
    tenant = tenants({"pod-security.kubernetes.io/enforce": "restricted"})

    def restricted(user):
        return {"runAsUser": user, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}

    tenant.pod(
        "pair",
        trainer_container(securityContext=restricted(1000), env={"USER": "a"}),
        trainer_container(
            "other", securityContext=restricted(2000), env={"RANK": "1", "SPAWNED_WORKERS": "1", "USER": "b"}
        ),
        securityContext={"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    )
    eventually(lambda: len(list(tenant.control("pair").glob("step-*"))) == 2, "both containers to train")

    status = tenant.succeed("pair", window=QUICK)

    traces = [item for item in tenant.manifest(status)["artifacts"] if item["path"].endswith(".pt.trace.json.gz")]
    assert sorted(item["container"] for item in traces) == ["other", "trainer"]
    assert sorted(item["rank"] for item in traces) == [0, 1]
    tenant.assert_unharmed("pair")


@pytest.mark.parametrize(
    ("limit", "injected"),
    [
        ({"type": "Container", "maxLimitRequestRatio": {"cpu": "3", "memory": "2"}}, True),
        ({"type": "Container", "min": {"cpu": "200m"}, "max": {"cpu": "500m", "memory": "256Mi"}}, True),
        ({"type": "Container", "max": {"memory": "100Mi"}}, False),
        ({"type": "Pod", "max": {"memory": "400Mi"}}, True),
        ({"type": "Pod", "max": {"memory": "110Mi"}}, False),
    ],
)
def test_a_pod_that_passes_its_limit_range_still_does(tenant, limit, injected):
    tenant.apply({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "rule"}, "spec": {"limits": [limit]}})
    resources = {"requests": {"cpu": "250m", "memory": "80Mi"}, "limits": {"cpu": "500m", "memory": "100Mi"}}

    def admitted():
        with contextlib.suppress(ApiException):  # until the webhook has seen the LimitRange
            return is_injected(tenant.pod("probe", sleeper() | {"resources": resources}, dry_run="All")) == injected

    eventually(admitted)
