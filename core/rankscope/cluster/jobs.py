"""Which job each pod belongs to: by its labels, its owner, its Slurm job, or the rendezvous that it shares. No I/O."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from rankscope.api.target import WorkloadKind as Kind
from rankscope.api.watch import JobName
from rankscope.cluster import workloads
from rankscope.cluster.identities import identity_of
from rankscope.cluster.pods import Pod
from rankscope.cluster.workloads import PodSet
from rankscope.records.job_identity import JobIdentity

Identities = Mapping[str, JobIdentity]  # what the sidecars have told, by the pod's UID

# A JobSet's pods have a Job's label too, so Job comes last.
_BY_LABEL = (
    Kind.PYTORCH_JOB,
    Kind.HYPERPOD_JOB,
    Kind.JOB_SET,
    Kind.LEADER_WORKER_SET,
    Kind.RAY_CLUSTER,
    Kind.VOLCANO_JOB,
    Kind.SKY_CLUSTER,
    Kind.JOB,
)
_MAY_RUN_SLURMD = (Kind.POD, Kind.STATEFUL_SET, Kind.DEPLOYMENT)
_SLURM_BRIDGE_LABEL = "scheduler.slinky.slurm.net/slurm-jobid"
_OWN_HOST = re.compile(r"localhost(\..*)?|127\.[\d.]+|0\.0\.0\.0|\[::1?\]")
_OF_A_SERVICE = re.compile(r"\.[^.]+\.svc(\..*)?$")  # a name in the namespace may be written with or without it
_PROGRAM = re.compile(r"[\w-]{1,100}\.py\b|(?<=\s-m )[\w.]{1,100}")


@dataclass(frozen=True)
class _Rendezvous:
    host: str
    port: str
    run_id: str
    step: tuple[str, ...]  # of a workflow, whose later steps may use the same address for other work

    @classmethod
    def of(cls, pod: Pod, identity: JobIdentity) -> Self:
        return cls(_OF_A_SERVICE.sub("", identity.host), identity.port, identity.run_id, _step_of(pod))

    @property
    def job(self) -> JobName:
        host = self.host if self.host[-1:].isdigit() and self.host[0].isdigit() else self.host.partition(".")[0]
        digest = hashlib.sha256(repr((self.host, self.port, self.run_id, self.step)).encode()).hexdigest()
        words = re.findall(r"[a-z0-9]+", host[:40])
        return JobName(kind=Kind.RENDEZVOUS, name="-".join([*words, digest[:6]]))


def declared_job(pod: Pod) -> JobName:
    """By its labels and its owner alone."""
    labels, owners = pod.metadata.labels, {owner.kind: owner.name for owner in pod.metadata.owner_references}
    for kind in _BY_LABEL:
        if name := labels.get(workloads.name_label(kind) or ""):
            # An MPIJob's pods have a PyTorchJob's label.
            is_mpi = kind is Kind.PYTORCH_JOB and (
                Kind.MPI_JOB in owners or labels.get("training.kubeflow.org/operator-name", "").startswith("mpi")
            )
            return JobName(kind=Kind.MPI_JOB if is_mpi else kind, name=name)
    if name := owners.get(Kind.STATEFUL_SET):
        return JobName(kind=Kind.STATEFUL_SET, name=name)
    if (name := owners.get("ReplicaSet", "")).endswith(suffix := f"-{labels.get('pod-template-hash')}"):
        return JobName(kind=Kind.DEPLOYMENT, name=name.removesuffix(suffix))
    if name := labels.get(_SLURM_BRIDGE_LABEL):
        return JobName(kind=Kind.SLURM_JOB, name=name)
    return JobName(kind=Kind.POD, name=pod.metadata.name)


def jobs_of(pods: Sequence[Pod], told: Identities) -> dict[str, JobName]:
    """By UID. It needs all the pods of the namespace, since a pod that shares its rendezvous with none is alone."""
    jobs = {pod.metadata.uid: declared_job(pod) for pod in pods}
    sharing: dict[_Rendezvous, dict[str, JobIdentity]] = defaultdict(dict)
    for pod in pods:
        uid = pod.metadata.uid
        if uid in told and told[uid].slurm_job and jobs[uid].kind in _MAY_RUN_SLURMD:
            jobs[uid] = JobName(kind=Kind.SLURM_JOB, name=told[uid].slurm_job)
        elif jobs[uid].kind == Kind.POD and (identity := _identity(pod, told)):
            sharing[_Rendezvous.of(pod, identity)][uid] = identity
    for rendezvous, uids in _groups(sharing, ended={pod.metadata.uid for pod in pods if pod.is_leaving}).items():
        jobs |= dict.fromkeys(uids, rendezvous.job)
    return jobs


def _identity(pod: Pod, told: Identities) -> JobIdentity | None:
    """The spec comes first, so that a job has one name before its ranks start, and for those who cannot ask them.

    But a script may replace a placeholder for the address, or add a run's id.
    """
    in_the_spec = (
        identity_of(" ".join([*container.command, *container.args]), container.variables)
        for container in pod.spec.containers
    )
    stated = next((identity for identity in in_the_spec if identity and identity.host), None)
    if (said := told.get(pod.metadata.uid)) is None or not said.host:
        return stated
    if stated is None or (said.run_id and not stated.run_id):
        return said
    return said if _OWN_HOST.fullmatch(stated.host) and not _OWN_HOST.fullmatch(said.host) else stated


def _step_of(pod: Pod) -> tuple[str, ...]:
    """The workflow of Argo or Flyte, and the pod's program. One step's master and workers are steps to the workflow."""
    if not pod.workflows:
        return ()
    launched = re.split(r"torchrun|torch\.distributed\.\w+", " ".join([*pod.default.command, *pod.default.args]))[-1]
    return (*pod.workflows, *_PROGRAM.findall(launched)[:1])


def _groups(sharing: Mapping[_Rendezvous, Mapping[str, JobIdentity]], ended: set[str]) -> dict[_Rendezvous, list[str]]:
    """A loopback address joins no pods. But a master may call itself by one, while its workers have its name."""
    masters: dict[tuple[_Rendezvous, int], list[str]] = defaultdict(list)
    named: dict[tuple[_Rendezvous, int], list[_Rendezvous]] = defaultdict(list)
    groups: dict[_Rendezvous, list[str]] = {}
    for rendezvous, members in sharing.items():
        but_for_the_host, size = replace(rendezvous, host=""), max(member.pods for member in members.values())
        if _OWN_HOST.fullmatch(rendezvous.host):
            for uid, member in members.items():
                masters[but_for_the_host, member.pods].append(uid)
        elif max(size, len(members)) > 1:
            groups[rendezvous] = list(members)
            named[but_for_the_host, size].append(rendezvous)
    for key, candidates in named.items():
        lacking = {job: own for job in candidates if (own := _its_masters(groups[job], masters[key], key[1], ended))}
        live = {job: own for job, own in lacking.items() if not ended.issuperset(groups[job])}
        if len(sure := live or lacking) == 1:
            [(job, own)] = sure.items()
            groups[job] += own
    return groups


def _its_masters(workers: list[str], masters: list[str], size: int, ended: set[str]) -> list[str]:
    """The pods of earlier attempts may still be there, each attempt with its master."""
    live_workers, live_masters = ([uid for uid in uids if uid not in ended] for uids in (workers, masters))
    if len(live_workers) >= size or len(live_masters) > 1:
        return []
    if len(workers) == len(masters) * (size - 1):
        return masters
    return live_masters if len(live_workers) == size - 1 else []


def may_run_slurmd(pod: Pod) -> bool:
    """Whether its ranks could name a Slurm job."""
    return declared_job(pod).kind in _MAY_RUN_SLURMD


def would_join(pod: Pod, job: JobName) -> bool:
    """For a pod that is being created, and whose peers may come later."""
    if (declared := declared_job(pod)).kind != Kind.POD or (identity := _identity(pod, {})) is None:
        return declared == job
    return _Rendezvous.of(pod, identity).job == job


def choose(wanted: PodSet, listed: Sequence[Pod], told: Identities) -> tuple[list[Pod], int | None]:
    """A target's pods among those that its query lists, and how many it should have."""
    if wanted.job is None:
        return [pod for pod in listed if wanted.contains(pod.metadata.name, pod.metadata.labels)], wanted.size
    jobs = jobs_of(listed, told)
    pods = [pod for pod in listed if jobs[pod.metadata.uid] == wanted.job]
    return pods, size_of(pods, told)


def size_of(pods: Sequence[Pod], told: Identities) -> int | None:
    """Of a job that has no object to say it."""
    identities = (_identity(pod, told) or told.get(pod.metadata.uid) for pod in pods)
    return max((identity.pods for identity in identities if identity), default=0) or None
