"""From the states of a pod's containers to the status that a kubelet would write."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rankscope.cluster import Json
from rankscope_sandbox.network import LOOPBACK
from rankscope_sandbox.node.objects import is_sidecar


@dataclass
class ContainerState:
    state: Json = field(default_factory=lambda: {"waiting": {"reason": "PodInitializing"}})
    last_state: Json = field(default_factory=dict)
    runs: int = 0
    started: bool = False
    ready: bool = False

    @property
    def succeeded(self) -> bool:
        return bool(self.state.get("terminated", {}).get("exitCode") == 0)


def should_restart(policy: str, exit_code: int) -> bool:
    return policy == "Always" or (policy == "OnFailure" and exit_code != 0)


def is_ready(pod: Json, states: Mapping[str, ContainerState]) -> bool:
    serving = [*filter(is_sidecar, pod["spec"].get("initContainers", [])), *pod["spec"]["containers"]]
    return all(states[container["name"]].ready for container in serving)


def pod_status(
    pod: Json, states: Mapping[str, ContainerState], *, ip: str, ended: bool, previous: Json, now: str
) -> Json:
    """`ended` says that nothing runs or will run: until its sidecars have stopped, a pod is still Running."""
    spec = pod["spec"]
    main = [states[container["name"]] for container in spec["containers"]]
    initialized = any(state.runs for state in main) or all(
        states[container["name"]].started if is_sidecar(container) else states[container["name"]].succeeded
        for container in spec.get("initContainers", [])
    )
    if ended:
        phase = "Succeeded" if all(state.succeeded for state in main) else "Failed"
    else:
        phase = "Running" if all(state.runs for state in main) else "Pending"
    not_ready = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(phase, "ContainersNotReady")
    ready = is_ready(pod, states)
    before = {(old["type"], old["status"]): old["lastTransitionTime"] for old in previous.get("conditions", [])}

    def condition(kind: str, holds: bool, reason: str | None = None) -> Json:
        since = before.get((kind, str(holds)), now)
        return {"type": kind, "status": str(holds), "reason": None if holds else reason, "lastTransitionTime": since}

    def statuses(section: str) -> list[Json]:
        known = [container for container in spec.get(section, []) if container["name"] in states]
        return [_container_status(container, states[container["name"]], section) for container in known]

    return {
        "phase": phase,
        "conditions": [
            condition("PodReadyToStartContainers", not ended),
            condition("Initialized", initialized, "ContainersNotInitialized"),
            condition("Ready", ready, not_ready),
            condition("ContainersReady", ready, not_ready),
            condition("PodScheduled", True),
        ],
        "hostIP": LOOPBACK,
        "hostIPs": [{"ip": LOOPBACK}],
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "startTime": previous.get("startTime", now),
        "initContainerStatuses": statuses("initContainers"),
        "containerStatuses": statuses("containers"),
        "ephemeralContainerStatuses": statuses("ephemeralContainers"),
    }


def _container_status(container: Json, state: ContainerState, section: str) -> Json:
    runs_once = section == "initContainers" and not is_sidecar(container)
    return {
        "name": container["name"],
        "image": container["image"],
        "imageID": "",
        "state": state.state,
        "lastState": state.last_state,
        "restartCount": max(state.runs - 1, 0),
        "started": state.started,
        "ready": state.succeeded if runs_once else state.ready and section != "ephemeralContainers",
    }
