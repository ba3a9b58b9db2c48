"""The CPU and the GPU button: whether each can work, and the ProfileSession that it makes."""

from dataclasses import dataclass
from enum import StrEnum

from rankscope.client.kube.resource import USUAL_STEPS, session_manifest
from rankscope.client.targets.inventory import GUARD_ADVICE, Entry, Readiness, why_unprepared
from rankscope.cluster import Json
from rankscope.cluster.crashes import crashes
from rankscope.cluster.pods import Pod
from rankscope.errors import UserError

_TARGET_TIMEOUT = "30s"  # someone is watching, and the pods were running at the click
_START_UP_SECONDS = 360  # a job this young may still import or compile, and the run waits for that
_SECONDS: Json = {"duration": "5s"}
_STEPS: Json = {"steps": USUAL_STEPS}

WINDOWS: dict[str, Json] = {
    "2 seconds": {"duration": "2s"},
    "5 seconds": _SECONDS,
    "15 seconds": {"duration": "15s"},
    "30 seconds": {"duration": "30s"},
    f"{USUAL_STEPS} steps": _STEPS,
    "20 steps": {"steps": 20},
}
DEFAULT_WINDOW = "5 seconds"

_WAIT = "The buttons come on once a pod runs."
_GPU_LABELS = {"nsys": "GPU profile (Nsight)", "ascend": "NPU profile (Ascend)"}


class Side(StrEnum):
    CPU = "cpu"
    GPU = "gpu"


@dataclass(frozen=True)
class Rights:
    """What the namespace allows, whatever the workload."""

    no_runs: str = ""  # why no ProfileSession can be made
    may_add_containers: bool = True
    pod_security: str | None = None  # the enforced level


@dataclass(frozen=True)
class Button:
    side: Side
    label: str
    collector: str | None
    obstacle: str = ""  # why it is disabled, and the fix
    caution: str = ""


def buttons(entry: Entry, rights: Rights) -> list[Button]:
    readiness, why = entry.readiness
    idle = dict.fromkeys((Readiness.ENDED, Readiness.FAILED), f"{why} Only a running job can be profiled.")
    idle |= dict.fromkeys((Readiness.NOT_RUNNING, Readiness.SUSPENDED), f"{why} {_WAIT}")
    if readiness is Readiness.CRASHING and _is_down(entry):
        idle[readiness] = f"{why} The buttons come on once it runs."
    general = rights.no_runs or idle.get(readiness, "")
    unprepared = why if readiness is Readiness.NOT_PREPARED else ""
    if readiness is Readiness.CRASHING and entry.workers and not entry.tracer:
        unprepared = why_unprepared(entry.workers[0])
    sides = (
        (Side.CPU, "CPU profile", "pyspy", general or _cpu_obstacle(entry.pods, rights), _cpu_caution(entry, rights)),
        (
            Side.GPU,
            _GPU_LABELS.get(entry.tracer or "", "GPU profile"),
            entry.tracer,
            general or unprepared,
            _gpu_caution(entry),
        ),
    )
    return [
        Button(side, label, collector, obstacle, "" if obstacle else caution)
        for side, label, collector, obstacle, caution in sides
    ]


def _is_down(entry: Entry) -> bool:
    return all(
        pod.status.phase != "Running" or sum(crash.is_down for crash in crashes([pod])) == len(pod.spec.containers)
        for pod in entry.workers
    )


def _timeout(entry: Entry) -> str:
    starts = [pod.status.start_time.timestamp() for pod in entry.pods if pod.status.start_time]
    is_young = bool(starts) and entry.seen_at - max(starts) < _START_UP_SECONDS
    return f"{_START_UP_SECONDS // 60}m" if is_young else _TARGET_TIMEOUT


def _cpu_obstacle(pods: list[Pod], rights: Rights) -> str:
    if not rights.may_add_containers:
        return (
            "You may not add py-spy's container. Ask an administrator for the right to patch pods/ephemeralcontainers."
        )
    if all(pod.spec.host_pid and pod.spec.host_network for pod in pods):
        return "With both hostPID and hostNetwork, its processes cannot be told from the node's. Turn one of them off."
    return ""


def _cpu_caution(entry: Entry, rights: Rights) -> str:
    # No obstacle, because an exemption is in the API server's own settings, which cannot be read.
    if rights.pod_security in ("baseline", "restricted") and not all(pod.running_ephemeral_agent for pod in entry.pods):
        return (
            f"This namespace's Pod Security level, {rights.pod_security}, refuses py-spy's container "
            "unless an administrator has made an exemption."
        )
    return ""


def _gpu_caution(entry: Entry) -> str:
    if any(pod.is_unguarded for pod in entry.pods):
        return f"It has no probe, so a process that ends during the profile will crash. {GUARD_ADVICE}"
    return ""


def manifest_for(entry: Entry, rights: Rights, side: str, window: str) -> Json:
    button = next((button for button in buttons(entry, rights) if button.side == side), None)
    if button is None or window not in WINDOWS:
        raise UserError("The page asked for a profile that it does not offer. Reload it, and try again.")
    if button.obstacle:
        raise UserError(f"Could not profile {entry.target}. {button.obstacle}")
    span = WINDOWS[window]
    if button.collector == "ascend" and "steps" not in span:
        span = _STEPS
    elif button.collector in ("pyspy", "nsys") and "steps" in span:
        span = _SECONDS
    fields = {"target": {"timeout": _timeout(entry)}, "window": span, "collectors": {button.collector: {}}}
    return session_manifest(entry.target, fields)
