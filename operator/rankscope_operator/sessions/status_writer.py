"""The one place that writes a ProfileSession's status and Events."""

import asyncio
import logging
import time
from contextlib import suppress

from rankscope import names
from rankscope._retry import CONTROLLER
from rankscope.api.status import ConditionType, Phase, Reason, Status
from rankscope.diagnosis.model import FindingType
from rankscope.run._decisions.status import StatusFields, moment, with_phase
from rankscope_operator import metrics
from rankscope_operator.kube.client import JSON_PATCH, ApiError, Kube
from rankscope_operator.kube.events import post_event
from rankscope_operator.kube.keys import Key

log = logging.getLogger(__name__)

_QUIET_SECONDS = 2.0  # between writes that change no reason; it grows, so that a long wait costs few writes
_WARNINGS = {Phase.PARTIALLY_SUCCEEDED, Phase.FAILED}


class StatusWriter:
    """Writes the latest status in the background, so that a run goes on while the API server is away."""

    def __init__(self, kube: Kube, key: Key, status: Status) -> None:
        self.status = status
        self.deleted = False
        self.is_counted = True  # in the metrics of runs, which a check is not
        self._kube = kube
        self._key = key
        self._said = self._written = status
        self._events: list[tuple[str, str, str]] = []
        self._writer: asyncio.Task[None] | None = None
        self._urgent = asyncio.Event()
        self._failures = 0
        self._quiet, self._quiet_until = _QUIET_SECONDS, 0.0

    def begin(self, generation: int) -> None:
        """Forget the last run. The next `set_phase` writes it."""
        self.is_counted = True
        self.status = Status(
            observed_generation=generation, requested_at=moment(time.time()), conditions=self.status.conditions
        )

    def reset(self) -> None:
        self.begin(self.status.observed_generation)

    def set_phase(self, phase: Phase, reason: Reason, message: str, fields: StatusFields) -> None:
        before = self.status.condition(ConditionType.READY)
        had_ended = self.status.has_ended
        self.status = with_phase(self.status, phase, reason, message, time.time(), fields)
        if phase.is_final and not had_ended and self.is_counted:
            metrics.count_ending(self.status)
        after = self.status.condition(ConditionType.READY)
        assert after
        self._said = self.status
        if not before or (before.reason, before.observed_generation) != (reason, after.observed_generation):
            self._events.append(("Warning" if phase in _WARNINGS else "Normal", reason, after.message))
            self._quiet = _QUIET_SECONDS
            self._urgent.set()
        self._wake()

    def warn(self, reason: Reason | FindingType, message: str) -> None:
        self._events.append(("Warning", reason, message))
        self._wake()

    async def flush(self) -> bool:
        """Returns when the status is written; or False, when the ProfileSession is found to be gone."""
        self._urgent.set()
        while self._written != self._said and not self.deleted:
            self._wake()
            await asyncio.sleep(0.005 if time.monotonic() < self._quiet_until + 1 else 0.1)
        return not self.deleted

    def _wake(self) -> None:
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())

    async def _write_all(self) -> None:
        while not self.deleted and (self._written != self._said or self._events):
            if self._written == self._said:
                await self._post(*self._events.pop(0))
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(self._quiet_until - time.monotonic()):
                    await self._urgent.wait()
            self._urgent.clear()
            await self._write(self._said)

    async def _write(self, status: Status) -> None:
        # The test keeps a run from writing to a new ProfileSession of the same name.
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": self._key.uid},
            {"op": "add", "path": "/status", "value": status.as_json()},
        ]
        try:
            await self._kube.raw("PATCH", f"{self._key.path}/status", patch, content_type=JSON_PATCH)
        except ApiError as error:
            if not error.is_retryable:
                with suppress(ApiError):
                    found = await self._kube.find(self._key.path)
                    self.deleted = found is None or found["metadata"]["uid"] != self._key.uid
            if not self.deleted:
                log.warning("Could not write the status of %s/%s: %s", self._key.namespace, self._key.name, error)
                self._failures += 1
                await asyncio.sleep(CONTROLLER.delay(self._failures))
                self._urgent.set()
        else:
            self._written, self._failures = status, 0
            self._quiet_until = time.monotonic() + self._quiet
            self._quiet = min(self._quiet * 1.5, 15)

    async def _post(self, kind: str, reason: str, message: str) -> None:
        key = self._key
        about = {"kind": names.SESSION_KIND, "namespace": key.namespace, "name": key.name, "uid": key.uid}
        await post_event(self._kube, about, kind, reason, message)
