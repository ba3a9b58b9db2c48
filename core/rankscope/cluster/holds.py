"""Why a job's pods do not start, by their own records. No I/O."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from rankscope.cluster.pods import ContainerStatus, Pod
from rankscope.cluster.quantities import quantity
from rankscope.messages.wording import count, excerpt, sentence

_SLOW_START_SECONDS = 120.0  # until then, a pod that is being set up needs no explanation
_KUEUE = "kueue.x-k8s.io/"
_WHOLE_DEVICE = re.compile(r".+/(gpu|tpu|neuron|gaudi|mig-.+|ascend[0-9]+[a-z]?)", re.IGNORECASE)
_OF_AN_IMAGE = "Check the image's name and tag, and the pod's imagePullSecrets."
_OF_A_COMMAND = "Check the container's command and its mounts."
_STUCK_BECAUSE = {
    "ErrImagePull": ("cannot pull its image", _OF_AN_IMAGE),
    "ImagePullBackOff": ("cannot pull its image", _OF_AN_IMAGE),
    "InvalidImageName": ("cannot pull its image", _OF_AN_IMAGE),
    "ErrImageNeverPull": ("may not pull its image", "Put the image on the node, or change imagePullPolicy."),
    "CreateContainerConfigError": ("cannot be configured", "Create what is missing, or correct the pod template."),
    "CreateContainerError": ("cannot be created", _OF_A_COMMAND),
    "RunContainerError": ("cannot be started", _OF_A_COMMAND),
}


@dataclass(frozen=True)
class Hold:
    what: str  # follows the pod's name
    advice: str
    is_a_fault: bool = True  # or a wait that may end by itself


def quoted(reason: str, message: str) -> str:
    """Another program's words, which may hold a registry's credentials."""
    return excerpt(": ".join(filter(None, (reason, message))), 300)


def hold_of(pod: Pod, now: float) -> Hold | None:
    if pod.is_leaving:
        return None
    return _before_a_node(pod) or _of_a_container(pod) or _slow_start(pod, now)


def why_held(pods: Sequence[Pod], now: float) -> str | None:
    """Sentences on the pods of one job. None if nothing holds any of them."""
    holds = {pod.metadata.name: hold for pod in pods if (hold := hold_of(pod, now))}
    if not holds:
        return None
    name = min(holds, key=lambda name: (not holds[name].is_a_fault, name))
    others = f"{count(len(holds) - 1, 'more pod')} cannot start either." if len(holds) > 1 else ""
    waiting = [pod for pod in pods if pod.status.phase == "Running" and pod.metadata.name not in holds]
    gpus = sum(gpus_of(pod) for pod in waiting if not pod.is_leaving)
    them = "them" if others else "it"
    cost = f"{count(gpus, 'GPU')} in {count(len(waiting), 'pod')} wait{'s' * (gpus == 1)} for {them}." if gpus else ""
    return " ".join(filter(None, (sentence(f"Pod {name} {holds[name].what}"), others, cost, holds[name].advice)))


def gpus_of(pod: Pod) -> int:
    limits = (item for container in pod.spec.containers for item in (container.resources.get("limits") or {}).items())
    return sum(int(quantity(amount)) for name, amount in limits if _WHOLE_DEVICE.fullmatch(name))


def _before_a_node(pod: Pod) -> Hold | None:
    gates = [gate.name for gate in pod.spec.scheduling_gates]
    if any(gate.startswith(_KUEUE) for gate in gates):
        queue = pod.metadata.labels.get(f"{_KUEUE}queue-name")
        what = f"is held by Kueue, in the queue {queue}" if queue else "is held by Kueue"
        return Hold(what, "See its place with kubectl get workloads.", is_a_fault=False)
    if gates:
        return Hold(f"is held by the scheduling gate {gates[0]}", "Its controller lifts that.", is_a_fault=False)
    if (scheduled := pod.condition("PodScheduled")) and scheduled.status == "False":
        advice = "Free or add a node that fits, or change its requests, affinity and tolerations."
        return Hold(f"has no node. {quoted(scheduled.reason, scheduled.message)}", advice)
    return None


def _of_a_container(pod: Pod) -> Hold | None:
    for status in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        waiting = status.state.get("waiting") or {}
        if stuck := _STUCK_BECAUSE.get(waiting.get("reason", "")):
            words = quoted(waiting["reason"], waiting.get("message", ""))
            return Hold(f"does not start: its container {status.name} {stuck[0]}. {words}", stuck[1])
    if pod.status.phase == "Pending":
        return next(filter(None, (_crash_loop(pod, status) for status in pod.status.init_container_statuses)), None)
    return None


def _crash_loop(pod: Pod, status: ContainerStatus) -> Hold | None:
    ending = status.ending
    if not ending.get("exitCode") or (status.started and status.name in pod.sidecars):
        return None
    how = "runs out of memory" if ending.get("reason") == "OOMKilled" else f"exits with code {ending['exitCode']}"
    previous = "" if "terminated" in status.state else " --previous"
    return Hold(
        f"does not start: its init container {status.name} {how}, and is started again (CrashLoopBackOff)",
        f"See why with kubectl logs {pod.metadata.name} -c {status.name}{previous}.",
    )


def _slow_start(pod: Pod, now: float) -> Hold | None:
    began = pod.status.start_time or pod.metadata.creation_timestamp
    if pod.status.phase != "Pending" or began is None or now - began.timestamp() < _SLOW_START_SECONDS:
        return None
    name = pod.metadata.name
    if not pod.spec.node_name:
        return Hold("waits for its scheduler", f"See why with kubectl describe pod {name}.", is_a_fault=False)
    running = (status.name for status in pod.status.init_container_statuses if "running" in status.state)
    if init := next((container for container in running if container not in pod.sidecars), None):
        return Hold(f"still runs its init container {init}", f"See kubectl logs {name} -c {init}.", is_a_fault=False)
    advice = f"See which with kubectl describe pod {name}."
    return Hold("still waits for an image, a volume or its network", advice, is_a_fault=False)
