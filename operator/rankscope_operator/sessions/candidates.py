"""Kubernetes' pods, as a run sees them. No I/O."""

from rankscope import names
from rankscope.cluster.crashes import crashes
from rankscope.cluster.holds import hold_of
from rankscope.cluster.pods import Pod
from rankscope.cluster.roles import in_rank_order, part_of, role_of
from rankscope.run.decisions import selection
from rankscope.run.decisions.plan import PlannedPod
from rankscope.run.decisions.readiness import Candidate

_CREATED_TOO_SOON = "It was created before this ProfileSession and without the label, or while the webhook was down."


def candidates_of(pods: list[Pod], now: float) -> list[Candidate]:
    """In the order of their ranks, and with nothing yet from their agents."""
    return [_candidate(pod, place, now) for pod, place in in_rank_order(pods)]


def _candidate(pod: Pod, place: int | None, now: float) -> Candidate:
    note, not_injected = pod.metadata.annotations.get(names.SKIPPED_ANNOTATION), None
    if not pod.is_injected:
        opted_out = pod.metadata.labels.get(names.INJECT_LABEL) == names.DISABLED
        label = f"It has the label {names.INJECT_LABEL}: {names.DISABLED}."
        not_injected = label if opted_out else note or _CREATED_TOO_SOON
    planned = PlannedPod(
        name=pod.metadata.name,
        uid=pod.metadata.uid,
        node=pod.spec.node_name,
        image=pod.default.image,
        place=place,
        launched_ranks=pod.launched_ranks,
        launcher_levels=pod.launcher_levels,
        storage_limit=pod.storage_limit,
        role=role_of(pod).name,
        part=part_of(pod),
    )
    return Candidate(
        planned,
        state=None,
        age_seconds=now - pod.status.start_time.timestamp() if pod.status.start_time else 0,
        not_injected=not_injected,
        not_running=_why_not_running(pod, now),
        conflict=note,
    )


def _why_not_running(pod: Pod, now: float) -> str | None:
    """A pod whose only container is in CrashLoopBackOff has the phase Running too."""
    down = [crash for crash in crashes([pod]) if crash.is_down]
    if len(down) == len(pod.spec.containers):
        return f"It crashes: its container {down[0].container} {down[0].how}."
    if pod.status.phase == "Pending" and (hold := hold_of(pod, now)):
        return f"It {hold.what}."
    return None if pod.status.phase == "Running" else f"Its phase is {pod.status.phase}."


def for_ephemeral_agents(pods: list[Pod], candidates: list[Candidate]) -> list[Pod]:
    """The running pods, in the order in which a sample takes them. Those that have an agent already come first."""
    by_uid = {pod.metadata.uid: pod for pod in pods}
    spread = selection.sample([candidate.pod for candidate in candidates if not candidate.not_running], None)
    return sorted((by_uid[pod.uid] for pod in spread), key=lambda pod: pod.running_ephemeral_agent is None)
