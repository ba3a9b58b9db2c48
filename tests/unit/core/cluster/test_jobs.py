"""Which pods are one job. The labels and owners are those that each maker's source gives its pods."""

import msgspec
import pytest

from rankscope.api.target import Target
from rankscope.cluster.identities import identity_of
from rankscope.cluster.jobs import choose, jobs_of, would_join
from rankscope.cluster.pods import Pod
from rankscope.cluster.roles import in_rank_order
from rankscope.cluster.workloads import pod_set
from rankscope.records.job_identity import JobIdentity

JOB, JOBSET = "batch.kubernetes.io/job-name", "jobset.sigs.k8s.io/jobset-name"
WORKFLOW, NODE_SET = ("Workflow", "nightly-x7k2p"), ("NodeSet", "gpu")
TWO_NODES = "torchrun --nnodes=2 --master-addr=lead.ml.svc train.py"
SLURM = {"SLURM_JOB_ID": "12", "SLURMD_NODENAME": "gpu-0"}


def made(name, command="", env=None, labels=None, owner=None, status=None):
    """None in `env` stands for a value that only the kubelet can read."""
    variables = [
        {"name": key} | ({"valueFrom": {"fieldRef": {}}} if value is None else {"value": value})
        for key, value in (env or {}).items()
    ]
    sidecar = {"name": "rankscope", "env": [{"name": "RANKSCOPE_HUB_HOST", "value": "hub"}]}
    spec = {"containers": [{"name": "main", "command": command.split(), "env": variables}], "initContainers": [sidecar]}
    owners = [{"kind": owner[0], "name": owner[1]}] if owner else []
    metadata = {"name": name, "uid": name, "labels": labels or {}, "ownerReferences": owners}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": status or {}}, Pod)


def groups(*pods, **told):
    """Each job's pods, by their one-letter names."""
    jobs = jobs_of(pods, told)
    return sorted("".join(uid for uid in jobs if jobs[uid] == job) for job in set(jobs.values()))


@pytest.mark.parametrize(
    ("labels", "owner", "job"),
    [
        ({JOB: "a"}, None, "Job/a"),
        ({JOB: "a-0", JOBSET: "a"}, None, "JobSet/a"),
        ({"training.kubeflow.org/job-name": "a"}, ("PyTorchJob", "a"), "PyTorchJob/a"),
        ({"training.kubeflow.org/job-name": "a"}, ("MPIJob", "a"), "MPIJob/a"),
        ({}, ("StatefulSet", "a"), "StatefulSet/a"),
        ({"pod-template-hash": "5d"}, ("ReplicaSet", "a-b-5d"), "Deployment/a-b"),
        ({}, None, "Pod/p"),
        ({"skypilot-cluster-name": "a-3f2c", "ray-node-type": "head"}, None, "SkyCluster/a-3f2c"),
        ({"HPJob": "a"}, ("HyperPodPyTorchJob", "a"), "HyperPodPyTorchJob/a"),
        ({"scheduler.slinky.slurm.net/slurm-jobid": "12"}, None, "SlurmJob/12"),
        ({"scheduler.slinky.slurm.net/slurm-jobid": "12", JOB: "a"}, None, "Job/a"),
        ({"app.kubernetes.io/name": "slurmd"}, NODE_SET, "Pod/p"),
        ({"workflows.argoproj.io/workflow": "w"}, WORKFLOW, "Pod/p"),
        ({"execution-id": "w", "node-id": "n0"}, ("flyteworkflow", "w"), "Pod/p"),
        ({"execution-id": "w", "training.kubeflow.org/job-name": "w-n0-0"}, None, "PyTorchJob/w-n0-0"),
        ({"app.kubernetes.io/part-of": "metaflow", JOB: "t-x7k2p"}, None, "Job/t-x7k2p"),
    ],
)
def test_each_pod_has_its_job(labels, owner, job):
    [found] = jobs_of([made("p", labels=labels, owner=owner)], {}).values()
    assert f"{found.kind}/{found.name}" == job


def test_metaflow_s_control_task_and_skypilot_s_head_hold_the_first_rank():
    def parallel(part):
        labels = {JOBSET: "js-1", "jobset.sigs.k8s.io/replicatedjob-name": part}
        return made(f"js-1-{part}-0-0", labels=labels | {"batch.kubernetes.io/job-completion-index": "0"})

    sky = [made(f"a-{name}", labels={"ray-node-type": name.rstrip("1")}) for name in ("worker1", "head")]
    for pods in [parallel("worker"), parallel("control")], sky:
        assert in_rank_order(pods) == [(pods[1], 0), (pods[0], 1)]


@pytest.mark.parametrize(
    ("command", "variables", "expected"),
    [
        (TWO_NODES, {}, ("lead.ml.svc", "29500", "", 2)),
        ("torchrun --nnodes 2:4 --rdzv_endpoint 'Lead' --rdzv-id=7 a.py", {}, ("lead", "29400", "7", 2)),
        ('torchrun --nnodes=$(N) --rdzv-endpoint="${H}:$P"', {"N": "4", "H": "h", "P": "1"}, ("h", "1", "", 4)),
        ("torchrun a.py", {"PET_NNODES": "3", "PET_RDZV_ENDPOINT": "[fd00::1]:5"}, ("[fd00::1]", "5", "", 3)),
        ("accelerate launch --num_machines 2 --main_process_ip 10.0.0.1", {}, ("10.0.0.1", "29500", "", 2)),
        ("python a.py", {"MASTER_ADDR": "fd00::1", "MASTER_PORT": "7", "WORLD_SIZE": "2"}, ("[fd00::1]", "7", "", 0)),
        ("python a.py", {"MASTER_ADDR": "h", "WORLD_SIZE": "1"}, None),
        ("", {"MASTER_ADDR": "h", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "8"}, None),
        ("", {"MASTER_ADDR": "h", "WORLD_SIZE": "8", "GROUP_WORLD_SIZE": "1"}, None),
        ("torchrun --standalone --nnodes=2", {"MASTER_ADDR": "h"}, None),
        ("torchrun --nnodes=2 --master-addr=$(hostname -i)", {}, None),
        ("torchrun --nnodes=2 --master-addr=$LEAD", {}, None),
        ("torchrun --nnodes=2 --rdzv-endpoint=etcd --rdzv-id=$JOB", {}, None),
        ("", {"SLURM_JOB_ID": "12"}, None),
    ],
)
def test_a_command_s_rendezvous(command, variables, expected):
    found = identity_of(command, variables)
    assert (found and (found.host, found.port, found.run_id, found.pods)) == expected


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "0.0.0.0", "::1", None])
def test_pods_that_each_name_themselves_are_not_one_job(host):
    variables = {"MASTER_ADDR": host, "WORLD_SIZE": "2"}
    assert groups(made("a", env=variables), made("b", env=variables)) == ["a", "b"]


def test_a_rendezvous_is_its_host_its_port_and_its_id():
    store = "torchrun --nnodes=2 --rdzv-endpoint=etcd:2379 --rdzv-id="
    pods = [made("a", store + "1"), made("b", store + "1"), made("c", store + "2")]
    pods += [made("d", TWO_NODES), made("e", TWO_NODES + " --master-port=1"), made("f", TWO_NODES, labels={JOB: "j"})]
    assert groups(*pods) == ["ab", "c", "d", "e", "f"]


def test_a_master_that_calls_itself_localhost_joins_only_where_no_other_could():
    master = "torchrun --nnodes=2 --master-addr=localhost train.py"
    assert groups(made("a", master), made("b", TWO_NODES)) == ["ab"]
    assert groups(made("a", master), made("b", TWO_NODES), made("c", master)) == ["a", "b", "c"]
    assert groups(made("a", master), made("b", TWO_NODES), made("c", TWO_NODES)) == ["a", "bc"]
    assert groups(made("a", "torchrun --nproc-per-node=2 train.py"), made("b", TWO_NODES)) == ["a", "b"]


def test_a_workflow_s_steps_are_one_job_only_where_they_train_together():
    def step(name, command, owner=WORKFLOW):
        return made(name, f"/var/run/argo/argoexec emissary -- {command}", owner=owner)

    training = step("a", TWO_NODES), step("b", f"python fetch.py && {TWO_NODES}")
    tuning = [step(name, TWO_NODES.replace("train.py", "tune.py")) for name in "cd"]
    others = step("e", "python report.py"), step("f", "python report.py"), step("g", TWO_NODES, ("Workflow", "other"))
    assert groups(*training, *tuning, *others) == ["ab", "cd", "e", "f", "g"]


def test_ranks_tell_what_the_spec_hides():
    pods = [made(name, "sh start.sh") for name in "abc"]
    lead, own = JobIdentity(host="lead", port="1"), JobIdentity(host="c", port="1")
    assert groups(*pods) == ["a", "b", "c"]
    assert groups(*pods, a=lead, b=lead, c=own) == ["ab", "c"]
    assert jobs_of(pods, {"c": own})["c"].kind == "Pod"


def test_two_slurm_jobs_on_one_node_set():
    pods = [made(name, owner=NODE_SET) for name in "abcde"]
    first, second = identity_of("", SLURM | {"SLURM_STEP_NUM_NODES": "3"}), JobIdentity("13")
    told = {"a": first, "b": first, "c": second, "d": second}
    assert groups(*pods, **told) == ["ab", "cd", "e"]
    wanted = pod_set(Target.model_validate({"workload": {"kind": "SlurmJob", "name": "12"}}), None)
    assert choose(wanted, pods, told) == (pods[:2], 3)


@pytest.mark.parametrize(("host", "start"), [("lead.ml.svc", "lead-"), ("10.0.0.7", "10-0-0-7-"), ("a_" * 100, "a-a-")])
def test_a_rendezvous_can_be_a_target_before_its_pods_exist(host, start):
    pod = made("a", TWO_NODES.replace("lead.ml.svc", host))
    [job] = jobs_of([pod], {}).values()
    assert job.name.startswith(start) and Target.model_validate({"workload": job.as_json()})
    assert would_join(pod, job) and not would_join(made("b", "torchrun train.py"), job)


@pytest.mark.parametrize("ended", ["ab", "abc", "abd", "abcd"])
def test_the_pods_of_an_earlier_attempt_do_not_split_the_next(ended):
    hosts = {"a": "localhost", "b": "lead", "c": "localhost", "d": "lead"}
    pods = [
        made(name, f"torchrun --nnodes=2 --master-addr={host}", status={"phase": "Failed"} if name in ended else None)
        for name, host in hosts.items()
    ]
    assert groups(*pods) == ["abcd"]


def test_an_unrelated_master_that_has_ended_is_left_alone():
    old = made("a", "torchrun --nnodes=2 --master-addr=localhost", status={"phase": "Succeeded"})
    master = made("b", "torchrun --nnodes=2 --master-addr=localhost")
    assert groups(old, master, made("c", TWO_NODES)) == ["a", "bc"]


def test_a_service_is_the_same_with_and_without_its_namespace():
    hosts = {"a": "lead", "b": "lead.ml.svc", "c": "lead.ml.svc.cluster.local"}
    assert groups(*(made(name, f"torchrun --nnodes=3 --master-addr={host}") for name, host in hosts.items())) == ["abc"]


def test_the_ranks_know_better_than_a_placeholder_or_a_shared_endpoint():
    placeholder = [made(name, env={"MASTER_ADDR": "localhost", "WORLD_SIZE": "2"}) for name in "ab"]
    assert groups(*placeholder, **dict.fromkeys("ab", JobIdentity(host="lead", port="29500"))) == ["ab"]

    shared = [made(name, env={"PET_NNODES": "2", "PET_RDZV_ENDPOINT": "etcd:2379"}) for name in "abcd"]
    told = {name: JobIdentity(host="etcd", port="2379", run_id=str(name in "ab"), pods=2) for name in "abcd"}
    assert groups(*shared, **told) == ["ab", "cd"]
