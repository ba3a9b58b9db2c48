"""A namespace's workloads with their pods, and how ready each is to profile. No I/O."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

import msgspec

from rankscope import names
from rankscope.api.target import Target, Workload
from rankscope.api.target import WorkloadKind as Kind
from rankscope.api.watch import JobName
from rankscope.client.targets.naming import reference
from rankscope.cluster import Json, workloads
from rankscope.cluster.crashes import Crash, crash_loop, crashes
from rankscope.cluster.holds import why_held
from rankscope.cluster.jobs import jobs_of, size_of
from rankscope.cluster.pods import Pod, PodSpec
from rankscope.cluster.roles import role_of
from rankscope.cluster.trainers import looks_like_a_trainer
from rankscope.messages.wording import count

_ANY_PURPOSE = {Kind.SKY_CLUSTER, Kind.JOB, Kind.STATEFUL_SET, Kind.DEPLOYMENT, Kind.POD}

HOW_TO_INJECT = (
    f"Put the label {names.INJECT_LABEL}: {names.ENABLED} on the pod template; it takes effect when the pods are next "
    "created. On the namespace, it prepares only pods with an accelerator, and those of batch and training workloads."
)
GUARD_ADVICE = (
    f"Do not capture when the job is about to end. The annotation {names.GUARD_ANNOTATION}: enabled gives new pods the "
    "probe, which prevents that."
)


class Readiness(StrEnum):
    READY = "Ready"
    PARTLY = "Partly"
    NOT_PREPARED = "NotPrepared"
    NOT_RUNNING = "NotRunning"
    ENDED = "Ended"
    FAILED = "Failed"
    CRASHING = "Crashing"
    SUSPENDED = "Suspended"


@dataclass(frozen=True)
class Entry:
    """A target, with what the cluster holds of it."""

    target: Target
    all_pods: list[Pod]
    body: Json | None = None  # the workload's object, if it could be read
    size: int | None = None
    is_part: bool = False  # of another workload, as a JobSet's Job is, or a Job's pod
    may_be_unseen: bool = False  # no watch lists it, but the controller may know it from the ranks of a running pod
    lacks_pods_because: str | None = None  # sentences on the queue or the quota that holds it
    seen_at: float = field(default_factory=time.time, compare=False)

    @property
    def reference(self) -> str:
        return reference(self.target)

    @property
    def exists(self) -> bool:
        return bool(self.body or self.all_pods or self.may_be_unseen)

    @cached_property
    def pods(self) -> list[Pod]:
        return [pod for pod in self.all_pods if not pod.is_leaving]

    @cached_property
    def workers(self) -> list[Pod]:
        found = [pod for pod in self.pods if not role_of(pod).may_hold_no_rank]
        if workloads.size_includes_the_launcher(self.target, self.size, len(found)):
            return self.pods
        return found or self.pods

    @cached_property
    def tracer(self) -> str | None:
        """The collector for GPUs that its pods are prepared for."""
        return next((pod.tracer for pod in self.workers if pod.tracer), None)

    @property
    def has_ended(self) -> bool:
        if self.body:
            return workloads.has_ended(self.body) and not self.pods
        return bool(self.all_pods) and all(pod.has_ended for pod in self.all_pods)

    @property
    def has_failed(self) -> bool:
        if self.body:
            return workloads.has_failed(self.body)
        return self.has_ended and any(pod.status.phase == "Failed" for pod in self.all_pods)

    @property
    def ending(self) -> str:
        return "failed" if self.has_failed else "finished"

    @property
    def is_suspended(self) -> bool:
        return self.body is not None and workloads.is_suspended(self.body)

    @cached_property
    def crash(self) -> Crash | None:
        """The first one of a workload that has failed, or of the latest attempt of one that keeps crashing."""
        if self.has_failed:
            return min(crashes(self.all_pods), key=lambda crash: crash.at, default=None)
        return None if self.has_ended or self.is_suspended else crash_loop(self.all_pods, self.seen_at)

    @property
    def held_because(self) -> str | None:
        return why_held(self.pods, self.seen_at) or self.lacks_pods_because

    def how_to_see_why(self, flags: str) -> str:
        """It failed or crashes. `flags` lead kubectl to its namespace."""
        if (crash := self.crash) is None:
            what = self.reference if self.body or not self.all_pods else f"pod/{self.all_pods[0].metadata.name}"
            return f"See why with kubectl describe {what}{flags}."
        previous = " --previous" if crash.is_previous else ""
        return f"See why with kubectl logs {crash.pod} -c {crash.container}{previous}{flags}."

    @cached_property
    def looks_like_training(self) -> bool:
        if self.target.workload and self.target.workload.kind not in _ANY_PURPOSE:
            return True
        if self.is_suspended:  # a queue holds it, and the label may be its namespace's
            return True
        templates = workloads.pod_templates((self.body or {}).get("spec"))
        return any(
            has_inject_label(template) or _trains(msgspec.convert(template["spec"], PodSpec)) for template in templates
        ) or any(pod.is_injected or _trains(pod.spec) for pod in self.all_pods)

    @cached_property
    def readiness(self) -> tuple[Readiness, str]:
        """As far as the pods' specs can say. Whether their processes poll is for `doctor` to find."""
        workers = self.workers
        running = [pod for pod in workers if pod.status.phase == "Running"]
        ready = [pod for pod in running if pod.tracer]
        if self.has_failed:
            return Readiness.FAILED, f"It has failed. {self.crash or ''}".strip()
        if self.has_ended:
            return Readiness.ENDED, "It has finished."
        if self.is_suspended and not running:
            in_general = "It is suspended, so it has no pods until it is resumed or its queue admits it."
            return Readiness.SUSPENDED, self.lacks_pods_because or in_general
        if crash := self.crash:
            return Readiness.CRASHING, f"It crashes, and is started again. {crash}"
        if self.may_be_unseen:
            return Readiness.NOT_RUNNING, "No ProfileWatch lists it, so only a capture can tell whether it runs."
        if not running:
            in_general = "None of its pods runs yet." if workers else "It has no pods."
            return Readiness.NOT_RUNNING, self.held_because or in_general
        if not ready:
            return Readiness.NOT_PREPARED, why_unprepared(running[0])
        if len(ready) < (wanted := max(len(workers), self.size or 0)):
            partly = f"{len(ready):,} of its {count(wanted, 'pod')} run and have the sidecar."
            return Readiness.PARTLY, f"{partly} {self.held_because or ''}".strip()
        return Readiness.READY, "Every pod runs and has the sidecar."


def has_inject_label(template: Json) -> bool:
    return ((template.get("metadata") or {}).get("labels") or {}).get(names.INJECT_LABEL) == names.ENABLED


def why_unprepared(pod: Pod) -> str:
    """Why a pod has no tracer, and what to do about it."""
    if note := pod.metadata.annotations.get(names.SKIPPED_ANNOTATION):
        return note
    if pod.is_injected:
        return f"It has the annotation {names.KINETO_ANNOTATION}: {names.DISABLED}. Remove it from the pod template."
    if pod.metadata.labels.get(names.INJECT_LABEL) == names.DISABLED:
        return (
            f"It has the label {names.INJECT_LABEL}: {names.DISABLED}. Make that {names.ENABLED} in the pod template."
        )
    if pod.metadata.labels.get(names.INJECT_LABEL) == names.ENABLED:
        return "It has the label but no sidecar: the webhook did not see it. Create it again once the webhook works."
    return f"It was created without the sidecar. {HOW_TO_INJECT}"


def _trains(spec: PodSpec) -> bool:
    return any(looks_like_a_trainer(msgspec.to_builtins(container)) for container in spec.containers)


def _target(kind: Kind, name: str) -> Target:
    return Target.model_construct(workload=Workload.model_construct(kind=kind, name=name))


def jobs_as_known(pods: list[Pod], watched: Mapping[str, JobName]) -> dict[str, JobName]:
    """By UID. `watched` has the jobs that the watches name, by the pod's name: only the controller hears the ranks."""
    told = {pod.metadata.uid: watched[pod.metadata.name] for pod in pods if pod.metadata.name in watched}
    return jobs_of(pods, {}) | told


def take_stock(
    objects: Mapping[Kind, list[Json] | None], pods: list[Pod], watched: Mapping[str, JobName]
) -> list[Entry]:
    """Every workload and every pod. In `objects`, None stands for a kind that could not be listed."""
    by_label: dict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in pods:
        for pair in pod.metadata.labels.items():
            by_label[pair].append(pod)
    entries = [_of_object(kind, body, pods, by_label) for kind, found in objects.items() for body in found or ()]
    claimed = {pod.metadata.uid for entry in entries if not entry.is_part for pod in entry.all_pods}
    jobs, without_object = jobs_as_known(pods, watched), defaultdict[JobName, list[Pod]](list)
    for pod in pods:
        job = jobs[pod.metadata.uid]
        is_unclaimed = pod.metadata.uid not in claimed and objects.get(Kind(job.kind)) is None
        if job.kind in workloads.UNLABELLED or (is_unclaimed and workloads.name_label(Kind(job.kind))):
            without_object[job].append(pod)
    for job, own in without_object.items():
        size = size_of(own, {}) if job.kind in workloads.UNLABELLED else None
        entries.append(Entry(_target(Kind(job.kind), job.name), own, None, size))
        claimed |= {pod.metadata.uid for pod in own}
    alone = [Entry(_target(Kind.POD, pod.metadata.name), [pod], None, 1, pod.metadata.uid in claimed) for pod in pods]
    return entries + alone


def _of_object(kind: Kind, body: Json, pods: list[Pod], by_label: Mapping[tuple[str, str], list[Pod]]) -> Entry:
    target = _target(kind, body["metadata"]["name"])
    is_part = any(owner["kind"] in tuple(Kind) for owner in body["metadata"].get("ownerReferences") or ())
    found = workloads.pod_set(target, body)
    if found is None or found.selector is None:
        return Entry(target, [], body, None, is_part)
    first = next(iter((found.selector.match_labels or {}).items()), None)
    own = [pod for pod in (by_label.get(first, []) if first else pods) if found.selector.matches(pod.metadata.labels)]
    return Entry(target, own, body, found.size, is_part)
