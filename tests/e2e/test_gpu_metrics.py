"""A real straggler, whose GPU a stand-in for dcgm-exporter shows as throttled."""

import json
from pathlib import Path

import pytest

from tests.e2e.tenant import QUICK, trainer_container
from tests.waiting import eventually

SOURCE = Path(__file__).with_name("dcgm_exporter.py").read_text()
NAMESPACE = "gpu-operator"


@pytest.fixture
def exporter(tenant):
    def start(namespace, gpus):
        variables = [
            {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            {"name": "DCGM_EXPORTER_KUBERNETES", "value": "true"},
        ]
        command = ["python", "-S", "-c", SOURCE, "$(IP)", "9400", json.dumps(gpus)]
        container = {"name": "main", "image": "dcgm-exporter:1", "command": command, "env": variables}
        metadata = {"name": "dcgm", "labels": {"app": "nvidia-dcgm-exporter"}}
        spec = {"containers": [container], "nodeName": "node-0"}
        tenant.core.create_namespaced_pod(namespace, {"metadata": metadata, "spec": spec})

        def log():
            return tenant.sandbox.logs(namespace, "dcgm", "main")

        eventually(lambda: tenant.core.read_namespaced_pod("dcgm", namespace).status.phase == "Running", "the exporter")
        eventually(lambda: "Listening" in log(), log)
        return log

    tenant.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    eventually(lambda: tenant.core.list_namespaced_service_account(NAMESPACE).items, "the default service account")
    yield start
    tenant.core.delete_collection_namespaced_pod(NAMESPACE, grace_period_seconds=0)


@pytest.mark.long
def test_the_report_opens_with_the_target_s_gpus_and_the_finding_blames_one(tenant, exporter, rankscope):
    tenant.pod("slow", trainer_container(ranks=2, env={"SLOW_RANK": "1"}), nodeName="node-0")
    hot = {"DEV_SM_CLOCK": 705, "DEV_XID_ERRORS": 79}
    exporter(NAMESPACE, [(tenant.name, "slow", {}), (tenant.name, "slow", hot), ("rival", "secret-model", {})])
    posing = exporter(tenant.name, [(tenant.name, "slow", {})])
    tenant.await_training("slow")

    window = QUICK | {"duration": "2s"}
    status = tenant.succeed("look", window=window, collectors={"torch": {}, "gpuMetrics": {}})

    [straggler] = [finding for finding in status["findings"] if finding["type"] == "Straggler"]
    for words in ("GPU 1 on node-0 is probably throttled", "Xid 79", "older than the window"):
        assert words in straggler["message"]
    report, stored = (tenant.read(status["url"], name).decode() for name in ("report.html", "gpu-metrics.json"))
    assert report.index("<h2>GPUs</h2>") < report.index("<h2>Ranks by phase</h2>")
    assert [reading["gpu"]["index"] for reading in json.loads(stored)["readings"]] == ["0", "1"]
    assert "secret-model" not in report + stored
    assert json.loads(tenant.read(status["url"], "pods/slow/network.json"))["seconds"] > 0
    assert "GET" not in posing()

    rankscope("get", "look", "-n", tenant.name, "-o", "run")
    (rankscope.folder / "run/bucket/analysis.json").unlink()
    again = json.loads(rankscope("analyze", "run", "--json"))
    assert (again["verdict"], again["findings"][0]["message"]) == (status["verdict"], straggler["message"])
