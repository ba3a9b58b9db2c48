import json

import pytest

from rankscope.api.target import WorkloadKind
from rankscope.api.watch import WatchSpec
from rankscope.cluster.pods import parse_page, parse_to_keep
from rankscope.records.job_identity import JobIdentity
from rankscope_operator.watches.adapters import surplus
from rankscope_operator.watches.membership import Membership, is_stopped
from rankscope_sidecar.watch import last_words
from tests.unit.core.cluster.test_jobs import NODE_SET, WORKFLOW, made
from tests.unit.operator.test_inject import injected, pod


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
    [member] = Membership().members(
        parse_page(json.dumps({"items": [injected(template)]}).encode()).items, {}, None, []
    )
    assert member.may_train is expected


def jobs(membership, pods, told):
    return [member.job.kind for member in membership.members(pods, told, None, [])]


def test_a_pod_stays_in_its_rendezvous_when_its_sidecar_and_its_peers_have_gone():
    membership, pods = Membership(), [made("a"), made("b")]
    assert jobs(membership, pods, {}) == ["Pod", "Pod"]
    assert jobs(membership, pods, dict.fromkeys("ab", JobIdentity(host="lead", port="1"))) == ["Rendezvous"] * 2
    assert jobs(membership, pods[:1], {}) == ["Rendezvous"]


def test_a_new_controller_learns_an_ended_pod_s_job_from_its_last_words():
    words = last_words.encoded([], JobIdentity("12", since=5)).decode()
    ended = made(
        "a", status={"initContainerStatuses": [{"name": "rankscope", "state": {"terminated": {"message": words}}}]}
    )
    [member] = Membership().members([ended], {}, None, [])
    assert (member.job.kind, member.job.name, member.started, member.since) == ("SlurmJob", "12", 5, 5)


def test_an_idle_slurm_node_and_a_workflow_s_other_steps_are_not_expected_to_train():
    pods = [made("idle", owner=NODE_SET), made("busy", owner=NODE_SET)]
    pods += [made("report", "python report.py", owner=WORKFLOW), made("train", "torchrun train.py", owner=WORKFLOW)]
    members = Membership().members(pods, {"busy": JobIdentity("12")}, None, [])
    assert [member.pod for member in members if member.may_train] == ["busy", "train"]


def test_pods_that_are_kept_share_only_their_equal_containers():
    def body(rank):
        rank = {"name": "RANK", "value": rank}, {"name": "NODE", "valueFrom": {"fieldRef": {}}}
        sidecar = {"name": "rankscope", "resources": {"limits": {"cpu": "1"}}, "restartPolicy": "Always"}
        spec = {"containers": [{"name": "main", "env": rank}], "initContainers": [sidecar]}
        return {"metadata": {"name": "pod", "uid": "uid"}, "spec": spec}

    first, second = kept = [parse_to_keep(json.dumps(body(rank)).encode()) for rank in "01"]
    assert kept == parse_page(json.dumps({"items": [body("0"), body("1")]}).encode()).items
    assert first.spec.init_containers[0] is second.spec.init_containers[0]
