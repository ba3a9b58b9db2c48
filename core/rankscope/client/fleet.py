"""The watched jobs of a namespace or a cluster."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from pydantic import ValidationError

from rankscope import names
from rankscope.api.watch import (
    TOTAL_LOSSES,
    Incident,
    IncidentType,
    JobLoss,
    JobName,
    JobState,
    JobStatus,
    LossBasis,
    WatchStatus,
    WholeWatch,
)
from rankscope.client.kube.connection import Connection
from rankscope.cluster import Json
from rankscope.messages import about_lookups
from rankscope.messages.text import Text, join
from rankscope.messages.wording import count
from rankscope.records.phases import TRAINING

STALE_SECONDS = 180.0  # a controller writes at least once a minute
_A_WATCH = {"apiVersion": names.API_VERSION, "kind": "ProfileWatch", "metadata": {"name": "all"}, "spec": {}}
CREATE_A_WATCH = f"echo '{json.dumps(_A_WATCH)}' | kubectl apply -f -"
_DEGRADING = (IncidentType.DEVICE_FAULT, IncidentType.MEMORY_GROWTH, IncidentType.WASTED_STEPS)
_PAGE_ITEMS = "100"
_BASES = {
    LossBasis.STEPS: "step times",
    LossBasis.ARRIVALS: "arrival times",
    LossBasis.LOADER: "loader waits",
    LossBasis.SAMPLES: "stack samples",
}


@dataclass(frozen=True)
class FleetJob:
    namespace: str
    watch: str
    status: JobStatus
    incidents: list[Incident]  # the latest first
    updated_at: datetime | None

    @property
    def gpus(self) -> int:
        """A rank counts as one."""
        return self.status.ranks or 0

    @property
    def lost_gpu_hours_per_day(self) -> float | None:
        """At its present rate. None if no loss has been measured."""
        return 24 * self.gpus * self.status.loss.share if self.status.loss else None

    @property
    def goodput(self) -> float | None:
        """The status's own is rounded, and rounded again it could differ from the share of Training beside it."""
        time = self.status.time
        return time.get(TRAINING, 0) / sum(time.values()) if time and any(time.values()) else self.status.goodput

    @property
    def crash(self) -> Incident | None:
        """The one that the job has not recovered from."""
        crashes = (incident for incident in self.incidents if incident.type is IncidentType.CRASH)
        latest = max(
            crashes, key=lambda incident: incident.end or incident.start, default=None
        )  # an earlier one may have come again
        return latest if self.status.state is JobState.CRASHED else None

    @property
    def stopped_by(self) -> Incident | None:
        """The open incident that costs it all its time."""
        total = (incident for incident in self.incidents if incident.type in TOTAL_LOSSES and incident.end is None)
        return next(total, None) if self.status.loss and self.status.loss.share == 1 else None

    @property
    def degraded_by(self) -> Incident | None:
        """The latest open incident that does not show in the step time."""
        faults = (incident for incident in self.incidents if incident.type in _DEGRADING)
        return next((incident for incident in faults if incident.end is None), None)

    def is_stale(self, now: float) -> bool:
        """Whether the controller has stopped writing, so that the job may be in any state by now."""
        is_over = self.status.state in (JobState.ENDED, JobState.CRASHED)
        return not is_over and self.updated_at is not None and now - self.updated_at.timestamp() > STALE_SECONDS


@dataclass(frozen=True)
class Fleet:
    jobs: list[FleetJob]  # those that lose most first
    watches: int
    notes: list[Text | str]  # on what the list lacks
    incidents: list[tuple[str, Incident]]  # each with its namespace; also those of jobs that have gone


def basis_of(loss: JobLoss) -> str:
    if loss.share == 1:  # it hangs, or its steps teach it nothing
        return "its incident"
    return f"capture {loss.session}" if loss.basis is LossBasis.CAPTURE else _BASES.get(loss.basis, str(loss.basis))


def list_all(cluster: Connection, plural: str, all_namespaces: bool) -> Iterator[Json]:
    path = f"/apis/{names.API_VERSION}/{plural}" if all_namespaces else names.api_path(cluster.namespace, plural)
    query, where = {"limit": _PAGE_ITEMS}, "all namespaces" if all_namespaces else cluster.namespace
    while True:
        page = cluster.call(f"list the {plural} of {where}", path, query)
        yield from page["items"]
        if not (rest := page["metadata"].get("continue")):
            return
        query["continue"] = rest


def fleet_of(watches: Sequence[Json], wholes: Mapping[tuple[str, str], WholeWatch] = {}) -> Fleet:
    """`wholes` has what the bucket adds to a status that lacks room, by the watch's namespace and name."""
    jobs, notes, incidents = [], list[Text | str](), []
    for watch in watches:
        namespace, name = watch["metadata"]["namespace"], watch["metadata"]["name"]
        try:
            status = WatchStatus.model_validate(watch.get("status") or {}, extra="ignore")
        except ValidationError:
            notes.append(f"ProfileWatch {namespace}/{name} has a status that needs a later release of this command.")
            continue
        whole = wholes.get((namespace, name), WholeWatch()) if status.url else WholeWatch()
        told = {incident.id for incident in status.incidents or ()}
        own = [*(status.incidents or ()), *(incident for incident in whole.incidents if incident.id not in told)]
        incidents += [(namespace, incident) for incident in own]
        if stalled := next(
            (
                condition
                for condition in status.conditions or ()
                if (condition.type, condition.status) == ("Stalled", "True")
            ),
            None,
        ):
            notes.append(f"ProfileWatch {namespace}/{name} is stalled. {stalled.message}")
            continue
        if not status.conditions:
            notes.append(
                join(f"No controller has taken up ProfileWatch {namespace}/{name} yet.", about_lookups.RUN_THE_DOCTOR())
            )
        if (omitted := (status.job_count or 0) - len(status.jobs or ())) > 0 and not whole.jobs:
            notes.append(f"ProfileWatch {namespace}/{name} has {count(omitted, 'more job')} than its status can list.")
        by_job = defaultdict[JobName, list[Incident]](list)
        for incident in sorted(own, key=lambda incident: incident.start, reverse=True):
            by_job[incident.workload].append(incident)
        listed = {job.workload: (job, whole.updated_at) for job in whole.jobs}
        listed |= {job.workload: (job, status.updated_at) for job in status.jobs or ()}
        jobs += [FleetJob(namespace, name, job, by_job[job.workload], written) for job, written in listed.values()]

    def order(job: FleetJob) -> tuple[float, bool, int, str, str]:
        is_fine = job.status.state is not JobState.CRASHED
        return -(job.lost_gpu_hours_per_day or 0), is_fine, -job.gpus, job.namespace, job.status.workload.name

    return Fleet(sorted(jobs, key=order), len(watches), notes, incidents)


def reference(job: JobName) -> str:
    """As the commands take it."""
    return f"{job.kind.lower()}/{job.name}"
