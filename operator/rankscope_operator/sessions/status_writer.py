"""The one place that writes a ProfileSession's status and Events."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from rankscope import names
from rankscope.api.status import ConditionType, Phase, Reason, Status
from rankscope.messages.text import Text
from rankscope.records.analysis import FindingType
from rankscope.retry import CONTROLLER
from rankscope.run.decisions.status import StatusFields, moment, with_phase
from rankscope_operator import metrics
from rankscope_operator.generations import needs_a_run, readable_status
from rankscope_operator.kube.client import ApiError, Kube
from rankscope_operator.kube.events import post_event
from rankscope_operator.kube.keys import Key
from rankscope_operator.kube.statuses import Gone, StoredStatus, Superseded

log = logging.getLogger(__name__)

_QUIET_SECONDS = 2.0  # between writes that change no reason; it grows, so that a long wait costs few writes
_WARNINGS = {Phase.PARTIALLY_SUCCEEDED, Phase.FAILED}


class StatusWriter:
    """Writes the latest status in the background, so that a run goes on while the API server is away."""

    def __init__(self, kube: Kube, key: Key, stored: StoredStatus, status: Status) -> None:
        self.status = status
        self.is_closed = False  # True once there is nothing left to write to
        self.on_superseded: Callable[[], None] = lambda: None
        self._stored = stored
        self._progress = asyncio.Event()  # set after each attempt to write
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

    def set_phase(self, phase: Phase, reason: Reason, message: Text | str, fields: StatusFields) -> None:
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
        while self._written != self._said and not self.is_closed:
            self._wake()
            self._urgent.set()
            self._progress.clear()
            await self._progress.wait()
        return not self.is_closed

    def _wake(self) -> None:
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())

    async def _write_all(self) -> None:
        while not self.is_closed and (self._written != self._said or self._events):
            if self._written == self._said:
                await self._post(*self._events.pop(0))
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(self._quiet_until - time.monotonic()):
                    await self._urgent.wait()
            self._urgent.clear()
            await self._write(self._said)
            self._progress.set()
        self._progress.set()

    async def _write(self, status: Status) -> None:
        try:
            await self._stored.write(status.as_json())
        except Gone:
            self.is_closed = True
        except Superseded as other:
            log.warning("%s/%s: %s", self._key.namespace, self._key.name, other)
            found = readable_status(other.found)
            self.status = self._said = self._written = found or Status()
            self.is_closed |= found is None and not needs_a_run(other.found)
            self._events.clear()
            self.on_superseded()
        except ApiError as error:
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
