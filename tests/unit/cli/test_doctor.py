"""The doctor's judgements of what the sandbox cannot stage: it pulls no image."""

import json
from base64 import b64encode

import msgspec
import pytest

from rankscope.api.status import Status
from rankscope.api.target import WorkloadKind
from rankscope.client.targets.inventory import Entry
from rankscope.client.targets.naming import workload_target
from rankscope.cluster.pods import PodStatus
from rankscope_cli.doctor import Result, images, install, preflight
from rankscope_cli.doctor.admission import Trial
from rankscope_cli.doctor.workload import check_pods
from tests.unit.core.cluster.test_jobs import NODE_SET, made
from tests.unit.operator.builders import pod

DENIED = {"waiting": {"reason": "ImagePullBackOff", "message": "401 Unauthorized"}}
WEBHOOK = {
    "metadata": {"name": "hook", "labels": {"app.kubernetes.io/component": "webhook"}},
    "status": {"initContainerStatuses": [{"name": "check-sidecar", "image": "r.invalid/s:1", "state": DENIED}]},
}


def test_a_pod_that_waits_for_the_sidecar_s_image_is_named():
    status = msgspec.convert({"initContainerStatuses": [{"name": "rankscope", "state": DENIED}]}, PodStatus)
    check = images.check_image(Trial(), [], [msgspec.structs.replace(pod("stuck"), status=status)])
    assert check.result is Result.FAILED and "stuck: 401 Unauthorized" in check.message
    assert "sidecar.pullSecrets" in check.fix


def test_an_image_that_was_never_pushed_explains_the_webhook_too():
    assert "cannot pull r.invalid/s:1" in images.check_image(Trial(), [WEBHOOK], []).message
    hook = {"namespaceSelector": {}, "clientConfig": {}}
    check = install.check_webhook("ml", install.Operator([{"webhooks": [hook]}], "ops", [WEBHOOK]), Trial())
    assert check.result is Result.FAILED and "hook is not ready (ImagePullBackOff)" in check.message


@pytest.mark.parametrize(
    ("image", "login", "served"),
    [
        ("r.invalid/ml/s:1", "https://r.invalid/v1/", True),
        ("eu.r.invalid/s", "*.r.invalid", True),
        ("r.invalid:5000/s", "r.invalid", False),
        ("other.invalid/s", "r.invalid", False),
        ("team/s", "r.invalid", True),
    ],
)
def test_a_pull_secret_must_have_a_login_for_the_image_s_registry(image, login, served):
    secret = {"data": {".dockerconfigjson": b64encode(json.dumps({"auths": {login: {}}}).encode()).decode()}}
    assert images.serves(secret, images.registry_of(image)) == served
    assert not images.serves({"data": {"password": "eA=="}}, images.registry_of(image))


def test_a_status_that_lists_only_some_pods_is_not_taken_for_all():
    results = [{"pod": f"p{n}", "outcome": "Unreachable", "message": "Silent."} for n in range(64)]
    [connection] = preflight.judge_pods(
        Status.model_validate({"results": results, "pods": {"matched": 500}}), polls=True
    )
    assert connection.result is Result.FAILED and "at least 64" in str(connection.message)


def test_a_slurm_node_is_told_how_its_jobs_get_the_probe_and_an_unseen_job_is_not_called_absent():
    node = Entry(workload_target(WorkloadKind.POD, "gpu-0"), [made("gpu-0", owner=NODE_SET)])
    assert [check.result for check in check_pods(node, "") if "PYTHONPATH" in str(check.fix)] == [Result.WARNING]
    [check] = check_pods(Entry(workload_target(WorkloadKind.SLURM_JOB, "12"), [], may_be_unseen=True), "")
    assert check.result is Result.SKIPPED and "only a capture can tell" in check.message
