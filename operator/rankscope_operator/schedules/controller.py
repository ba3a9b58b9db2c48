"""One task for each ProfileSchedule: observe, decide, write the status once, and sleep until the next occurrence."""

import asyncio
import logging
from contextlib import suppress
from datetime import UTC, datetime

from rankscope import names
from rankscope.api.schedule import ScheduleConditionType, TurnResult
from rankscope.api.target import Target
from rankscope.cluster import Json
from rankscope.cluster.jobs import Identities, choose
from rankscope.retry import CONTROLLER
from rankscope_operator import metrics
from rankscope_operator.fairness import Quota, Slots
from rankscope_operator.generations import is_accepted
from rankscope_operator.kube.client import JSON_PATCH, ApiError, Kube
from rankscope_operator.kube.events import post_event
from rankscope_operator.kube.targets import find_pod_set, list_pods
from rankscope_operator.schedules import history
from rankscope_operator.schedules.decision import Decision, Obstacle, decide, status_of

log = logging.getLogger(__name__)

_AT_ONCE = 4  # of one namespace; most schedules fall on the full hour
_LONGEST_SLEEP = 300.0  # so that a jump of the clock, or a lost event, costs no occurrence


def _reading(decision: Decision) -> metrics.Reading:
    stalled, run = decision.status.holds(ScheduleConditionType.STALLED), decision.measured
    if not (run and run.status.step_micros and run.status.requested_at):
        return metrics.Reading(stalled)
    return metrics.Reading(
        stalled, bool(run.regression), run.status.step_micros / 1e6, run.status.requested_at.timestamp()
    )


class Scheduler:
    def __init__(self, kube: Kube, most: int, told: Identities) -> None:
        self._kube = kube
        self._told = told
        self._alarms: dict[tuple[str, str], asyncio.Event] = {}  # by namespace and name
        self._tasks: set[asyncio.Task[None]] = set()
        self._room = Slots(_AT_ONCE)
        self._quota = Quota(most, "ProfileSchedules", "limits.schedules")

    def schedule_changed(self, schedule: Json, deleted: bool) -> None:
        key = schedule["metadata"]["namespace"], schedule["metadata"]["name"]
        if not deleted and is_accepted(schedule):
            self._quota.claim(schedule, is_at_work=True)
        if key not in self._alarms:
            self._alarms[key] = asyncio.Event()
            task = asyncio.create_task(self._keep(key))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        self._alarms[key].set()

    def session_changed(self, session: Json) -> None:
        metadata = session["metadata"]
        name = (metadata.get("labels") or {}).get(names.SCHEDULE_LABEL, "")
        if alarm := self._alarms.get((metadata["namespace"], name)):
            alarm.set()

    async def _keep(self, key: tuple[str, str]) -> None:
        alarm, failures = self._alarms[key], 0
        while True:
            alarm.clear()
            try:
                async with self._room.of(key[0]):
                    pause, failures = await self._reconcile(*key), 0
            except Exception as error:
                log.warning("ProfileSchedule %s/%s: %s", *key, error, exc_info=not isinstance(error, ApiError))
                failures += 1
                pause = CONTROLLER.delay(failures)
            if pause is None and not alarm.is_set():
                del self._alarms[key]
                metrics.SCHEDULES.readings.pop(key, None)
                if waiting := self._alarms.get((key[0], self._quota.release(*key) or "")):
                    waiting.set()
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await alarm.wait()

    async def _reconcile(self, namespace: str, name: str) -> float | None:
        """Returns the seconds to sleep, or None if the schedule is gone. It reads afresh, since the watch lags."""
        kube, path, sessions = (
            self._kube,
            names.api_path(namespace, names.SCHEDULES, name),
            names.api_path(namespace, names.SESSIONS),
        )
        schedule = await kube.find(path)
        if schedule is None or schedule["metadata"].get("deletionTimestamp"):
            return None
        metadata = schedule["metadata"]
        refusal = self._quota.claim(schedule, is_accepted(schedule))
        listed = [] if refusal else await kube.items(sessions, {"labelSelector": f"{names.SCHEDULE_LABEL}={name}"})
        runs, now = history.runs_of(metadata["uid"], listed), datetime.now(UTC)

        decision = decide(schedule, runs, now, refusal=refusal)
        if decision.create and (obstacle := await self._start(namespace, decision.create)):
            decision = decide(schedule, runs, now, obstacle)
        if decision.status != status_of(schedule):
            patch = [
                {"op": "test", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]},
                {"op": "add", "path": "/status", "value": decision.status.as_json()},
            ]
            await kube.raw("PATCH", f"{path}/status", patch, content_type=JSON_PATCH)
        metrics.SCHEDULES.readings[namespace, name] = _reading(decision)
        for result in decision.occurrences:
            metrics.OCCURRENCES.labels(result).inc()
        about = {"kind": names.SCHEDULE_KIND, "namespace": namespace, "name": name, "uid": metadata["uid"]}
        for event in decision.events:
            await post_event(kube, about, *event)
        # Only after the status: until then, a session's name is the one record that its occurrence was taken.
        for run in decision.prune:
            try:
                await kube.raw("DELETE", f"{sessions}/{run.name}", {"preconditions": {"uid": run.uid}})
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
        upcoming = decision.status.next_schedule_time
        return min((upcoming - datetime.now(UTC)).total_seconds(), _LONGEST_SLEEP) if upcoming else _LONGEST_SLEEP

    async def _start(self, namespace: str, session: Json) -> Obstacle | None:
        target = Target.model_validate(session["spec"]["target"])
        try:
            pod_set = await find_pod_set(self._kube, namespace, target)
            pods = choose(pod_set, await list_pods(self._kube, namespace, pod_set), self._told)[0] if pod_set else []
            if not any(pod.status.phase == "Running" and not pod.is_leaving for pod in pods):
                return Obstacle(TurnResult.JOB_NOT_RUNNING, f"{target} has no running pod.")
            await self._kube.raw("POST", names.api_path(namespace, names.SESSIONS), session)
        except ApiError as error:
            if error.is_retryable:
                raise
            return Obstacle(TurnResult.REFUSED, f"the API server refused: {error}")
        return None
