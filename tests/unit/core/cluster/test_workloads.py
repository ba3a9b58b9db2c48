import msgspec
import pytest

from rankscope.api.target import Selector, Target
from rankscope.cluster.pods import Pod
from rankscope.cluster.roles import in_rank_order
from rankscope.cluster.workloads import may_be_first_pod, pod_set
from tests.unit.operator.builders import pod

JOB = {"spec": {"parallelism": 4}}


@pytest.mark.parametrize(
    ("kind", "spec", "size"),
    [
        ("Job", {"parallelism": 8, "completions": 4}, 4),
        ("PyTorchJob", {"pytorchReplicaSpecs": {"Master": {}, "Worker": {"replicas": 3}}}, 4),
        ("PyTorchJob", {"pytorchReplicaSpecs": {"Worker": {"replicas": 8}}, "elasticPolicy": {"minReplicas": 2}}, 2),
        ("MPIJob", {"mpiReplicaSpecs": {"Launcher": {"replicas": 1}, "Worker": {"replicas": 4}}}, 4),
        ("MPIJob", {"runLauncherAsWorker": True, "mpiReplicaSpecs": {"Launcher": {}, "Worker": {"replicas": 4}}}, 5),
        ("MPIJob", {"runLauncherAsWorker": True, "mpiReplicaSpecs": {"Launcher": {}}}, 1),
        (
            "JobSet",
            {"replicatedJobs": [{"name": "launcher", "template": JOB}, {"name": "w", "replicas": 2, "template": JOB}]},
            8,
        ),
        ("TrainJob", {"trainer": {"numNodes": 4}}, 4),
        ("TrainJob", {"runtimeRef": {"name": "torch"}}, None),
        ("LeaderWorkerSet", {"replicas": 2, "leaderWorkerTemplate": {"size": 3}}, 6),
        ("RayCluster", {"workerGroupSpecs": [{"replicas": 2, "numOfHosts": 2}, {"replicas": 1}]}, 5),
        ("VolcanoJob", {"tasks": [{"name": "mpimaster", "replicas": 1}, {"name": "worker", "replicas": 2}]}, 2),
        ("HyperPodPyTorchJob", {"replicaSpecs": [{"replicas": 4, "spares": 2}]}, 4),
        ("HyperPodPyTorchJob", {"replicaSpecs": [{"replicas": 4}], "elasticPolicy": {"minReplicas": 2}}, 2),
        ("Deployment", {"replicas": 3, "selector": {"matchLabels": {"a": "b"}}}, 3),
    ],
)
def test_a_workload_s_size(kind, spec, size):
    assert pod_set(Target.model_validate({"workload": {"kind": kind, "name": "x"}}), {"spec": spec}).size == size


@pytest.mark.parametrize(
    ("operator", "values", "text", "matching"),
    [
        ("In", ["x", "y"], "k in (x,y)", [True, False, False]),
        ("NotIn", ["x"], "k notin (x)", [False, True, True]),
        ("Exists", None, "k", [True, True, False]),
        ("DoesNotExist", None, "!k", [False, False, True]),
    ],
)
def test_selectors(operator, values, text, matching):
    selector = Selector.model_validate({"matchExpressions": [{"key": "k", "operator": operator, "values": values}]})
    assert str(selector) == text
    assert [selector.matches(labels) for labels in ({"k": "x"}, {"k": "z"}, {})] == matching


@pytest.mark.parametrize(
    ("container", "ranks"),
    [
        ({"command": ["torchrun", "--nproc-per-node=8", "a.py"]}, 8),
        ({"command": ["sh", "-c", "exec torchrun --nproc_per_node 4 a.py"]}, 4),
        ({"args": ["--nproc-per-node=$(N)"], "env": [{"name": "N", "value": "2"}]}, 2),
        ({"command": ["torchrun", "a.py"], "env": [{"name": "PET_NPROC_PER_NODE", "value": "2"}]}, 2),
        ({"command": ["python", "a.py"], "env": [{"name": "PET_NPROC_PER_NODE", "value": "2"}]}, None),
        ({"command": ["torchrun", "--nproc-per-node=gpu"]}, None),
        ({"command": ["sh", "-c", "torchrun --nproc-per-node=1 a.py; torchrun --nproc-per-node=8 b.py"]}, None),
    ],
)
def test_how_many_ranks_torchrun_starts(container, ranks):
    assert pod("a", **container).launched_ranks == ranks


def replica(kind, index):
    labels = {"training.kubeflow.org/replica-type": kind, "training.kubeflow.org/replica-index": str(index)}
    return pod(f"job-{kind}-{index}", labels=labels)


@pytest.mark.parametrize(
    ("pods", "places"),
    [
        ([replica("worker", 2), replica("worker", 0), replica("master", 0)], [3, 1, 0]),
        ([replica("worker", 1), replica("launcher", 0), replica("worker", 0)], [1, None, 0]),
        ([pod("w-10"), pod("w-9")], [1, 0]),
    ],
)
def test_a_pod_s_place(pods, places):
    placed = {item.metadata.name: place for item, place in in_rank_order(pods)}
    assert [placed[item.metadata.name] for item in pods] == places


@pytest.mark.parametrize(("own", "places"), [({}, [None, 0]), ({"training.kubeflow.org/replica-index": "0"}, [0, 1])])
def test_mpi_operator_s_launcher_holds_a_rank_only_where_it_runs_as_a_worker(own, places):
    role, index = "training.kubeflow.org/job-role", "training.kubeflow.org/replica-index"
    launcher = pod("j-launcher-x7k2p", labels={role: "launcher"} | own)
    worker = pod("j-worker-0", labels={role: "worker", index: str(places[1])})
    assert in_rank_order([worker, launcher]) == list(zip([launcher, worker], places, strict=True))


@pytest.mark.parametrize(
    ("kind", "name", "pod", "labels", "expected"),
    [
        ("StatefulSet", "train", "train-0", {}, True),
        ("Deployment", "a" * 70, "a" * 58 + "x7z7f", {}, True),
        ("RayJob", "train", "shared-head", {"ray.io/cluster": "shared"}, True),
        ("Deployment", "train", "shared-head", {"ray.io/cluster": "shared"}, False),
        ("RayJob", "train", "other-0", {}, False),
    ],
)
def test_only_some_pods_can_be_the_first_of_a_workload_that_is_absent(kind, name, pod, labels, expected):
    target = Target.model_validate({"workload": {"kind": kind, "name": name}})
    assert may_be_first_pod(target, pod, labels) is expected


@pytest.mark.parametrize(
    ("trainer", "sidecar", "setup", "limit"),
    [(8, 2, 0, 10), (8, 2, 9, 11), (0, 2, 0, 2), (0, 0, 3, 3), (0, 0, 0, None)],
)
def test_a_pod_s_disk_limit_counts_its_native_sidecars_and_its_largest_init_container(trainer, sidecar, setup, limit):
    def container(amount, **fields):
        return {"name": "c", "resources": {"limits": {"ephemeral-storage": str(amount)}} if amount else {}, **fields}

    before = [container(sidecar, restartPolicy="Always"), container(setup)]
    spec = {"containers": [container(trainer)], "initContainers": before}
    assert msgspec.convert({"metadata": {"name": "p", "uid": "p"}, "spec": spec}, Pod).storage_limit == limit
