"""Which job each pod belongs to, and which watch. No I/O."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from rankscope import names
from rankscope.api.target import Selector
from rankscope.api.target import WorkloadKind as Kind
from rankscope.api.watch import JobName
from rankscope.cluster import Json, workloads
from rankscope.cluster.fates import fate_of, running_since
from rankscope.cluster.pods import Pod
from rankscope.cluster.roles import role_of
from rankscope.cluster.trainers import looks_like_a_trainer, words_of
from rankscope.messages.wording import clip
from rankscope.records.pulses import Ending, LastWords
from rankscope.watch.members import Member

# A JobSet's pods have a Job's label too, so Job comes last.
_BY_LABEL = (Kind.PYTORCH_JOB, Kind.JOB_SET, Kind.LEADER_WORKER_SET, Kind.RAY_CLUSTER, Kind.VOLCANO_JOB, Kind.JOB)
_RUNS_PYTHON = re.compile(r"python|\.py\b")


def is_stopped(kind: Kind, workload: Json, staying: int) -> bool:
    """Whether somebody has asked for the end of its other pods. After an eviction, too few stay."""
    spec, status = workload.get("spec") or {}, workload.get("status") or {}
    size = workloads.size_of(kind, spec | {"elasticPolicy": None})  # an elastic job wants more than its least
    is_scaled_down = size is not None and size <= staying
    is_rolled_out = status.get("updateRevision") != status.get("currentRevision")
    is_deleted = bool(workload["metadata"].get("deletionTimestamp"))
    return is_deleted or workloads.is_suspended(workload) or is_scaled_down or is_rolled_out


def job_of(pod: Pod) -> JobName:
    labels, owners = pod.metadata.labels, {owner.kind: owner.name for owner in pod.metadata.owner_references}
    for kind in _BY_LABEL:
        if name := labels.get(workloads.name_label(kind) or ""):
            is_mpi = kind is Kind.PYTORCH_JOB and (
                Kind.MPI_JOB in owners or labels.get("training.kubeflow.org/operator-name", "").startswith("mpi")
            )
            return JobName(kind=Kind.MPI_JOB if is_mpi else kind, name=name)
    if name := owners.get(Kind.STATEFUL_SET):
        return JobName(kind=Kind.STATEFUL_SET, name=name)
    if (name := owners.get("ReplicaSet", "")).endswith(suffix := f"-{labels.get('pod-template-hash')}"):
        return JobName(kind=Kind.DEPLOYMENT, name=name.removesuffix(suffix))
    return JobName(kind=Kind.POD, name=pod.metadata.name)


def _last_words(pod: Pod) -> list[Ending]:
    for status in pod.status.init_container_statuses:
        if status.name == names.SIDECAR and (message := status.state.get("terminated", {}).get("message")):
            with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                return msgspec.json.decode(message, type=LastWords).endings
    return []


def _unwatched_because(pod: Pod) -> str | None:
    if pod.tracer != "torch":
        return f"the pod was prepared for {pod.tracer or 'no profiler'}, and only the torch collector has the probe"
    if pod.is_unguarded:
        return "the probe was turned off when the pod was created"
    return clip(pod.metadata.annotations.get(names.UNWATCHED_ANNOTATION, ""), 300) or None


def _may_train(pod: Pod) -> bool:
    """Only a plain Job in a labelled namespace is prepared with no sign of that."""
    containers = list(map(msgspec.to_builtins, pod.spec.containers))
    words = (word for container in containers for word in words_of(container))
    return (
        pod.metadata.labels.get(names.INJECT_LABEL) == names.ENABLED
        or job_of(pod).kind != Kind.JOB
        or any(map(looks_like_a_trainer, containers))
        or any(map(_RUNS_PYTHON.search, words))
    )


def _member(pod: Pod) -> Member:
    fate, last_words, role = fate_of(pod), _last_words(pod), role_of(pod)
    return Member(
        pod.metadata.uid,
        job_of(pod),
        pod.metadata.name,
        pod.spec.node_name,
        started=pod.status.start_time.timestamp() if pod.status.start_time else 0,
        is_deleted=fate.deleted_at is not None,
        exits=fate.exits,
        deleted_at=fate.deleted_at or 0,
        last_words=last_words,
        running_since=running_since(pod),
        role=role.name,
        may_hold_no_rank=role.may_hold_no_rank,
        unwatched_because=_unwatched_because(pod),
        may_train=_may_train(pod) or bool(last_words),
    )


def members(pods: Sequence[Pod], selector: Selector | None, taken_by: Sequence[Selector | None]) -> list[Member]:
    """Every prepared pod of the namespace. `taken_by` has the selectors of the watches that go before this one."""

    def matches(selector: Selector | None, pod: Pod) -> bool:
        return selector is None or selector.matches(pod.metadata.labels)

    def is_own(pod: Pod) -> bool:
        return matches(selector, pod) and not any(matches(other, pod) for other in taken_by)

    return [replace(_member(pod), is_elsewhere=not is_own(pod)) for pod in pods if pod.is_injected]
