"""Which job each pod belongs to, and which watch. No I/O."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rankscope.api.target import Selector
from rankscope.api.target import WorkloadKind as Kind
from rankscope.api.watch import JobName
from rankscope.cluster import Json, workloads
from rankscope.cluster.pods import Pod
from rankscope.watch._members import ContainerExit, Member

# A JobSet's pods have a Job's label too, so Job comes last.
_BY_LABEL = (Kind.PYTORCH_JOB, Kind.JOB_SET, Kind.LEADER_WORKER_SET, Kind.RAY_CLUSTER, Kind.VOLCANO_JOB, Kind.JOB)
# The pods of other kinds also go in a rollout, or when they are scaled down.
RUN_TO_AN_END = (Kind.JOB, Kind.JOB_SET, Kind.PYTORCH_JOB, Kind.MPI_JOB, Kind.VOLCANO_JOB)


def is_stopped(workload: Json) -> bool:
    spec = workload.get("spec") or {}
    is_suspended = spec.get("suspend") or (spec.get("runPolicy") or {}).get("suspend")
    return bool(is_suspended or workload["metadata"].get("deletionTimestamp"))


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


def _exits(pod: Pod) -> Iterator[tuple[str, ContainerExit]]:
    for status in pod.status.container_statuses:
        ended = status.state.get("terminated") or status.last_state.get("terminated")
        if ended and ended.get("finishedAt"):
            code, at = ended.get("exitCode", 0), datetime.fromisoformat(ended["finishedAt"]).timestamp()
            yield status.name, ContainerExit.of(at, code, ended.get("reason") == "OOMKilled")


def members(pods: Sequence[Pod], selector: Selector | None, taken_by: Sequence[Selector | None]) -> list[Member]:
    """`taken_by` has the selectors of the watches that go before this one."""

    def matches(one: Selector | None, pod: Pod) -> bool:
        return one is None or one.matches(pod.metadata.labels)

    return [
        Member(
            pod.metadata.uid,
            job_of(pod),
            pod.metadata.name,
            pod.spec.node_name,
            pod.status.start_time.timestamp() if pod.status.start_time else 0,
            pod.metadata.deletion_timestamp is not None,
            dict(_exits(pod)),
        )
        for pod in pods
        if pod.is_injected and matches(selector, pod) and not any(matches(other, pod) for other in taken_by)
    ]
