"""No rank makes progress."""

from collections.abc import Iterator

from rankscope import durations, thresholds
from rankscope.api.watch import IncidentType, Resolution
from rankscope.watch import cases
from rankscope.watch.detectors.changes import Closed, Opened
from rankscope.watch.job_view import JobView


class Hangs:
    def observe(self, view: JobView, now: float) -> Iterator[Opened | Closed]:
        job, case = view.job, view.open_case(IncidentType.HANG)
        if case is None:
            if is_new(view, now):
                yield Opened(cases.of_a_hang(view.watch_uid, job.name, job.last_sign(now)))
            return
        last_sign = job.last_sign(now)
        has_failed = any(not episode.is_clean for episode in job.episodes)
        has_finished = job.episodes and job.episodes[-1].is_judged and not has_failed and not job.training(now)
        if has_finished:
            yield Closed(case, job.episodes[-1].latest, Resolution.WITHDRAWN, "withdrawn, since the job finished: ")
        elif last_sign > case.start + thresholds.PROGRESS_JITTER_SECONDS:
            if has_failed or job.restarted_at > case.start or job.started > case.start:
                yield Closed(case, job.last_alive or now, Resolution.JOB_ENDED)
            else:
                yield Closed(case, last_sign, Resolution.WITHDRAWN, "withdrawn, since the job went on: ")


def is_new(view: JobView, now: float) -> bool:
    """Whether the job hangs, and has no incident for that yet."""
    job, trigger = view.job, view.spec.triggers.hang
    if not (trigger.enabled and job.is_stuck(durations.seconds(trigger.after), now)):
        return False
    ends = [case.incident.end for case in view.cases(IncidentType.HANG, IncidentType.CRASH)]
    return not any(
        end is None or end.timestamp() > job.last_sign(now) + thresholds.PROGRESS_JITTER_SECONDS for end in ends
    )
