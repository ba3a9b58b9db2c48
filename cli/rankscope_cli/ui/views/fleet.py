"""Watched jobs as rows, and their totals."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from rankscope import thresholds
from rankscope.api.job_report import JobReport
from rankscope.api.watch import JobState
from rankscope.client.fleet import Fleet, FleetJob, reference
from rankscope.client.targets.inventory import Entry, Readiness
from rankscope.messages.labels import label
from rankscope.messages.phrases import percent
from rankscope.records.phases import TRAINING
from rankscope_cli.ui.views.badges import Badge, Tone
from rankscope_cli.ui.views.incidents import IncidentRow
from rankscope_cli.ui.views.listing import Choice, Listing

_LOSING = "Losing time"
_TONES = {
    JobState.QUEUED: Tone.WARNING,
    JobState.STARTING: Tone.BUSY,
    JobState.HEALTHY: Tone.GOOD,
    JobState.PAUSED: Tone.WARNING,
    JobState.UNWATCHED: Tone.WARNING,
    JobState.SLOW: Tone.WARNING,
    JobState.STRAGGLING: Tone.WARNING,
    JobState.DEGRADED: Tone.WARNING,
    JobState.HUNG: Tone.BAD,
    JobState.CRASHED: Tone.BAD,
}


@dataclass(frozen=True)
class Totals:
    """A job whose status is stale counts only with its past."""

    jobs: int  # that have ranks now
    gpus: int
    parts: dict[str, float]  # GPU-hours, or if no job has a GPU, seconds
    has_gpu_hours: bool
    lost_gpu_hours_per_day: float | None  # None if no job has a measured loss
    open_incidents: int

    @property
    def goodput(self) -> float | None:
        return self.parts.get(TRAINING, 0) / whole if (whole := sum(self.parts.values())) else None

    @property
    def lost_so_far(self) -> float:
        return sum(amount for part, amount in self.parts.items() if part != TRAINING)


def totals_of(fleet: Fleet, incidents: Iterable[IncidentRow], now: datetime) -> Totals:
    live = [job for job in fleet.jobs if job.gpus and not job.is_stale(now.timestamp())]
    has_gpu_hours, parts = any(job.status.gpu_hours for job in fleet.jobs), Counter[str]()
    for job in fleet.jobs:
        parts.update((job.status.gpu_hours if has_gpu_hours else job.status.time) or {})
    lost = sum(job.lost_gpu_hours_per_day or 0 for job in live) if any(job.status.loss for job in live) else None
    is_open = (row.is_open for row in incidents)
    return Totals(len(live), sum(job.gpus for job in live), dict(parts), has_gpu_hours, lost, sum(is_open))


def _share(job: FleetJob) -> float:
    return job.status.loss.share if job.status.loss and job.gpus else 0


def _state(job: FleetJob, now: datetime) -> str:
    if job.is_stale(now.timestamp()):
        return "Stale"
    is_losing = job.status.state is JobState.HEALTHY and _share(job) >= thresholds.SUMMARY_LOSS
    return _LOSING if is_losing else label(job.status.state)


def job_mark(job: FleetJob, now: datetime) -> Badge:
    """Its colour is that of its state or of its loss, whichever is worse."""
    if job.is_stale(now.timestamp()):
        return Badge(f"Stale, was {label(job.status.state).lower()}", Tone.STALE)
    state, tone, share = _state(job, now), _TONES.get(job.status.state, Tone.QUIET), _share(job)
    if share >= thresholds.SUMMARY_LOSS and tone is not Tone.BAD:
        tone = Tone.BAD if share >= thresholds.GRAVE_LOSS else Tone.WARNING
    return Badge(f"Loses {percent(share)}" if state == _LOSING else state, tone)


def job_listing(jobs: Sequence[FleetJob], query: Mapping[str, str], now: datetime) -> Listing[FleetJob]:
    return Listing(
        "jobs",
        jobs,
        _text,
        query,
        orders={
            "lost": lambda job: job.lost_gpu_hours_per_day or None,
            "name": lambda job: job.status.workload.name,
            "state": lambda job: (list(Tone).index(job_mark(job, now).tone), _state(job, now)),
            "gpus": lambda job: job.gpus,
            "step": lambda job: job.status.step_micros,
            "goodput": lambda job: job.status.goodput,
        },
        falling=("lost", "gpus", "step"),
        choices={
            "state": Choice("Any state", lambda job: [_state(job, now)]),
            "namespace": Choice("Any namespace", lambda job: [job.namespace]),
        },
    )


def _text(job: FleetJob) -> str:
    loss = job.status.loss
    about = f"{loss.message} {loss.node or ''}" if loss else job.status.note or ""
    return f"{job.namespace} {reference(job.status.workload)} {label(job.status.state)} {about}"


def as_stored(job: JobReport, namespace: str, incidents: Iterable[IncidentRow]) -> FleetJob:
    """For one that no watch lists any longer."""
    return FleetJob(namespace, "", job, [row.incident for row in incidents], job.time_until)


def hours(number: float) -> str:
    return f"{number:,.{0 if number >= 100 else 2 if 0 < number < 1 else 1}f}"


def unwatched(entries: Iterable[Entry], fleet: Fleet, now: datetime) -> list[Entry]:
    """Also a watched one of which the cluster has something to say that its watch does not."""
    watched = {reference(job.status.workload) for job in fleet.jobs if not job.is_stale(now.timestamp())}
    return [entry for entry in entries if entry.reference not in watched or entry.readiness[0] is not Readiness.READY]
