"""The controller role: one task for each ProfileSession that has work, fed by Kopf's watch.

There is no finalizer and no annotation, so a deletion never hangs and GitOps sees no drift.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

import kopf
from pydantic import ValidationError

from rankscope import names
from rankscope.api.model import causes
from rankscope.api.spec import Spec
from rankscope.api.status import Phase, Reason, Status
from rankscope.run._decisions.status import moment
from rankscope_operator import metrics
from rankscope_operator.agents.auth import Authenticator
from rankscope_operator.agents.server import AgentServer
from rankscope_operator.generations import needs_a_run, readable_status
from rankscope_operator.runtime import Runtime, listening
from rankscope_operator.schedules.controller import Scheduler
from rankscope_operator.sessions import preflight, reconcile
from rankscope_operator.sessions.context import SessionContext
from rankscope_operator.sessions.status_writer import Key, StatusWriter
from rankscope_operator.storage.buckets import Buckets

log = logging.getLogger(__name__)


class Worker:
    """Brings one ProfileSession to the end of its latest generation."""

    def __init__(self, context: SessionContext, body: dict[str, Any]) -> None:
        self._context = context
        self._generation: int = body["metadata"]["generation"]
        self._spec: dict[str, Any] = body["spec"]
        self._committed = False
        self._attempt: asyncio.Task[None] | None = None

    def observe(self, body: dict[str, Any], deleted: bool) -> None:
        """A run that has begun is seen through, so its traces reach the bucket. One that only waits gives way."""
        self._context.writer.deleted |= deleted
        changed = body["metadata"]["generation"] > self._generation
        if changed:
            self._generation, self._spec = body["metadata"]["generation"], body["spec"]
        if (changed or deleted) and self._attempt and not self._committed:
            self._attempt.cancel()

    def _commit(self, committed: bool) -> None:
        self._committed = committed
        writer = self._context.writer
        if not committed and self._attempt and (writer.deleted or writer.status.observed_generation < self._generation):
            self._attempt.cancel()

    async def work(self) -> int:
        """Returns the generation that has ended."""
        writer = self._context.writer
        while True:
            await writer.flush()
            status = writer.status
            ended = status.has_ended
            if writer.deleted or (ended and status.observed_generation >= self._generation):
                return self._generation
            self._committed = not ended and status.run is not None
            self._attempt = asyncio.create_task(self._resume() if self._committed else self._begin())
            await asyncio.wait([self._attempt])
            if not self._attempt.cancelled() and (error := self._attempt.exception()):
                log.error("The run of %s failed", self._context.key, exc_info=error)
                message = f"The controller failed with {type(error).__name__}. Please report this with its log."
                writer.set_phase(Phase.FAILED, Reason.INTERNAL_ERROR, message)

    async def _resume(self) -> None:
        writer = self._context.writer
        status = writer.status
        assert status.run and status.url and status.phase
        if not await reconcile.resume(self._context, status.run, status.url, status.phase):
            writer.begin(status.observed_generation, moment(time.time()))
            writer.set_phase(
                Phase.PENDING, Reason.WAITING_FOR_PODS, "The controller restarted before the window; starting again."
            )

    async def _begin(self) -> None:
        writer = self._context.writer
        if writer.status.observed_generation != self._generation or writer.status.requested_at is None:
            writer.begin(self._generation, moment(time.time()))
        try:
            spec = Spec.model_validate(self._spec)
        except ValidationError as error:
            writer.set_phase(
                Phase.FAILED, Reason.INVALID_SPEC, f"{causes(error, 'spec.')}. Is the CRD newer than the controller?"
            )
            return
        if spec.check_only:
            await preflight.check(self._context, spec)
        else:
            await reconcile.run_generation(self._context, spec, self._commit)


class Controller:
    def __init__(self, runtime: Runtime) -> None:
        self.hub = AgentServer(Authenticator(runtime.kube, runtime.tls))
        self.buckets = Buckets(runtime.kube, runtime.settings)
        self._runtime = runtime
        self._workers: dict[str, Worker] = {}  # by UID
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended: dict[str, int] = {}  # the watch lags behind our own writes, and must not start a run twice

    def observe(self, body: dict[str, Any], deleted: bool) -> None:
        metadata = body["metadata"]
        uid, generation = metadata["uid"], metadata["generation"]
        if worker := self._workers.get(uid):
            return worker.observe(body, deleted)
        if deleted or not needs_a_run(body):
            self._ended.pop(uid, None)
        elif self._ended.get(uid, -1) < generation:
            status = readable_status(body) or Status()
            if uid in self._ended:
                status = Status(conditions=status.conditions)  # whatever run this event shows has ended since
            runtime, key = self._runtime, Key(metadata["namespace"], metadata["name"], uid)
            writer = StatusWriter(runtime.kube, key, status)
            self._workers[uid] = Worker(
                SessionContext(runtime.settings, runtime.kube, runtime.tls, self.hub, self.buckets, key, writer), body
            )
            task = asyncio.create_task(self._work(uid, writer))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _work(self, uid: str, writer: StatusWriter) -> None:
        try:
            generation = await self._workers[uid].work()
            if not writer.deleted:
                self._ended[uid] = generation
        finally:
            del self._workers[uid]


async def serve(runtime: Runtime) -> None:
    controller, settings = Controller(runtime), runtime.settings
    scheduler = Scheduler(runtime.kube)
    metrics.start_at_zero()
    metrics.SIDECARS.set_function(lambda: len(controller.hub.sidecars))

    @kopf.on.event(names.GROUP, names.VERSION, names.SESSIONS, registry=runtime.registry)
    async def session_changed(event: kopf.RawEvent, **_: Any) -> None:
        controller.observe(dict(event["object"]), deleted=event["type"] == "DELETED")
        scheduler.session_changed(dict(event["object"]))

    @kopf.on.event(names.GROUP, names.VERSION, names.SCHEDULES, registry=runtime.registry)
    async def schedule_changed(event: kopf.RawEvent, **_: Any) -> None:
        scheduler.schedule_changed(dict(event["object"]))

    with suppress(Exception):  # only to have the SDK loaded before the first run needs it; that run reports any error
        async with asyncio.timeout(5):
            await controller.buckets.open(None, settings.namespace)
    async with listening(controller.hub.application(), settings.pod_ip, settings.hub_port, runtime.tls.context):
        runtime.serving.set()
        await runtime.run_kopf()
