"""Brings one ProfileSession to the end of its latest generation. New, resumed and check-only runs all start here."""

import logging
import re
import secrets
import time
from functools import partial

from pydantic import ValidationError

from rankscope import names
from rankscope.api.model import causes
from rankscope.api.spec import Spec
from rankscope.api.status import Phase, Reason
from rankscope.cluster import Json
from rankscope.messages import about_runs
from rankscope.messages.text import join
from rankscope.records.analysis import History
from rankscope.run.driver import Driver
from rankscope.run.ports import Ports
from rankscope.run.states import machine
from rankscope.run.states.model import Setting, Step
from rankscope_operator import metrics
from rankscope_operator.collectors import CollectorContext, ControllerCollectors
from rankscope_operator.sessions.context import SessionContext
from rankscope_operator.sessions.discovery import PodDiscovery
from rankscope_operator.sessions.status_writer import StatusWriter
from rankscope_operator.sessions.storage import BucketStorage

log = logging.getLogger(__name__)

_STEPS = re.compile(r"[1-9][0-9]{0,14}(,[1-9][0-9]{0,14}){0,99}")


def _steps_in(session: Json, annotation: str) -> list[float]:
    text = (session["metadata"].get("annotations") or {}).get(annotation, "")
    return list(map(float, text.split(","))) if _STEPS.fullmatch(text) else []


def _history(session: Json) -> History | None:
    steps = _steps_in(session, names.HISTORY_ANNOTATION)
    return History(*steps) if len(steps) == 2 and steps[0] < steps[1] else None


class Reconciler:
    """A run that has begun is seen through, so that its traces reach the bucket. One that only waits gives way."""

    def __init__(self, context: SessionContext, writer: StatusWriter, body: Json, refusal: str | None) -> None:
        self.is_forgotten = False
        self._writer = writer
        self._context = context
        self._history, self._usual_steps = _history(body), _steps_in(body, names.USUAL_STEPS_ANNOTATION)
        self._is_automatic = names.WATCH_LABEL in (body["metadata"].get("labels") or {})
        self._driver: Driver | None = None
        self.change(body, refusal)
        writer.on_superseded = self._abandon

    def change(self, body: Json, refusal: str | None) -> None:
        """`refusal` says which limit of the namespace it is beyond."""
        self.generation: int = body["metadata"]["generation"]
        self._spec, self._refusal = None if refusal else body["spec"], refusal
        if self._driver:
            self._driver.withdraw()

    def forget(self) -> None:
        self.is_forgotten = self._writer.is_closed = True
        if self._driver:
            self._driver.withdraw()

    def _abandon(self) -> None:
        """The run starts again from the status that another controller wrote."""
        if self._driver:
            self._driver.abandon()

    async def reconcile(self) -> None:
        writer = self._writer
        while await writer.flush():
            if writer.status.has_ended and writer.status.observed_generation >= self.generation:
                break
            try:
                await self._run()
            except Exception as error:
                log.exception("The run of %s failed", self._context.key)
                message = f"The controller failed with {type(error).__name__}. Please report this with its log."
                writer.set_phase(Phase.FAILED, Reason.INTERNAL_ERROR, message, {})

    async def _run(self) -> None:
        if (first := self._first_step()) is None:
            return
        context, discovery = self._context, PodDiscovery(self._context)
        collectors = ControllerCollectors(CollectorContext(context.kube, context.settings, context.key))
        slot = partial(context.analyses.of, context.key.namespace)
        ports = Ports(context.agents, discovery, BucketStorage(context), self._writer, time.time, collectors, slot)
        self._driver = Driver(context.key.name, ports, first)
        try:
            ended = await self._driver.run()
        finally:
            self._driver = None
            discovery.close()
        if ended.result:
            metrics.count_run(ended.result)

    def _first_step(self) -> Step | None:
        context, writer = self._context, self._writer
        setting = Setting(
            namespace=context.key.namespace,
            name=context.key.name,
            nonce=secrets.token_hex(4),
            upload_timeout_seconds=context.settings.upload_timeout_seconds,
            listening_since=context.agents.listening_since,
            history=self._history if self.generation == 1 else None,
            usual_steps_us=self._usual_steps,
            is_automatic=self._is_automatic and self.generation == 1,
        )
        if machine.can_resume(writer.status):
            return machine.resume(setting, writer.status)
        if writer.status.observed_generation != self.generation or writer.status.requested_at is None:
            writer.begin(self.generation)
        if self._refusal:
            writer.set_phase(
                Phase.FAILED, Reason.LIMIT_EXCEEDED, join(self._refusal, about_runs.TOO_MANY_SESSIONS()), {}
            )
            return None
        try:
            spec = Spec.model_validate(self._spec)
        except ValidationError as error:
            message = f"{causes(error, 'spec.')}. Is the CRD newer than the controller?"
            writer.set_phase(Phase.FAILED, Reason.INVALID_SPEC, message, {})
            return None
        assert writer.status.requested_at
        writer.is_counted = not spec.check_only
        return machine.start(setting, spec, writer.status.requested_at.timestamp(), time.time())
