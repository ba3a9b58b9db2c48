"""A rank has failed."""

from collections.abc import Iterator

from rankscope import durations, thresholds
from rankscope.api.watch import IncidentType
from rankscope.watch import cases, crash_cases, growers
from rankscope.watch.detectors.changes import Opened
from rankscope.watch.episode import Crash, Episode
from rankscope.watch.job_view import JobView


class Crashes:
    def observe(self, view: JobView, now: float) -> Iterator[Opened]:
        job, is_stored = view.job, True
        for episode in job.episodes:
            episode.had_hung |= view.open_case(IncidentType.HANG) is not None
            crash = episode.judge(job.pods.values(), now) if view.is_due(episode, now) else None
            if crash and view.spec.triggers.crash.enabled:
                warnings = [case.incident for case in view.cases(IncidentType.MEMORY_GROWTH)]
                yield from _record(view, episode, growers.behind(crash, job.pods.values(), warnings))
            case = next((case for case in view.cases() if case.incident.id == episode.incident), None)
            is_stored &= episode.is_judged and (case is None or case.is_stored)
        if job.episodes and is_stored:
            job.release_endings(now)


def _record(view: JobView, episode: Episode, crash: Crash) -> Iterator[Opened]:
    earlier, repeat_seconds = (
        view.cases(IncidentType.CRASH),
        durations.seconds(view.spec.cooldown) + thresholds.CRASH_REPEAT_SECONDS,
    )
    if (case := crash_cases.earlier_case(crash, episode, earlier, view.job.timeline.end, repeat_seconds)) is None:
        case = cases.of_a_crash(view.watch_uid, view.job.name, crash)
        if hang := view.open_case(IncidentType.HANG):
            case.change(note=f"The job had hung before it: see {hang.incident.id}.")
        yield Opened(case)
    episode.incident = case.incident.id
