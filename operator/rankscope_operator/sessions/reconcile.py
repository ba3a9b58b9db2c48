"""One generation of a ProfileSession, from Pending to its end; and the same after a restart of the controller."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec

from rankscope.api.spec import Destination, Spec
from rankscope.api.status import Phase, Reason, RunRecord
from rankscope.outcomes import Outcome
from rankscope.protocol import Problem
from rankscope.run._decisions import plan, status
from rankscope.run._decisions.plan import PlannedPod, RunPlan
from rankscope.storage import Location, StorageError
from rankscope.storage.location import PLAN
from rankscope.storage.store import StorageRefused, StorageUnavailable
from rankscope_operator.kube.client import ApiError
from rankscope_operator.sessions import finalize, start_capture
from rankscope_operator.sessions.active_run import ActiveRun
from rankscope_operator.sessions.context import SessionContext
from rankscope_operator.sessions.wait_for_pods import wait_for_pods
from rankscope_operator.storage.buckets import Bucket
from rankscope_operator.storage.destinations import DestinationRefused, SecretMissing

T = TypeVar("T")

_SECRET_SECONDS = 8.0  # a Secret that is applied with its ProfileSession may come a moment after it
_STORAGE_SECONDS = 60.0


def _fail(context: SessionContext, reason: Reason, message: str, members: list[PlannedPod] | None = None) -> None:
    fields = {}
    if members is not None:
        stopped = Problem(Outcome.NOT_STARTED)
        fields = status.of_members(
            [msgspec.structs.replace(m, excluded_because=m.excluded_because or stopped) for m in members], 0, ""
        )
    context.writer.set_phase(Phase.FAILED, reason, message, **fields)


async def _patiently(context: SessionContext, attempt: Callable[[], Awaitable[T]], seconds: float, phase: Phase) -> T:
    """Ride out what passes: an API server or a bucket that is away, and a Secret that is late."""
    began = time.time()
    while True:
        try:
            return await attempt()
        except ApiError as error:
            if not error.is_retryable:
                raise
        except (StorageUnavailable, SecretMissing) as error:
            if time.time() - began > (_SECRET_SECONDS if isinstance(error, SecretMissing) else seconds):
                raise
            context.writer.set_phase(phase, Reason.WAITING_FOR_STORAGE, str(error))
        await asyncio.sleep(1)


async def _open(context: SessionContext, destination: Destination | None, phase: Phase) -> Bucket:
    return await _patiently(
        context, lambda: context.buckets.open(destination, context.key.namespace), _STORAGE_SECONDS, phase
    )


async def run_generation(context: SessionContext, spec: Spec, commit: Callable[[bool], None]) -> None:
    """Until `commit(True)` no trainer has been disturbed, and the task may be cancelled for a newer spec."""
    writer = context.writer
    assert writer.status.requested_at
    since = writer.status.requested_at.timestamp()
    members: list[PlannedPod] | None = None
    failing_since: float | None = None
    timeout_seconds = min(_STORAGE_SECONDS, context.settings.upload_patience_seconds)
    try:
        while True:
            bucket, opened = await _open(context, spec.destination, Phase.PENDING), time.time()
            muster = await wait_for_pods(context, spec, since)
            if not muster.selected.pods:
                return _fail(context, muster.selected.reason, muster.selected.message, [])
            if time.time() - opened > 60:
                continue  # the keys may have been renewed during a long wait
            members = plan.members(muster.selected, spec.target.max_pods)
            commit(True)
            with start_capture.draft_run(context, spec, bucket, muster) as run:
                try:
                    if run.plan.chosen:
                        await start_capture.start(context, run, muster)
                        if not run.agents:
                            return None
                except StorageUnavailable as error:
                    failing_since = failing_since or time.time()
                    if time.time() - failing_since > timeout_seconds:
                        raise
                    writer.set_phase(
                        Phase.PENDING, Reason.WAITING_FOR_STORAGE, str(error), url=None, run=None, window=None
                    )
                else:
                    await run.wait_for_reports()
                    return finalize.announce(context, run, *await finalize.close(context, run))
            commit(False)
            await asyncio.sleep(1)
    except DestinationRefused as error:
        _fail(context, Reason.DESTINATION_REFUSED, str(error), members)
    except StorageError as error:
        advice = "Check the destination and its keys, then change spec.runId."
        _fail(context, Reason.STORAGE_FAILED, f"{error} No trainer was disturbed. {advice}", members)
    except ApiError as error:
        _fail(context, Reason.INVALID_SPEC, f"Could not look up {spec.target}: {error}")


async def resume(context: SessionContext, record: RunRecord, url: str, phase: Phase) -> bool:
    """False if no trainer had been asked yet, so that the generation can simply start again."""

    async def read_plan() -> bytes:
        return await asyncio.to_thread(bucket.store.get, Location.parse(url).key(PLAN))

    try:
        bucket = await _open(context, record.destination, phase)
        if not bucket.location.join(context.key.namespace).contains(Location.parse(url)):
            raise StorageRefused("The chart's destination has changed since the run began.")
        body = await _patiently(context, read_plan, context.settings.upload_patience_seconds, phase)
        if hashlib.sha256(body).hexdigest() != record.plan_sha256:
            return False  # a later start was being chosen, which happens only before any sidecar is told
    except (StorageError, DestinationRefused, ApiError) as error:
        advice = f"Pods may still have delivered to {url}. Change spec.runId to capture again."
        results = [
            result
            if result.outcome
            else result.model_copy(update={"outcome": Outcome.UPLOAD_FAILED, "message": advice})
            for result in context.writer.status.results or ()
        ]
        message = f"The controller restarted and could not read the run's plan. {error} {advice}"
        context.writer.set_phase(Phase.FAILED, Reason.STORAGE_FAILED, message, results=results)
        return True

    earlier = msgspec.json.decode(body, type=RunPlan)
    with ActiveRun(context, Spec.model_validate(earlier.spec), bucket, earlier, resumed=True) as run:
        await run.arm(earlier, {})
        await run.wait_for_reports()
        done, answer = await finalize.close(context, run)
    asked = {member.uid for member in earlier.chosen}
    if not done.artifacts and all(pod.outcome is Outcome.MISSED_WINDOW for pod in done.pods if pod.uid in asked):
        return False
    finalize.announce(context, run, done, answer)
    return True
