"""Where a pod goes, and what its status then says."""

import pytest

from rankscope_sandbox.node import scheduling
from rankscope_sandbox.node.status import ContainerState, pod_status

POD = {
    "spec": {
        "initContainers": [{"name": "side", "image": "i", "restartPolicy": "Always"}],
        "containers": [{"name": "main", "image": "i"}],
    }
}
WAITING = ContainerState()
READY = ContainerState({"running": {}}, runs=1, started=True, ready=True)
STARTING = ContainerState({"running": {}}, runs=1)
DONE = ContainerState({"terminated": {"exitCode": 0}}, runs=1)
KILLED = ContainerState({"terminated": {"exitCode": 137}}, runs=1)


def status(side, main, ended=False, previous=None, now="t0"):
    return pod_status(POD, {"side": side, "main": main}, ip="ip", ended=ended, previous=previous or {}, now=now)


@pytest.mark.parametrize(
    ("side", "main", "ended", "phase", "holding"),
    [
        (STARTING, WAITING, False, "Pending", set()),
        (READY, WAITING, False, "Pending", {"Initialized"}),
        (READY, READY, False, "Running", {"Initialized", "Ready"}),
        (KILLED, READY, False, "Running", {"Initialized"}),
        (READY, DONE, False, "Running", {"Initialized"}),
        (KILLED, DONE, True, "Succeeded", {"Initialized"}),
        (DONE, KILLED, True, "Failed", {"Initialized"}),
        (DONE, WAITING, True, "Failed", set()),
    ],
)
def test_phase_and_conditions(side, main, ended, phase, holding):
    found = status(side, main, ended)
    true = {condition["type"] for condition in found["conditions"] if condition["status"] == "True"}
    assert (found["phase"], true & {"Initialized", "Ready"}) == (phase, holding)


def test_only_a_change_moves_a_time():
    later = status(READY, READY, previous=status(READY, STARTING), now="t1")
    moved = {condition["type"] for condition in later["conditions"] if condition["lastTransitionTime"] == "t1"}
    assert (moved, later["startTime"]) == ({"Ready", "ContainersReady"}, "t0")


def pod(owner="", phase="Running", **spec):
    return {"metadata": {"ownerReferences": [{"uid": owner}]}, "spec": spec, "status": {"phase": phase}}


@pytest.mark.parametrize(
    ("new", "placed", "chosen"),
    [
        (pod(), [], "a"),
        (pod("job"), [(pod(), "a")], "b"),
        (pod("job"), [(pod("job"), "a"), (pod(), "b"), (pod(), "b")], "b"),
        (pod(), [(pod(phase="Succeeded"), "a")], "a"),
        (pod(nodeSelector={"kubernetes.io/hostname": "b"}), [], "b"),
        (pod(nodeSelector={"gpu": "yes"}), [], None),
    ],
)
def test_choose_node(new, placed, chosen):
    assert scheduling.choose_node(new, map(scheduling.node, "ab"), placed) == chosen


@pytest.mark.parametrize(
    ("spec", "wants"), [({}, True), ({"nodeName": "a"}, False), ({"schedulingGates": [{"name": "g"}]}, False)]
)
def test_wants_node(spec, wants):
    assert scheduling.wants_node(pod(**spec)) == wants
