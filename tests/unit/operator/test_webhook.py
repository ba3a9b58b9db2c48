import asyncio
from types import SimpleNamespace

import kopf
import pytest

from rankscope_operator.webhook.server import Webhook
from tests.unit.operator.builders import settings

LABEL = {"labels": {"rankscope.dev/inject": "enabled"}}


def admitted(metadata, container, *sessions, **spec):
    """In a namespace that has the label. None if the pod is left alone."""
    webhook = Webhook(SimpleNamespace(kube=None, settings=settings(), tls=SimpleNamespace(ca="PEM")))
    for session in sessions:
        webhook.targets.observe(session, deleted=False)
    patch = kopf.Patch()
    pod = {"metadata": {"namespace": "ml", **metadata}, "spec": {"containers": [{"name": "main", **container}], **spec}}
    asyncio.run(webhook.admit(kopf.Body(pod), patch, [], labelled=True))
    for change in patch.fns:
        change(pod)
    return pod if patch.fns else None


def owned_by(kind):
    return {"ownerReferences": [{"kind": kind}]}


def having(resource, amount="1"):
    return {"resources": {"limits": {resource: amount}}}


def test_a_pod_that_trips_the_injection_is_admitted_unchanged(caplog):
    assert admitted(LABEL, {"resources": {"limits": {"cpu": "many", "memory": "1Gi"}}}) is None
    assert "not a quantity" in caplog.text


@pytest.mark.parametrize(
    "resource",
    [
        *("nvidia.com/gpu", "nvidia.com/mig-1g.10gb", "nvidia.com/H100", "amd.com/gpu", "gpu.intel.com/i915"),
        *("google.com/tpu", "aws.amazon.com/neuroncore", "huawei.com/Ascend910", "habana.ai/gaudi"),
        *("cambricon.com/mlu370", "volcano.sh/vgpu-number"),
    ],
)
def test_the_namespace_s_label_prepares_a_pod_with_an_accelerator(resource):
    assert admitted(owned_by("ReplicaSet"), having(resource))


@pytest.mark.parametrize(
    "kind",
    [
        "Job",
        "PyTorchJob",
        "MPIJob",
        "TFJob",
        "RayCluster",
        "Workflow",
        "HyperPodPyTorchJob",
        "NodeSet",
        "flyteworkflow",
        "TaskAction",
    ],
)
def test_the_namespace_s_label_prepares_a_batch_pod_with_none(kind):
    assert admitted(owned_by(kind), {})


def test_the_other_signs_of_a_trainer_and_the_pod_s_own_label():
    assert admitted({}, {}, resourceClaims=[{"name": "gpu"}])
    assert admitted(owned_by("StatefulSet") | {"labels": {"leaderworkerset.sigs.k8s.io/name": "llama"}}, {})
    assert admitted(owned_by("StatefulSet"), {"command": ["torchrun", "train.py"]})
    assert admitted({"labels": {"skypilot-cluster-name": "llama"}}, {})
    assert admitted({}, {"env": [{"name": "MASTER_ADDR", "value": "lead"}, {"name": "WORLD_SIZE", "value": "2"}]})
    assert admitted(owned_by("ReplicaSet") | LABEL, {})


@pytest.mark.parametrize(
    "container",
    [having("cpu", "100m"), having("nvidia.com/gpu", "0"), having("vpc.amazonaws.com/pod-eni"), having("a.io/input")],
)
def test_the_namespace_s_label_leaves_a_web_server_alone(container, caplog):
    assert admitted(owned_by("ReplicaSet"), container) is None and not caplog.text


def test_a_user_s_session_prepares_its_target_and_a_watch_s_changes_nothing():
    def session(**labels):
        metadata = {"namespace": "ml", "name": "s", "uid": "1", "generation": 1, "labels": labels}
        return {"metadata": metadata, "spec": {"target": {"selector": {"matchLabels": {"app": "a"}}}}}

    variable, automatic = {"name": "KINETO_USE_DAEMON", "value": "1"}, session(**{"rankscope.dev/watch": "all"})
    assert variable in admitted({"labels": {"app": "a"}}, {}, session())["spec"]["containers"][0]["env"]
    trainer = admitted({"labels": {"app": "a"}} | owned_by("Job"), {}, automatic)
    assert variable not in trainer["spec"]["containers"][0]["env"]
