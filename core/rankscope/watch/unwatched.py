"""Prepared jobs that run, but whose probe never reports. No I/O."""

from rankscope import thresholds
from rankscope.messages import about_watches
from rankscope.messages.text import Text
from rankscope.watch.job import WatchedJob
from rankscope.watch.members import PodView

_LIKELY = (
    "Most likely it runs python with -I, -E or -S, it replaces PYTHONPATH instead of adding to "
    "it, or it has not imported torch."
)


def note(job: WatchedJob, listening_since: float, now: float) -> Text | str | None:
    """A sentence with the likely cause, or None if the job is not unwatched."""
    pods = [pod for pod in job.pods.values() if not pod.member.may_hold_no_rank]
    if job.has_trained or not job.may_train or any(pod.pulse and pod.pulse.has_probe for pod in pods):
        return None
    causes = (_cause(pod, listening_since, now) for pod in pods if not pod.is_deleted)
    return next(filter(None, causes), None)


def _cause(pod: PodView, listening_since: float, now: float) -> Text | str | None:
    member = pod.member
    if member.running_since is None:
        return None
    if not pod.pulse:
        is_overdue = (
            not pod.is_connected and now - max(member.running_since, listening_since) > thresholds.UNWATCHED_SECONDS
        )
        return about_watches.SIDECAR_NOT_CONNECTED() if is_overdue else None
    timeout = thresholds.UNWATCHED_FORESEEN_SECONDS if member.unwatched_because else thresholds.UNWATCHED_SECONDS
    is_missing = member.unwatched_because or pod.pulse.has_probe is False
    return why(member.unwatched_because) if is_missing and now - member.running_since > timeout else None


def why(cause: str | None) -> str:
    """`cause` is a clause."""
    return f"No probe has reported, because {cause}." if cause else f"No probe has reported. {_LIKELY}"
