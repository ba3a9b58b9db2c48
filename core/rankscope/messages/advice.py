"""What the user can do about each outcome of a pod."""

from rankscope import names
from rankscope.messages.text import Template
from rankscope.records.outcomes import Outcome

UNKNOWN_OUTCOME = Template(
    "UnknownOutcome", "This outcome comes from a later release of Rankscope. Upgrade to get advice on it."
)

_WORDINGS = {
    Outcome.NO_RANK: ["It holds no rank, as with a head, a launcher or a spare worker. There is nothing to do."],
    Outcome.NOT_SAMPLED: [
        "It is outside the sample. Raise or remove ${spec.target.maxPods} to include it.",
        "It is outside the sample. Profile the whole job to include it.",
    ],
    Outcome.NOT_STARTED: ["No trainer was asked. Fix the cause that the run's message names, and $again."],
    Outcome.NOT_INJECTED: [
        "${standalone}Install the same release of Rankscope on every node.",
        f"A running pod is never restarted to add the sidecar. Put the label {names.INJECT_LABEL}: {names.ENABLED} "
        "on the pod template, and create the pod again. On the namespace, it prepares only pods that can be trainers.",
    ],
    Outcome.NOT_RUNNING: [
        "${standalone}Once the command runs there, $again.",
        "See kubectl describe pod. Once it runs, $again, or raise ${spec.target.timeout}.",
        "See kubectl describe pod. Once it runs, $again.",
    ],
    Outcome.UNREACHABLE: [
        "${standalone}Check that all nodes share --out.",
        "Check that no NetworkPolicy or service mesh blocks the pod from the controller's Service, and that the "
        "Service's name resolves (hostNetwork pods need dnsPolicy ClusterFirstWithHostNet). kubectl logs -c "
        f"{names.SIDECAR}, or for py-spy -c {names.EPHEMERAL_CONTAINER}, shows the error.",
    ],
    Outcome.NO_PROCESS: [
        "${standalone}Check that the command imports torch 2.3 or later here, and keeps the KINETO_* variables.",
        "Check that the trainer has imported torch, that it runs in an injected container "
        f"({names.CONTAINERS_ANNOTATION}), and that it inherits PYTHONPATH: MPI's sshd drops it unless mpirun passes "
        "it with -x.",
    ],
    Outcome.TOO_YOUNG: [
        "Lower ${spec.window.delay} or raise ${spec.target.timeout}.",
        "Lower ${spec.window.delay}.",
        "Once it trains, $again.",
    ],
    Outcome.CONFLICT: [
        "${standalone}Rankscope never overrides the job's own profiling setup.",
        "Rankscope never overrides the pod's own profiling setup. Remove it and create the pod again.",
    ],
    Outcome.NOT_PREPARED: [
        "${standalone}See docs/guides/collectors.md.",
        "Set the pod up as docs/guides/collectors.md says, and create it again.",
    ],
    Outcome.FORBIDDEN: [
        "${standalone}py-spy needs root, or kernel.yama.ptrace_scope set to 0.",
        "py-spy needs an ephemeral container with SYS_PTRACE, which the Pod Security levels baseline and "
        "restricted refuse. Ask your administrator for an exemption, or use another collector.",
    ],
    Outcome.PROFILER_FAILED: ["See docs/guides/collectors.md. Once the cause is fixed, $again."],
    Outcome.BUSY: ["Wait until its own torch.profiler or the earlier capture has ended, then $again."],
    Outcome.NO_SPACE: [
        "${standalone}Shorten the window, turn off options such as --stacks, or set TMPDIR to a larger disk.",
        "Shorten the window, turn off options such as ${spec.collectors.torch.stacks}, or give the pod more disk.",
        "Profile it for less time, or give the pod more disk.",
    ],
    Outcome.MISSED_WINDOW: [
        "The node may be overloaded. Raise ${spec.window.warmup}, or just $again.",
        "The node may be overloaded. $Again.",
    ],
    Outcome.EMPTY: [
        "The window was too short, or the job was not training (starting, saving a checkpoint), or it is hung. "
        "Lengthen ${spec.window}, raise ${spec.window.delay}, or take its stacks with ${spec.collectors.pyspy}.",
        "The window was too short, or the job was not training (starting, saving a checkpoint), or it is hung. "
        "Profile it for longer or later, or take its stacks with py-spy.",
    ],
    Outcome.INCOMPLETE: ["Look in the $pod's log for ranks that hang, ended or started late, then $again."],
    Outcome.PROCESS_GONE: [
        "${standalone}If the job finished in the window, lower --delay or shorten the window.",
        "See the pod's log for why it ended. Once the job trains again, $again.",
    ],
    Outcome.POD_GONE: [
        "${standalone}Lower --delay, or shorten the window.",
        "Once its replacement trains, $again. Capture earlier in a job that is about to end.",
    ],
    Outcome.TIMED_OUT: [
        "Check whether the job hangs. If it is only slow, shorten ${spec.window} or use fewer torch options.",
        "Check whether the job hangs. If it is only slow, profile it for less time.",
    ],
    Outcome.UNREADABLE: [
        "${standalone}Run the trainer as the same user as rankscope.",
        "Give the trainer a umask of 022, or set runAsUser on its container so the sidecar shares it.",
    ],
    Outcome.UPLOAD_FAILED: [
        "${standalone}Check that --out has room, and that every node may write to it.",
        "Check that the bucket is up and that training pods can reach it, then $again.",
    ],
    Outcome.ERROR: [
        "${standalone}This is a fault in Rankscope.",
        f"This is a fault in Rankscope. Please report it with kubectl logs -c {names.SIDECAR}.",
    ],
}
ADVICE = {outcome: Template(f"{outcome}Advice", *wordings) for outcome, wordings in _WORDINGS.items()}
