"""The step has become longer, and stays so."""

from collections.abc import Iterator
from dataclasses import replace

from rankscope import thresholds
from rankscope.api.watch import CaptureState, IncidentType, Resolution
from rankscope.run.decisions.status import moment
from rankscope.watch import cases, causes
from rankscope.watch.detectors.changes import Closed, Opened
from rankscope.watch.job_view import JobView
from rankscope.watch.step_changes import Over


class Slowdowns:
    def observe(self, view: JobView, now: float) -> Iterator[Opened | Closed]:
        yield from _by_the_steps(view, now)
        yield from _by_its_cause(view, now)
        _by_the_samples(view)


def _by_the_steps(view: JobView, now: float) -> Iterator[Opened | Closed]:
    job, trigger = view.job, view.spec.triggers.slowdown
    job.step_changes.least = trigger.percent / 100
    for change in job.changes:
        if not isinstance(change, Over):
            ends = (case.incident.end or moment(now) for case in view.cases(IncidentType.SLOWDOWN))
            is_known = any(change.start <= end.timestamp() for end in ends)
            is_recent = change.start >= view.watch_created - thresholds.BEFORE_THE_WATCH_SECONDS
            if trigger.enabled and not is_known and (is_recent or change is job.step_changes.slowdown):
                new = cases.of_a_slowdown(view.watch_uid, job.name, change)
                if len(job.pods) > thresholds.LARGE_JOB_PODS or _awaits_a_round(view):
                    new.capture_after = now + thresholds.ARRIVALS_BEFORE_A_CAPTURE_SECONDS
                yield Opened(new)
        elif case := view.open_case(IncidentType.SLOWDOWN):
            yield Closed(case, change.at, Resolution.RECOVERED if change.has_recovered else Resolution.BECAME_NORMAL)
    job.changes.clear()


def _awaits_a_round(view: JobView) -> bool:
    """A capture stops the rounds, and a busy controller takes longer over it than over one more of those."""
    return view.all_pods > thresholds.LARGE_JOB_PODS and bool(view.job.lateness.suspects)


def _by_its_cause(view: JobView, now: float) -> Iterator[Opened | Closed]:
    """A slowdown gets its rank with no capture. If the cause changes while it lasts, that is another incident."""
    job, case = view.job, view.open_case(IncidentType.SLOWDOWN)
    slowdown, step = job.step_changes.slowdown, job.timeline.step_seconds()
    if not (case and slowdown and step) or case.incident.capture is CaptureState.RUNNING:
        return
    incident, behind = case.incident, causes.behind_a_slowdown(job, case.incident)
    is_on_time = incident.seemed_late is not None and job.lateness.back_on_time(incident.seemed_late)
    if step > slowdown.below and (is_on_time or (behind and causes.is_cleared(job, incident.rank, incident.cause))):
        since = max(behind[0].since if behind else is_on_time or now, case.start + 1)
        yield Closed(case, since, Resolution.SUPERSEDED)
        yield Opened(cases.of_a_slowdown(view.watch_uid, job.name, replace(slowdown, start=since, during=step)))
    elif behind and incident.rank is None and incident.cause is None:
        case.seems_late(behind[0], *job.place_of(behind[0].rank), causes.clause(job, behind, now))
        if not incident.failed_captures:
            case.capture_after = 0
    elif incident.seemed_late is None and any(late.rank == incident.rank for late in behind):
        case.change(seemed_late=incident.rank)


def _by_the_samples(view: JobView) -> None:
    """A slowdown gets its line with no capture too, as in a cooldown."""
    job, case = view.job, view.open_case(IncidentType.SLOWDOWN)
    if (
        case is None
        or case.incident.capture is CaptureState.RUNNING
        or case.incident.explained_at
        or case.incident.where
    ):
        return
    steps = (case.incident.before_micros or 0) / 1e6, (case.incident.during_micros or 0) / 1e6
    if grown := job.sampled.grown(case.start, *steps, job.peers_of_the_lead):
        case.narrow(grown.line.place.frame, grown.describe())
