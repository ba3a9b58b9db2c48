"""What the ranks' arrivals say of a job's trouble now, which a verdict from a capture cannot know. No I/O."""

from rankscope import thresholds
from rankscope.api.watch import Incident
from rankscope.messages.phrases import duration, on_its_device, ranks_named, whereabouts
from rankscope.records.analysis import Cause
from rankscope.records.roles import coordinates
from rankscope.watch.gpus import gpu_clause
from rankscope.watch.job import WatchedJob
from rankscope.watch.lateness import Late


def behind_a_slowdown(job: WatchedJob, incident: Incident) -> list[Late]:
    """The latest first. A rank that is late by much less than the step has grown may always have been."""
    step, before = job.timeline.step_seconds() or 0, (incident.before_micros or 0) / 1e6
    normal = incident.recovery.below_micros / 1e6 if incident.recovery else before
    if step <= normal:  # the loss comes in pauses, which arrivals leave out
        return []
    return [late for late in job.lateness.behind if late.seconds >= thresholds.LATE_RANK_EXPLAINS * (step - before)]


def is_cleared(job: WatchedJob, rank: int | None, cause: Cause | None = None) -> bool:
    """Whether another rank now sets the job's pace, so that an earlier verdict on this one no longer holds."""
    behind = job.lateness.behind
    is_seen_by_arrivals = rank in job.lateness.ever_late or cause in (Cause.HOST, Cause.DATA_LOADING)
    if rank is None or not behind or not is_seen_by_arrivals:  # a capture knows better what a GPU does
        return False
    return rank not in (
        late.rank for late in behind if late.seconds >= thresholds.LATE_RANK_EXPLAINS * behind[0].seconds
    )


def clause(job: WatchedJob, behind: list[Late], now: float, step_seconds: float | None = None) -> str:
    first, *others = behind
    who = whereabouts(first.rank, *job.place_of(first.rank), coordinates(job.roles.axes_of(first.rank)))
    step = f" in a step of {duration(step_seconds * 1e6)}" if step_seconds else ""
    why = f": {on_its_device(first.cause, first.gpu)}" if first.cause else ""
    if first.cause not in (Cause.HOST, Cause.DATA_LOADING) and (trouble := gpu_clause(job, first.rank, now)):
        why += f"; that GPU {trouble}" if first.gpu else f"; its GPU {trouble}"
    also = f"; also late: {ranks_named(sorted(late.rank for late in others))}" if others else ""
    return f"{who} seems to be {duration(first.seconds * 1e6)} later than its peers{step}{why}{also}"
