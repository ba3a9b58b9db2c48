import pytest

from rankscope.api.target import WorkloadKind as Kind
from rankscope.api.watch import JobName
from rankscope.client.targets.inventory import Readiness, take_stock
from rankscope.cluster.workloads import list_paths
from tests.unit.operator.builders import pod

JOB, JOBSET = "batch.kubernetes.io/job-name", "jobset.sigs.k8s.io/jobset-name"
NOTHING = {kind: [] for kind in Kind if list_paths(kind, "")}


def workload(name, owner=None, status=None, **spec):
    metadata = {"name": name, "ownerReferences": [{"kind": owner}] if owner else []}
    return {"metadata": metadata, "spec": spec, "status": status}


def listed(objects, pods, watched=None):
    entries = take_stock(NOTHING | objects, pods, watched or {})
    return {entry.reference: len(entry.pods) for entry in entries if entry.looks_like_training and not entry.is_part}


def test_only_the_outermost_workload_is_listed():
    objects = {
        Kind.TRAIN_JOB: [workload("t")],
        Kind.JOB_SET: [workload("t", "TrainJob")],
        Kind.JOB: [workload("t-node-0", "JobSet"), workload("nightly-1", "CronJob")],
    }
    pods = [pod("a", labels={JOBSET: "t", JOB: "t-node-0"}), pod("b", labels={JOB: "nightly-1"}), pod("alone")]
    assert listed(objects, pods) == {"trainjob/t": 1, "job/nightly-1": 1, "pod/alone": 1}


def test_a_workload_that_cannot_be_listed_is_found_by_its_pods():
    objects = {Kind.JOB_SET: None, Kind.JOB: [workload("t-node-0", "JobSet")]}
    assert listed(objects, [pod(name, labels={JOBSET: "t", JOB: "t-node-0"}) for name in "ab"]) == {"jobset/t": 2}


@pytest.mark.parametrize(
    ("container", "trains"),
    [
        ({"command": ["nginx"]}, False),
        ({"command": ["torchrun", "train.py"]}, True),
        ({"resources": {"limits": {"nvidia.com/gpu": "8"}}}, True),
        ({"resources": {"limits": {"cpu": "8", "rdma/hca": "1"}}}, False),
    ],
)
def test_a_deployment_is_listed_only_if_it_may_train(container, trains):
    objects = {Kind.DEPLOYMENT: [workload("d", selector={"matchLabels": {"app": "d"}})]}
    assert bool(listed(objects, [pod("a", labels={"app": "d"}, injected=False, **container)])) == trains


@pytest.mark.parametrize(
    ("pods", "status", "readiness"),
    [
        ([{}, {}], None, Readiness.READY),
        ([{}], None, Readiness.PARTLY),
        ([{}, {"injected": False}], None, Readiness.PARTLY),
        ([{"injected": False}], None, Readiness.NOT_PREPARED),
        ([{"phase": "Pending"}], None, Readiness.NOT_RUNNING),
        ([{"phase": "Failed"}], None, Readiness.NOT_RUNNING),
        ([{"phase": "Succeeded"}], {"conditions": [{"type": "Complete", "status": "True"}]}, Readiness.ENDED),
    ],
)
def test_readiness(pods, status, readiness):
    made = [pod(str(at), labels={JOB: "j"}, **fields) for at, fields in enumerate(pods)]
    [job, *_] = take_stock(NOTHING | {Kind.JOB: [workload("j", status=status, parallelism=2)]}, made, {})
    assert job.readiness[0] is readiness


@pytest.mark.parametrize(
    ("nodes", "is_injected", "readiness"),
    [(1, True, Readiness.READY), (1, False, Readiness.PARTLY), (2, False, Readiness.READY)],
)
def test_a_train_job_s_launcher_needs_the_sidecar_only_as_one_of_its_nodes(nodes, is_injected, readiness):
    part = "jobset.sigs.k8s.io/replicatedjob-name"
    made = [pod(f"node-{at}", labels={JOBSET: "t", part: "node"}) for at in range(nodes)]
    made.append(pod("launcher", labels={JOBSET: "t", part: "launcher"}, injected=is_injected))
    [job, *_] = take_stock(NOTHING | {Kind.TRAIN_JOB: [workload("t", trainer={"numNodes": 2})]}, made, {})
    assert job.readiness[0] is readiness


def test_jobs_that_have_no_object_are_listed_in_place_of_their_pods():
    launch = ["torchrun", "--nnodes=3", "--master-addr=lead.ml", "train.py"]
    pods = [pod(f"sky-{at}", labels={"skypilot-cluster-name": "sky"}) for at in range(2)]
    pods += [pod(f"bare-{at}", command=launch) for at in range(2)] + [pod(f"node-{at}") for at in range(3)]
    watched = dict.fromkeys(["node-0", "node-1", "gone"], JobName(kind="SlurmJob", name="7"))
    found = listed({}, pods, watched)
    [shared] = [reference for reference in found if reference.startswith("rendezvous/lead-")]
    assert found == {"skycluster/sky": 2, shared: 2, "slurmjob/7": 2, "pod/node-2": 1}
    [entry] = [entry for entry in take_stock(NOTHING, pods, {}) if entry.reference == shared]
    assert entry.readiness == (Readiness.PARTLY, "2 of its 3 pods run and have the sidecar.")
