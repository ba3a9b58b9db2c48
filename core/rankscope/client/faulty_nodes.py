"""The nodes and GPUs that were at fault in watched jobs and in runs. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import ValidationError

from rankscope.api.status import FindingEntry, GpuName, Status
from rankscope.api.watch import Incident, IncidentType, Resolution
from rankscope.client.fleet import Fleet, reference
from rankscope.cluster import Json
from rankscope.records import analysis
from rankscope.records.analysis import FindingReason

# Faults, reasons and types that would come on any node.
_OF_THE_JOB = {
    analysis.Fault.CODE,
    analysis.Fault.DATA,
    FindingReason.GARBAGE_COLLECTION,
    FindingReason.CHECKPOINT,
    FindingReason.RECOMPILE,
    FindingReason.SEQUENCE_LENGTH,
    FindingReason.UNEVEN_WORK,
    FindingReason.SYNCHRONIZATION,
    FindingReason.PAGEABLE_COPY,
    FindingReason.ALLOCATOR_CHURN,
    FindingReason.GIL_CONTENTION,
    FindingReason.SKIPPED_BACKWARD,
    IncidentType.MEMORY_GROWTH,
}


@dataclass(frozen=True)
class Fault:
    namespace: str
    job: str  # as kind/name
    type: str
    rank: int | None
    time: datetime
    is_open: bool
    message: str
    source: str  # the incident or the ProfileSession
    gpu: GpuName | None = None
    incident: Incident | None = None


def _jobs(faults: Sequence[Fault]) -> list[str]:
    return list(dict.fromkeys(f"{fault.namespace}/{fault.job}" for fault in faults))


@dataclass(frozen=True)
class FaultyGpu:
    name: GpuName  # as its latest fault has it
    faults: list[Fault]  # the latest first

    @property
    def jobs(self) -> list[str]:
        return _jobs(self.faults)


@dataclass
class FaultyNode:
    name: str
    faults: list[Fault] = field(default_factory=list)  # the latest first
    lost_gpu_hours_per_day: float = 0  # by the jobs whose largest loss lies on it now

    @property
    def jobs(self) -> list[str]:
        return _jobs(self.faults)

    @property
    def gpus(self) -> list[FaultyGpu]:
        """Each job numbers the GPUs that it was given, so only a UUID is the same GPU in another job."""
        by_gpu = defaultdict[object, list[tuple[GpuName, Fault]]](list)
        for fault in self.faults:
            if gpu := fault.gpu:
                by_gpu[gpu.uuid or (fault.namespace, fault.job, gpu.index)].append((gpu, fault))
        found = [FaultyGpu(own[0][0], [fault for _, fault in own]) for own in by_gpu.values()]
        return sorted(found, key=lambda gpu: (-len(gpu.jobs), -len(gpu.faults)))

    @property
    def other_faults(self) -> list[Fault]:
        return [fault for fault in self.faults if not fault.gpu]


def _is_the_jobs(found: Incident | FindingEntry) -> bool:
    return not _OF_THE_JOB.isdisjoint((found.fault, found.reason, found.type))


def _faults_in(session: Json) -> Iterator[tuple[str, Fault]]:
    metadata, status = session["metadata"], Status.read(session)
    workload = session["spec"]["target"].get("workload")
    job = f"{workload['kind'].lower()}/{workload['name']}" if workload else f"the pods of {metadata['name']}"
    if time := status.window.start if status.window else status.requested_at:
        # A node with several slow ranks is at fault once.
        findings = (other for other in reversed(status.findings or ()) if not _is_the_jobs(other))
        for node, finding in {other.node: other for other in findings if other.node}.items():
            about = finding.type, finding.rank, time, False, finding.message, f"ProfileSession {metadata['name']}"
            yield node, Fault(metadata["namespace"], job, *about, finding.gpu)


def _is_part_of_an_incident(fault: Fault, node: str, fleet: Fleet) -> bool:
    """A capture that somebody made during an incident shows the same fault again."""
    return any(
        (namespace, reference(incident.workload), incident.node) == (fault.namespace, fault.job, node)
        and incident.resolution is not Resolution.WITHDRAWN
        and incident.start <= fault.time <= (incident.end or fault.time)
        for namespace, incident in fleet.incidents
    )


def faulty_nodes(fleet: Fleet, sessions: Sequence[Json]) -> list[FaultyNode]:
    """Those that were at fault in most jobs first: one job's code can blame any node, but several jobs' hardly do."""
    faults = defaultdict(list)
    for namespace, incident in fleet.incidents:
        # Only a capture tells whether the rank that holds up a hang does so by the job's own fault.
        is_open_to_doubt = incident.type is IncidentType.HANG and incident.reason is None
        is_cleared = incident.resolution is Resolution.WITHDRAWN or _is_the_jobs(incident)
        if incident.node and not (is_cleared or is_open_to_doubt):
            about = (
                incident.type,
                incident.rank,
                incident.start,
                incident.end is None,
                incident.verdict,
                f"incident {incident.id}",
            )
            faults[incident.node].append(Fault(namespace, reference(incident.workload), *about, incident.gpu, incident))
    told = {
        (namespace, other.session)
        for namespace, other in fleet.incidents
        if other.node or other.resolution is Resolution.WITHDRAWN
    }
    for session in sessions:
        if (session["metadata"]["namespace"], session["metadata"]["name"]) not in told:
            with suppress(ValidationError):
                for node, fault in _faults_in(session):
                    if not _is_part_of_an_incident(fault, node, fleet):
                        faults[node].append(fault)
    nodes = {
        name: FaultyNode(name, sorted(found, key=lambda fault: fault.time, reverse=True))
        for name, found in faults.items()
    }
    for job in fleet.jobs:
        if job.status.loss and job.status.loss.node in nodes:
            nodes[job.status.loss.node].lost_gpu_hours_per_day += job.lost_gpu_hours_per_day or 0
    return sorted(
        nodes.values(), key=lambda node: (-len(node.jobs), -node.lost_gpu_hours_per_day, -len(node.faults), node.name)
    )
