import json

import pytest

from rankscope.api.target import WorkloadKind
from rankscope.api.watch import WatchSpec
from rankscope.cluster.pods import parse_pods
from rankscope_operator.watches.adapters import surplus
from rankscope_operator.watches.membership import is_stopped, job_of, members
from tests.unit.operator.test_inject import injected, pod


@pytest.mark.parametrize(
    ("labels", "owner", "job"),
    [
        ({"batch.kubernetes.io/job-name": "a"}, None, "Job/a"),
        ({"batch.kubernetes.io/job-name": "a-0", "jobset.sigs.k8s.io/jobset-name": "a"}, None, "JobSet/a"),
        ({"training.kubeflow.org/job-name": "a"}, ("PyTorchJob", "a"), "PyTorchJob/a"),
        ({"training.kubeflow.org/job-name": "a"}, ("MPIJob", "a"), "MPIJob/a"),
        ({}, ("StatefulSet", "a"), "StatefulSet/a"),
        ({"pod-template-hash": "5d"}, ("ReplicaSet", "a-b-5d"), "Deployment/a-b"),
        ({}, None, "Pod/p"),
    ],
)
def test_each_pod_has_its_job(labels, owner, job):
    owners = [{"apiVersion": "v1", "kind": owner[0], "name": owner[1], "uid": "o"}] if owner else []
    metadata = {"name": "p", "uid": "u", "labels": labels, "ownerReferences": owners}
    [found] = parse_pods(json.dumps({"items": [{"metadata": metadata, "spec": {"containers": []}}]}).encode())
    assert f"{job_of(found).kind}/{job_of(found).name}" == job


def test_quiet_runs_push_out_none_with_findings():
    def session(number, owner="w"):
        metadata = {"name": str(number), "generation": 1, "creationTimestamp": f"{number}"}
        status = {"observedGeneration": 1, "phase": "Succeeded"}
        found = [{"type": "Hang", "message": "m", "evidence": "e", "nextStep": "n"}] if number < 3 else []
        return {"metadata": metadata | {"ownerReferences": [{"uid": owner}]}, "status": status | {"findings": found}}

    sessions, spec = (
        [*map(session, range(7)), session(3, "another")],
        WatchSpec(findings_history_limit=2, history_limit=2),
    )
    assert [one["metadata"]["name"] for one in surplus(sessions, "w", spec, unread={"4"})] == ["0", "3"]


@pytest.mark.parametrize(
    ("kind", "workload", "staying", "expected"),
    [
        ("Job", {"spec": {"parallelism": 4}}, 3, False),
        ("Job", {"spec": {"parallelism": 3}}, 3, True),
        ("Job", {"spec": {"parallelism": 4, "suspend": True}}, 0, True),
        ("RayCluster", {"spec": {"suspend": True}}, 0, True),
        ("StatefulSet", {"spec": {"replicas": 0}}, 0, True),
        ("StatefulSet", {"spec": {"replicas": 2}, "status": {"currentRevision": "a", "updateRevision": "a"}}, 1, False),
        ("StatefulSet", {"spec": {"replicas": 2}, "status": {"currentRevision": "a", "updateRevision": "b"}}, 1, True),
        (
            "PyTorchJob",
            {"spec": {"pytorchReplicaSpecs": {"W": {"replicas": 4}}, "elasticPolicy": {"minReplicas": 2}}},
            3,
            False,
        ),
    ],
)
def test_a_suspension_a_scale_down_and_a_rollout_are_stops_and_an_eviction_is_none(kind, workload, staying, expected):
    assert is_stopped(WorkloadKind(kind), workload | {"metadata": {}}, staying) == expected


@pytest.mark.parametrize(
    ("container", "labels", "expected"),
    [
        ({"command": ["sh", "-c", "pg_dump | gzip"]}, {}, False),
        ({}, {}, False),
        ({}, {"rankscope.dev/inject": "enabled"}, True),
        ({"args": ["sh", "-c", "PYTHONPATH=/app python3 train.py"]}, {}, True),
        ({"resources": {"limits": {"nvidia.com/gpu": 1}}}, {}, True),
    ],
)
def test_a_job_of_a_labelled_namespace_may_be_a_backup(container, labels, expected):
    template = pod({"name": "main"} | container, labels={"batch.kubernetes.io/job-name": "a"} | labels)
    template["metadata"] |= {"name": "p", "uid": "u"}
    [member] = members(parse_pods(json.dumps({"items": [injected(template)]}).encode()), None, [])
    assert member.may_train is expected
