"""The fake Nodes, and the choice of one for a pod."""

from collections.abc import Collection, Iterable

from rankscope.cluster import Json
from rankscope_sandbox.node.objects import has_ended, has_labels, now

NODE_NAMES = tuple(f"node-{number}" for number in range(4))
CAPACITY = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "110"}


def node(name: str) -> Json:
    """It lists no address, so the API server never connects to a kubelet that is not there."""
    ready = {"type": "Ready", "status": "True", "reason": "SandboxReady", "lastTransitionTime": now()}
    return {
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "status": {"capacity": CAPACITY, "allocatable": CAPACITY, "conditions": [ready]},
    }


def wants_node(pod: Json) -> bool:
    spec = pod["spec"]
    return not (spec.get("nodeName") or spec.get("schedulingGates") or pod["metadata"].get("deletionTimestamp"))


def choose_node(pod: Json, nodes: Iterable[Json], placed: Collection[tuple[Json, str]]) -> str | None:
    """Of the nodes that fit, the one with the fewest pods of the same owner, then with the fewest pods."""

    def load(name: str) -> tuple[int, int, str]:
        there = [other for other, node_name in placed if node_name == name and not has_ended(other)]
        return sum(_owners(other) == _owners(pod) for other in there), len(there), name

    fitting = [
        candidate["metadata"]["name"]
        for candidate in nodes
        if has_labels(candidate, pod["spec"].get("nodeSelector", {}))
        and not candidate.get("spec", {}).get("unschedulable")
    ]
    return min(fitting, key=load, default=None)


def _owners(pod: Json) -> list[str]:
    return [owner["uid"] for owner in pod["metadata"].get("ownerReferences", [])]
