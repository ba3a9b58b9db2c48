"""A watch's status, and when it is worth a write. No I/O."""

from collections.abc import Sequence
from itertools import accumulate

from rankscope import thresholds
from rankscope.api.conditions import set_condition
from rankscope.api.message_parts import parts_of
from rankscope.api.watch import (
    MAX_INCIDENTS,
    MAX_JOBS,
    MAX_POD_NAMES,
    CaptureState,
    IncidentType,
    JobState,
    JobStatus,
    WatchCondition,
    WatchStatus,
)
from rankscope.cluster.workloads import UNLABELLED
from rankscope.messages.phrases import duration, percent
from rankscope.messages.text import join
from rankscope.messages.wording import count, some
from rankscope.run.decisions.status import moment
from rankscope.watch import goodput, unwatched
from rankscope.watch.job import WatchedJob
from rankscope.watch.job_files import time_of
from rankscope.watch.throughput import throughput_of
from rankscope.watch.watcher import Watcher

_MUTE_SECONDS, _FIRST_PULSE_SECONDS = 60.0, 8.0  # from a pod's start, and from the order that a pulse answers at once
_BY_INCIDENT = {
    IncidentType.HANG: JobState.HUNG,
    IncidentType.SLOWDOWN: JobState.SLOW,
    IncidentType.STRAGGLER: JobState.STRAGGLING,
    IncidentType.DEVICE_FAULT: JobState.DEGRADED,
    IncidentType.WASTED_STEPS: JobState.DEGRADED,
    IncidentType.MEMORY_GROWTH: JobState.DEGRADED,
}
_TROUBLE = (JobState.CRASHED, *_BY_INCIDENT.values())
_OVER = (JobState.CRASHED, JobState.ENDED)
_ORDER = (
    *_TROUBLE,
    JobState.UNKNOWN,
    JobState.UNWATCHED,
    JobState.QUEUED,
    JobState.PAUSED,
    JobState.STARTING,
    JobState.HEALTHY,
    JobState.ENDED,
)


def _held_because(watcher: Watcher, job: WatchedJob, now: float) -> str | None:
    return job.held_because(now) or (None if job.is_stepping(now) else watcher.without_pods.get(job.name))


def state_of(watcher: Watcher, job: WatchedJob, now: float) -> JobState | None:
    """None for pods that have not shown a trainer yet, or that hold none."""
    cases = watcher.cases_of(job.name)
    crashed = max(
        (end.timestamp() for case in cases if case.incident.type is IncidentType.CRASH and (end := case.incident.end)),
        default=0,
    )
    exits = [exit for pod in job.pods.values() for exit in pod.member.exits.values()]
    finished = max(exit.at for exit in exits) if exits and not any(exit.code for exit in exits) else 0
    retried = max((exit.started for exit in exits if exit.is_main and not exit.code), default=0)  # and then finished
    if crashed and crashed >= max(job.last_sign(now) - 2, job.timeline.end - 2, finished - 60, job.started, retried):
        return JobState.CRASHED
    if _held_because(watcher, job, now) and not any(case.is_open for case in cases):
        return JobState.QUEUED
    if not job.training(now):
        if any(not (episode.is_judged or episode.is_clean) for episode in job.episodes) and job.is_running(now):
            return JobState.PAUSED  # for some seconds, until it is known whether it has crashed
        if job.has_trained:
            is_silent = any(pod.ranks and not pod.is_deleted and not pod.member.exits for pod in job.pods.values())
            return JobState.UNKNOWN if is_silent else JobState.ENDED
        if unwatched.note(job, since := watcher.returning.since, now):
            return JobState.UNWATCHED
        asked = (pod.first_asked_at for pod in job.pods.values() if pod.is_connected and not pod.pulse)
        is_mute = any(now - max(at, since) >= _FIRST_PULSE_SECONDS for at in asked)
        return JobState.UNKNOWN if is_mute and now - job.started > _MUTE_SECONDS else None
    kinds = {case.incident.type for case in cases if case.is_open}
    trouble = next((state for kind, state in _BY_INCIDENT.items() if kind in kinds), None)
    if not trouble and job.is_paused(now):
        return JobState.PAUSED
    return trouble or (JobState.HEALTHY if job.step_changes.knows_the_normal else JobState.STARTING)


def job_status(watcher: Watcher, job: WatchedJob, now: float) -> JobStatus | None:
    return _in_its_state(watcher, job, state, now) if (state := state_of(watcher, job, now)) else None


def _in_its_state(watcher: Watcher, job: WatchedJob, state: JobState, now: float) -> JobStatus:
    pods, seconds = job.training(now), job.timeline.step_seconds()
    step = round(seconds * 1e6) if seconds and pods and state not in (JobState.HUNG, JobState.PAUSED) else None
    is_unwatched = state is JobState.UNWATCHED
    note = join(unwatched.note(job, watcher.returning.since, now) if is_unwatched else _held_because(watcher, job, now))
    return JobStatus(
        workload=job.name,
        state=state,
        note=str(note) or None,
        note_parts=parts_of(note),
        pods=len(pods),
        pod_names=_pod_names(job),
        ranks=sum(pod.ranks for pod in pods),
        step_micros=step,
        throughput=throughput_of(job, now) if step else None,
        loss=job.loss,
        url=job.books.url,
        **job.books.shown,
        roles=job.roles.statuses(),
        iteration=job.roles.iteration(),
    )


def _pod_names(job: WatchedJob) -> list[str] | None:
    names = (pod.member.pod for pod in job.pods.values() if pod.is_listed)
    return sorted(filter(None, names)) or None if job.name.kind in UNLABELLED else None


def _with_bounded_names(jobs: list[JobStatus]) -> list[JobStatus]:
    """A job lists all of its pods or none."""
    totals = accumulate(len(job.pod_names or ()) for job in jobs)
    return [
        job if total <= MAX_POD_NAMES else job.model_copy(update={"pod_names": None})
        for job, total in zip(jobs, totals, strict=True)
    ]


def _in_order(watcher: Watcher, now: float) -> list[tuple[WatchedJob, JobState]]:
    """Those in trouble first, and then those that lose most."""

    def place(job: WatchedJob, state: JobState) -> tuple[object, ...]:
        lost_ranks = sum(pod.ranks for pod in job.training(now)) * job.loss.share if job.loss else 0
        order = _ORDER.index(state)
        return min(order, len(_TROUBLE)), -lost_ranks, order, job.name.name, job.name.kind

    states = ((job, state) for job in watcher.jobs.values() if (state := state_of(watcher, job, now)))
    return sorted(states, key=lambda pair: place(*pair))


def _summary(job: JobStatus) -> str:
    step = f" {duration(job.step_micros)}" if job.step_micros else ""
    loses = job.state is JobState.HEALTHY and job.loss and job.loss.share >= thresholds.SUMMARY_LOSS
    return f"{job.workload.name} {job.state}{step}" + (
        f" (loses {percent(job.loss.share)})" if loses and job.loss else ""
    )


def with_its_time(listed: JobStatus, watcher: Watcher, now: float) -> JobStatus:
    """As it is written. Its series and its ledger take too long to make for each look."""
    if (job := watcher.jobs.get(listed.workload)) is None or job.awaits_its_steps(now):
        return listed
    steps = job.timeline.series(min(now, job.timeline.end + 32) if listed.state in _OVER else now)
    job.books.shown = time_of(goodput.at_present(watcher.view(job), now))
    return listed.model_copy(update={"steps": steps or listed.steps, **job.books.shown})


def stamped(status: WatchStatus, watcher: Watcher, now: float, earlier: Sequence[JobStatus] = ()) -> WatchStatus:
    """Those that are still as `earlier` keep their time. Until their steps are told again, the rest would be Other."""
    kept = set(map(id, earlier))
    jobs = [listed if id(listed) in kept else with_its_time(listed, watcher, now) for listed in status.jobs or ()]
    return status.model_copy(update={"jobs": jobs, "updated_at": moment(int(now))})


def lacks_room(status: WatchStatus) -> bool:
    return (status.job_count or 0) > MAX_JOBS or (status.open_incidents or 0) > MAX_INCIDENTS


def with_conditions(status: WatchStatus, generation: int, now: float, **told: tuple[bool, str, str]) -> WatchStatus:
    """`told` has each condition's truth, reason and message."""
    conditions = status.conditions
    for kind, (holds, reason, message) in told.items():
        conditions = set_condition(WatchCondition, conditions, kind, holds, reason, message, generation, moment(now))
    return status.model_copy(update={"conditions": conditions, "observed_generation": generation})


def status_of(watcher: Watcher, written: WatchStatus, generation: int, now: float) -> WatchStatus:
    everyone = _in_order(watcher, now)
    jobs = [_in_its_state(watcher, job, state, now) for job, state in everyone[:MAX_JOBS]]
    # A capture is created only once the status names it.
    listed = sorted(
        watcher.cases,
        key=lambda case: (case.incident.capture is not CaptureState.RUNNING, case.is_told, not case.is_open),
    )[:MAX_INCIDENTS]
    fields = {
        "open_incidents": sum(case.is_open for case in watcher.cases),
        "incidents": [case.incident for case in sorted(listed, key=lambda case: -case.start)],
        "captures": watcher.captures[:] or None,
    }
    unwell = sum(state in _TROUBLE for _, state in everyone)
    return _with_jobs(written.model_copy(update=fields), jobs, len(everyone), unwell, generation, now)


def while_settling(status: WatchStatus, written: WatchStatus, watcher: Watcher, now: float) -> WatchStatus:
    """After a failover, a job stays as it was listed until it is seen to be healthy, or in trouble."""
    jobs = {listed.workload: listed for listed in written.jobs or ()}
    known = [job_status(watcher, job, now) for name in jobs if (job := watcher.jobs.get(name))]
    jobs |= {one.workload: one for one in known if one and one.state is JobState.HEALTHY}
    jobs |= {one.workload: one for one in status.jobs or () if one.state in _TROUBLE}
    in_order = sorted(jobs.values(), key=lambda listed: listed.state not in _TROUBLE)
    unwell = sum(one.state in _TROUBLE for one in in_order)
    everyone = max(written.job_count or 0, status.job_count or 0, len(jobs))
    status = status.model_copy(update={"conditions": written.conditions})
    return _with_jobs(status, in_order[:MAX_JOBS], everyone, unwell, status.observed_generation or 0, now)


def _with_jobs(
    status: WatchStatus, jobs: list[JobStatus], everyone: int, unwell: int, generation: int, now: float
) -> WatchStatus:
    """`jobs` are the first of `everyone`, and those that are `unwell` lead them."""
    told = list(map(_summary, jobs))
    summary = some(told, more=everyone - len(told)) or None
    trouble = some(told[:unwell], more=max(0, unwell - len(told)))
    return with_conditions(
        status.model_copy(update={"summary": summary, "job_count": everyone, "jobs": _with_bounded_names(jobs)}),
        generation,
        now,
        Healthy=(False, "Incident", trouble) if unwell else (True, "NoIncident", ""),
        Ready=(True, "Watching", f"Watching {count(everyone, 'job')}."),
        Stalled=(False, "Watching", ""),
    )


def pause_before_writing(status: WatchStatus, written: WatchStatus) -> float:
    """Seconds since the last write. An incident waits for nothing, and a step time that drifts waits longest."""
    prompt = ("incidents", "observed_generation", "captures", "url")
    if any(getattr(status, field) != getattr(written, field) for field in prompt):
        return 0
    before, after = (
        {
            job.workload: (
                job.state,
                job.ranks,
                job.pod_names,
                not job.step_micros,
                job.loss and job.loss.session,
                job.url,
                [role.name for role in job.roles or ()],
            )
            for job in each.jobs or ()
        }
        for each in (written, status)
    )
    truths = [
        [(condition.type, condition.status, condition.reason) for condition in each.conditions or ()]
        for each in (written, status)
    ]
    if (before, written.job_count, truths[0]) != (after, status.job_count, truths[1]):
        return 3
    return 30 if any(job.state not in _OVER for job in status.jobs or ()) else float("inf")
