"""One rank is later than its peers, also if it has been from the start."""

from collections.abc import Iterator

from rankscope import thresholds
from rankscope.api.watch import IncidentType, Resolution
from rankscope.watch import captures, cases, causes
from rankscope.watch.cases import Case
from rankscope.watch.detectors.changes import Closed, Opened
from rankscope.watch.job_view import JobView
from rankscope.watch.sampled import MAX_SHARE


class Stragglers:
    def observe(self, view: JobView, now: float) -> Iterator[Opened | Closed]:
        job, trigger = view.job, view.spec.triggers.straggler
        if (step_seconds := job.timeline.step_seconds()) is None:
            return
        case = view.open_case(IncidentType.STRAGGLER)
        blamed = case or view.open_case(IncidentType.SLOWDOWN)
        followed = blamed.incident.seemed_late if blamed else None
        ranks = job.peers_of_the_lead
        excused = job.excused_seconds(step_seconds)
        found = job.lateness.judge(ranks, step_seconds, trigger.percent / 100, followed, now, excused)
        if case and followed is not None and (since := job.lateness.back_on_time(followed)):
            yield Closed(case, since, Resolution.RECOVERED)
        if not found or case or not trigger.enabled or job.step_changes.slowdown:
            return
        earlier = [case for case in view.cases() if case.start >= job.started]
        last_incident_end = max((end.timestamp() for case in earlier if (end := case.incident.end)), default=0)
        dealt_with = _dealt_with(earlier, now)
        late = next((late for late in found if late.rank not in dealt_with), None)
        if late and now - last_incident_end >= thresholds.ARRIVALS_SETTLE_SECONDS:
            clause = causes.clause(job, [late], now, step_seconds)
            (pod, node), share = job.place_of(late.rank), round(min(late.seconds / step_seconds, MAX_SHARE), 3)
            yield Opened(cases.of_a_straggler(view.watch_uid, job.name, late, clause, pod=pod, node=node, share=share))


def _dealt_with(earlier: list[Case], now: float) -> set[int | None]:
    """The ranks that a capture has cleared, or that a slowdown has told of."""
    cleared = {
        case.incident.seemed_late
        for case in earlier
        if case.incident.resolution is Resolution.WITHDRAWN and now - case.start < captures.DAY_SECONDS
    }
    return cleared | {case.incident.rank for case in earlier if case.incident.resolution is Resolution.BECAME_NORMAL}
