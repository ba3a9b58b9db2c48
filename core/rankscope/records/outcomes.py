"""What can become of a pod in a run, and what the user can do about each."""

from rankscope import names
from rankscope.records.open_enum import OpenEnum


class Outcome(OpenEnum):
    CAPTURED = "Captured"
    NO_RANK = "NoRank"
    NOT_SAMPLED = "NotSampled"
    NOT_STARTED = "NotStarted"
    NOT_INJECTED = "NotInjected"
    NOT_RUNNING = "NotRunning"
    UNREACHABLE = "Unreachable"
    NO_PROCESS = "NoProcess"
    TOO_YOUNG = "TooYoung"
    CONFLICT = "Conflict"
    NOT_PREPARED = "NotPrepared"
    FORBIDDEN = "Forbidden"
    PROFILER_FAILED = "ProfilerFailed"
    BUSY = "Busy"
    NO_SPACE = "NoSpace"
    MISSED_WINDOW = "MissedWindow"
    EMPTY = "Empty"
    INCOMPLETE = "Incomplete"
    PROCESS_GONE = "ProcessGone"
    POD_GONE = "PodGone"
    TIMED_OUT = "TimedOut"
    UNREADABLE = "Unreadable"
    UPLOAD_FAILED = "UploadFailed"
    ERROR = "Error"

    @property
    def is_problem(self) -> bool:
        return self not in (Outcome.CAPTURED, Outcome.NO_RANK, Outcome.NOT_SAMPLED)

    def explain(self, what_happened: str = "") -> str:
        return f"{what_happened} {ADVICE.get(self, _UNKNOWN)}".strip()

    def what_happened(self, explained: str) -> str:
        return explained.removesuffix(ADVICE.get(self, _UNKNOWN)).strip()


_AGAIN = "change spec.runId to capture again"
BUCKET_IS_AWAY = "The bucket is away."
_UNKNOWN = "This outcome comes from a later release of Rankscope. Upgrade to get advice on it."

ADVICE = {
    Outcome.CAPTURED: "",
    Outcome.NO_RANK: "It holds no rank, as with a head, a launcher or a spare worker. There is nothing to do.",
    Outcome.NOT_SAMPLED: "It is outside the sample. Raise or remove spec.target.maxPods to include it.",
    Outcome.NOT_STARTED: f"No trainer was asked. Fix the cause that the run's message names, and {_AGAIN}.",
    Outcome.NOT_INJECTED: (
        f"A running pod is never restarted to add the sidecar. Put the label {names.INJECT_LABEL}: {names.ENABLED} "
        "on the pod template, and create the pod again. On the namespace, it prepares only pods that can be trainers."
    ),
    Outcome.NOT_RUNNING: f"See kubectl describe pod. Once it runs, {_AGAIN}, or raise spec.target.timeout.",
    Outcome.UNREACHABLE: (
        "Check that no NetworkPolicy or service mesh blocks the pod from the controller's Service, and that the "
        f"Service's name resolves (hostNetwork pods need dnsPolicy ClusterFirstWithHostNet). kubectl logs -c "
        f"{names.SIDECAR}, or for py-spy -c {names.EPHEMERAL_CONTAINER}, shows the error."
    ),
    Outcome.NO_PROCESS: (
        "Check that the trainer has imported torch, that it runs in an injected container "
        f"({names.CONTAINERS_ANNOTATION}), and that it inherits PYTHONPATH: MPI's sshd drops it unless mpirun passes "
        "it with -x."
    ),
    Outcome.TOO_YOUNG: "Lower spec.window.delay or raise spec.target.timeout.",
    Outcome.CONFLICT: "Rankscope never overrides the pod's own profiling setup. Remove it and create the pod again.",
    Outcome.NOT_PREPARED: "Set the pod up as that collector's page in docs/collectors says, and create it again.",
    Outcome.FORBIDDEN: (
        "py-spy needs an ephemeral container with SYS_PTRACE, which the Pod Security levels baseline and restricted "
        "refuse. Ask your administrator for an exemption, or use another collector."
    ),
    Outcome.PROFILER_FAILED: f"See that collector's page in docs/collectors. Once the cause is fixed, {_AGAIN}.",
    Outcome.BUSY: f"Wait until its own torch.profiler or the earlier capture has ended, then {_AGAIN}.",
    Outcome.NO_SPACE: "Shorten the window, turn off torch options such as stacks, or give the pod more disk.",
    Outcome.MISSED_WINDOW: f"The node may be overloaded. Raise spec.window.warmup, or just {_AGAIN}.",
    Outcome.EMPTY: (
        "The window was too short, or the job was not training (starting, saving a checkpoint), or it is hung. "
        "Lengthen spec.window or its delay, or see where it sits with spec.collectors.pyspy."
    ),
    Outcome.INCOMPLETE: f"Look in the pod's log for ranks that hang, ended or started late, then {_AGAIN}.",
    Outcome.PROCESS_GONE: f"See the pod's log for why it ended. Once the job trains again, {_AGAIN}.",
    Outcome.POD_GONE: f"Once its replacement trains, {_AGAIN}. Capture earlier in a job that is about to end.",
    Outcome.TIMED_OUT: "Check whether the job hangs. If it is only slow, use a shorter window or fewer torch options.",
    Outcome.UNREADABLE: "Give the trainer a umask of 022, or set runAsUser on its container so the sidecar shares it.",
    Outcome.UPLOAD_FAILED: f"Check that the bucket is up and that training pods can reach it, then {_AGAIN}.",
    Outcome.ERROR: f"This is a fault in Rankscope. Please report it with kubectl logs -c {names.SIDECAR}.",
}
