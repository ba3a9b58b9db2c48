"""Which job each pod belongs to, and which watch. No I/O."""

import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from rankscope import names
from rankscope.api.target import Selector
from rankscope.api.target import WorkloadKind as Kind
from rankscope.api.watch import JobName
from rankscope.cluster import Json, holds, workloads
from rankscope.cluster.fates import fate_of, running_since
from rankscope.cluster.jobs import Identities, jobs_of
from rankscope.cluster.pods import Pod
from rankscope.cluster.roles import part_of, role_of
from rankscope.cluster.trainers import looks_like_a_trainer, words_of
from rankscope.messages.wording import clip
from rankscope.records.job_identity import JobIdentity
from rankscope.records.pulses import LastWords
from rankscope.watch.members import Member

_RUNS_PYTHON = re.compile(r"python|\.py\b")


def is_stopped(kind: Kind, workload: Json, staying: int) -> bool:
    """Whether somebody has asked for the end of its other pods. After an eviction, too few stay."""
    spec, status = workload.get("spec") or {}, workload.get("status") or {}
    size = workloads.size_of(kind, spec | {"elasticPolicy": None})  # an elastic job wants more than its least
    is_scaled_down = size is not None and size <= staying
    is_rolled_out = status.get("updateRevision") != status.get("currentRevision")
    is_deleted = bool(workload["metadata"].get("deletionTimestamp"))
    return is_deleted or workloads.is_suspended(workload) or is_scaled_down or is_rolled_out


def is_own(selector: Selector | None, taken_by: Sequence[Selector | None], labels: dict[str, str]) -> bool:
    own, *others = (each is None or each.matches(labels) for each in (selector, *taken_by))
    return own and not any(others)


def last_words_of(pod: Pod) -> LastWords:
    for status in pod.status.init_container_statuses:
        if status.name == names.SIDECAR and (message := status.state.get("terminated", {}).get("message")):
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                return msgspec.json.decode(message, type=LastWords)
    return LastWords([])


def _unwatched_because(pod: Pod) -> str | None:
    if pod.tracer != "torch":
        return f"the pod was prepared for {pod.tracer or 'no profiler'}, and only the torch collector has the probe"
    if pod.is_unguarded:
        return "the probe was turned off when the pod was created"
    return clip(pod.metadata.annotations.get(names.UNWATCHED_ANNOTATION, ""), 300) or None


def _may_train(pod: Pod, job: JobName) -> bool:
    """A labelled namespace prepares plain Jobs and workflows' steps with no sign of that. A Slurm node may be idle."""
    if pod.is_a_slurm_node:
        return job.kind == Kind.SLURM_JOB
    if job.kind == Kind.POD and pod.workflows:  # most steps run Python, and few of them train
        is_labelled = pod.metadata.labels.get(names.INJECT_LABEL) == names.ENABLED
        return is_labelled or any(looks_like_a_trainer(msgspec.to_builtins(item)) for item in pod.spec.containers)
    containers = list(map(msgspec.to_builtins, pod.spec.containers))
    words = (word for container in containers for word in words_of(container))
    return (
        pod.metadata.labels.get(names.INJECT_LABEL) == names.ENABLED
        or job.kind != Kind.JOB
        or any(map(looks_like_a_trainer, containers))
        or any(map(_RUNS_PYTHON.search, words))
    )


def _member(pod: Pod, job: JobName, identity: JobIdentity | None) -> Member:
    fate, last_words, role, running = fate_of(pod), last_words_of(pod).endings, role_of(pod), running_since(pod)
    since = identity.since if identity and job.kind in workloads.UNLABELLED else 0
    return Member(
        pod.metadata.uid,
        job,
        pod.metadata.name,
        pod.spec.node_name,
        started=since or (pod.status.start_time.timestamp() if pod.status.start_time else 0),
        is_deleted=fate.deleted_at is not None,
        exits=fate.exits,
        deleted_at=fate.deleted_at or 0,
        is_stopped_by_its_queue=pod.is_stopped_by_its_queue,
        disruption=fate.disruption,
        last_words=last_words,
        running_since=running and max(running, since),
        role=role.name,
        part=part_of(pod),
        may_hold_no_rank=role.may_hold_no_rank,
        unwatched_because=_unwatched_because(pod),
        may_train=_may_train(pod, job) or bool(last_words),
        since=since,
        created=since or (created.timestamp() if (created := pod.metadata.creation_timestamp) else 0),
        gpus=holds.gpus_of(pod) if pod.spec.node_name and pod.status.phase not in ("Succeeded", "Failed") else 0,
    )


def _held(pods: Sequence[Pod], jobs: Mapping[str, JobName], now: float) -> dict[str, str | None]:
    """For each pod that cannot start, why its job does not."""
    by_job = defaultdict[JobName, list[Pod]](list)
    for pod in pods:
        by_job[jobs[pod.metadata.uid]].append(pod)
    held = [pod.metadata.uid for pod in pods if holds.hold_of(pod, now)]
    why = {job: holds.why_held(by_job[job], now) for job in {jobs[uid] for uid in held}}
    return {uid: why[jobs[uid]] for uid in held}


class Membership:
    """It remembers what a pod's sidecar has told, since that ends before the pod's crash is judged."""

    def __init__(self) -> None:
        self._told: dict[str, JobIdentity] = {}
        self._shared: dict[str, JobName] = {}  # the pods that were last in a rendezvous
        self._made: dict[str, tuple[tuple[object, ...], Member]] = {}  # each with what it was made from

    def members(
        self, pods: Sequence[Pod], told: Identities, selector: Selector | None, taken_by: Sequence[Selector | None]
    ) -> list[Member]:
        """Every prepared pod of the namespace. `taken_by` has the selectors of the watches that go before this one."""
        prepared = {pod.metadata.uid: pod for pod in pods if pod.is_injected}
        self._told = {
            uid: identity
            for uid, pod in prepared.items()
            if (identity := told.get(uid) or self._told.get(uid) or last_words_of(pod).job)
        }
        jobs = jobs_of(pods, self._told)
        # The last pod of a rendezvous shares it with none.
        jobs |= {uid: job for uid, job in self._shared.items() if uid in jobs and jobs[uid].kind == Kind.POD}
        self._shared = {uid: job for uid, job in jobs.items() if job.kind == Kind.RENDEZVOUS}
        held = _held(list(prepared.values()), jobs, time.time())
        earlier, self._made = self._made, {}
        for uid, pod in prepared.items():
            is_elsewhere = not is_own(selector, taken_by, pod.metadata.labels)
            made_from = pod, jobs[uid].kind, jobs[uid].name, self._told.get(uid), is_elsewhere, held.get(uid)
            if (made := earlier.get(uid)) is None or made[0] != made_from:
                member = _member(pod, jobs[uid], self._told.get(uid))
                made = made_from, replace(member, is_elsewhere=is_elsewhere, held_because=held.get(uid))
            self._made[uid] = made
        return [member for _, member in self._made.values()]
