"""Whether a ProfileSession still needs a run, by its stored status. No I/O.

A later release may have written that status. When in doubt, the answer is that no run is needed, since a run that
nobody asked for disturbs a job.
"""

from contextlib import suppress

from pydantic import ValidationError

from rankscope.api.status import ConditionType, Reason, Status
from rankscope.cluster import Json


def readable_status(session: Json) -> Status | None:
    """None if this release cannot tell from it where the run stands."""
    with suppress(ValidationError):
        status = Status.read(session)
        if status.phase is None or status.phase.is_known or status.has_ended:
            return status
    return None


def needs_a_run(session: Json) -> bool:
    """A status that cannot be read is left alone until someone changes the spec."""
    generation = session["metadata"]["generation"]
    if status := readable_status(session):
        return not status.has_ended or status.observed_generation < generation
    observed = session["status"].get("observedGeneration")
    return isinstance(observed, int) and 0 <= observed < generation


def is_at_work(session: Json) -> bool:
    """Whether a controller has taken up its current spec, and has not finished with it."""
    status = readable_status(session)
    return bool(status and not status.has_ended and status.observed_generation == session["metadata"]["generation"])


def is_accepted(resource: Json) -> bool:
    """Whether a controller has found the current spec of a schedule or a watch within the namespace's limits."""
    status = resource.get("status") or {}
    is_refused = any(item["reason"] == Reason.LIMIT_EXCEEDED for item in status.get("conditions") or ())
    return not is_refused and status.get("observedGeneration") == resource["metadata"]["generation"]


def has_ended(session: Json) -> bool:
    """Whether the run of its current spec is over. The condition Complete says so in the status of every release."""
    if needs_a_run(session):
        return False
    conditions = session["status"].get("conditions") or ()
    is_complete = any((item["type"], item["status"]) == (ConditionType.COMPLETE, "True") for item in conditions)
    return is_complete or readable_status(session) is not None
