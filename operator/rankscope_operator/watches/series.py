"""The watched jobs and their incidents as Prometheus series."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from rankscope import names
from rankscope.api.watch import Incident, IncidentType, JobStatus, WatchStatus
from rankscope.cluster import Json
from rankscope.records.analysis import Cause, Fault, FindingReason, FindingType
from rankscope.storage.location import REPORT
from rankscope_operator.generations import readable_status

MAX_JOBS, MAX_JOBS_OF_A_NAMESPACE = 2000, 200  # and as many incidents
CRASH_SECONDS = 600.0  # a crash is over at once, and is shown for so long
FINDING_SECONDS = 3600.0

_JOB = ["namespace", "kind", "workload"]
_T = TypeVar("_T")


class Trouble(NamedTuple):
    """The labels of an incident's series. An empty one is no label to Prometheus.

    Anyone in the cluster may read them. So each is a name in the API or a word of ours, and never text of the job's.
    """

    namespace: str
    kind: str
    workload: str
    type: str
    rank: str
    pod: str
    node: str
    session: str
    report: str
    cause: str
    reason: str
    fault: str = ""


def _words(*words: Cause | FindingReason | Fault | None) -> list[str]:
    return ["" if word is None else word if word.is_known else "Other" for word in words]


def _of_an_incident(namespace: str, incident: Incident, now: float) -> Trouble | None:
    """Only once it has been announced, which is when its capture has confirmed it and named the rank."""
    is_on = incident.end is None or (
        incident.type is IncidentType.CRASH and now - incident.end.timestamp() < CRASH_SECONDS
    )
    if not (is_on and incident.announced):
        return None
    blamed = "" if incident.rank is None else str(incident.rank), incident.pod or "", incident.node or ""
    links = incident.session or "", incident.url + REPORT if incident.url else ""
    return Trouble(
        namespace,
        incident.workload.kind,
        incident.workload.name,
        incident.type,
        *blamed,
        *links,
        *_words(incident.cause, incident.reason, incident.fault),
    )


def _capped(items: Iterable[tuple[str, _T]]) -> tuple[list[_T], int]:
    """Each comes with its namespace. Those that are kept, and the number of the others."""
    kept, seen = list[_T](), Counter[str]()
    for namespace, item in items:
        seen[namespace] += 1
        if seen[namespace] <= MAX_JOBS_OF_A_NAMESPACE and len(kept) < MAX_JOBS:
            kept.append(item)
    return kept, seen.total() - len(kept)


class JobSeries(Collector):
    def __init__(self, statuses: Callable[[], Iterable[tuple[str, WatchStatus]]]) -> None:
        """`statuses` gives each watch's, with its namespace."""
        self._statuses = statuses
        self._found: dict[tuple[str, str], tuple[float, Trouble]] = {}  # by ProfileSessions of no watch, and until when

    def session_changed(self, session: Json, deleted: bool) -> None:
        metadata = session["metadata"]
        namespace, name = metadata["namespace"], metadata["name"]
        self._found.pop((namespace, name), None)
        if deleted or names.WATCH_LABEL in (metadata.get("labels") or {}) or not (status := readable_status(session)):
            return
        late = next((finding for finding in status.findings or () if finding.type is FindingType.STRAGGLER), None)
        if late and status.window and (until := status.window.start.timestamp() + FINDING_SECONDS) > time.time():
            job = session["spec"]["target"].get("workload") or {"kind": names.SESSION_KIND, "name": name}
            blamed = "" if late.rank is None else str(late.rank), late.pod or "", late.node or ""
            about = name, status.report or "", *_words(late.cause, late.reason)
            self._found[namespace, name] = (
                until,
                Trouble(namespace, job["kind"], job["name"], late.type, *blamed, *about),
            )

    def collect(self) -> Iterator[GaugeMetricFamily]:
        now, statuses = time.time(), list(self._statuses())
        yield from self._of_jobs(statuses)
        self._found = {key: found for key, found in self._found.items() if found[0] > now}
        incidents = (
            _of_an_incident(namespace, incident, now)
            for namespace, status in statuses
            for incident in status.incidents or ()
        )
        latest: dict[tuple[str, ...], Trouble] = {}  # of each type, for each job
        for trouble in [
            *filter(None, incidents),
            *(trouble for _, trouble in sorted(self._found.values(), reverse=True)),
        ]:
            latest.setdefault(trouble[:4], trouble)
        kept, omitted = _capped((trouble.namespace, trouble) for trouble in latest.values())
        family = GaugeMetricFamily("rankscope_incident_info", "1 for an incident that goes on.", labels=Trouble._fields)
        for trouble in kept:
            family.add_metric(trouble, 1)
        yield family
        yield GaugeMetricFamily("rankscope_incidents_omitted", "Incidents that have no series, past the cap.", omitted)

    def _of_jobs(self, statuses: list[tuple[str, WatchStatus]]) -> Iterator[GaugeMetricFamily]:
        gpus = GaugeMetricFamily("rankscope_job_gpus", "The job's live ranks, each counted as one GPU.", labels=_JOB)
        step = GaugeMetricFamily("rankscope_job_step_seconds", "The job's recent step time.", labels=_JOB)
        lost = GaugeMetricFamily("rankscope_job_lost_ratio", "The share of its time that it loses.", labels=_JOB)
        state = GaugeMetricFamily("rankscope_job_state", "1 for the state that it is in.", labels=[*_JOB, "state"])
        speed = GaugeMetricFamily("rankscope_job_throughput", "What it trains on in a second.", labels=[*_JOB, "unit"])
        good = GaugeMetricFamily("rankscope_job_goodput_ratio", "The share of its life in kept steps.", labels=_JOB)
        seconds = GaugeMetricFamily("rankscope_job_time_seconds", "Its life so far, by part.", labels=[*_JOB, "part"])
        hours = GaugeMetricFamily("rankscope_job_gpu_hours", "The same, times its GPUs.", labels=[*_JOB, "part"])
        jobs: dict[tuple[str, str, str], JobStatus] = {}
        for namespace, status in statuses:
            for job in status.jobs or ():
                jobs.setdefault((namespace, job.workload.kind, job.workload.name), job)
        kept, omitted = _capped((key[0], (key, job)) for key, job in jobs.items())
        for key, job in kept:
            gpus.add_metric(key, job.ranks or 0)
            state.add_metric([*key, job.state], 1)
            if job.step_micros:
                step.add_metric(key, job.step_micros / 1e6)
            if job.throughput:
                speed.add_metric([*key, "samples"], job.throughput.samples_per_second)
                if job.throughput.tokens_per_second:
                    speed.add_metric([*key, "tokens"], job.throughput.tokens_per_second)
            if job.loss:
                lost.add_metric(key, job.loss.share)
            if job.goodput is not None:
                good.add_metric(key, job.goodput)
            for family, parts in ((seconds, job.time), (hours, job.gpu_hours)):
                for part, amount in (parts or {}).items():
                    family.add_metric([*key, part], amount)
        omitted += sum((status.job_count or 0) - len(status.jobs or ()) for _, status in statuses)
        yield from (gpus, step, speed, lost, state, good, seconds, hours)
        yield GaugeMetricFamily("rankscope_jobs_omitted", "Watched jobs that have no series, past the cap.", omitted)
