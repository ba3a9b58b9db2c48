"""Make a call, and make it again if it fails."""

from dataclasses import replace
from typing import TypeVar

from rankscope.api.status import Phase, Reason
from rankscope.messages.text import join
from rankscope.retry import CONTROLLER
from rankscope.run.decisions.status import StatusFields
from rankscope.run.states.actions import Action, Call, Later, SetStatus
from rankscope.run.states.events import Failed, Retry, StorageHangs
from rankscope.run.states.model import Capturing, Failures, Finalizing, Planning, Resuming, Step, Waiting

STORAGE_TIMEOUT_SECONDS = 60.0  # for a bucket that is away before a run
BRIEF_SECONDS = 8.0

_Calling = TypeVar("_Calling", Waiting, Planning, Resuming, Capturing, Finalizing)


def call(state: _Calling, pending: Call, *first: Action) -> Step:
    return replace(state, pending=pending), [*first, pending]


def counted(earlier: Failures | None, now: float) -> Failures:
    return Failures(earlier.since, earlier.count + 1) if earlier else Failures(now, 1)


def is_worth_retrying(failure: Failed, failures: Failures, timeout_seconds: float, now: float) -> bool:
    if failure.retry in (Retry.NEVER, Retry.ALWAYS):
        return failure.retry is Retry.ALWAYS
    limit = BRIEF_SECONDS if failure.retry is Retry.BRIEFLY else timeout_seconds
    return failures.count == 1 or now - failures.since <= limit


def waiting_status(failure: Failed, failures: Failures, phase: Phase) -> list[Action]:
    """One failure is no news: a connection may simply have gone stale."""
    if failures.count == 1 or failure.retry is Retry.ALWAYS:
        return []
    return [SetStatus(phase, Reason.WAITING_FOR_STORAGE, join(failure.message, "Trying again."))]


def hanging_status(event: StorageHangs, phase: Phase, fields: StatusFields | None = None) -> Action:
    return SetStatus(phase, Reason.WAITING_FOR_STORAGE, f"{event.trouble} Still trying.", fields or {})


def retry(state: _Calling, failure: Failed, timeout_seconds: float, phase: Phase, now: float) -> Step | None:
    """The pending call once more, or None if it is time to give up."""
    assert state.pending
    failures: Failures = counted(state.failures, now)
    if not is_worth_retrying(failure, failures, timeout_seconds, now):
        return None
    again = Later(CONTROLLER.delay(failures.count), state.pending)
    return replace(state, failures=failures), [*waiting_status(failure, failures, phase), again]
