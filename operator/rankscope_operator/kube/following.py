"""List one namespace's pods page by page, and then watch them.

Kopf watches a fixed set of namespaces, and pods are watched only where a run waits, or where they are too many to list.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import msgspec

from rankscope.retry import CONTROLLER
from rankscope_operator.kube.client import ApiError, Kube

log = logging.getLogger(__name__)


class _Identity(msgspec.Struct, rename="camel"):
    name: str = ""
    resource_version: str = ""


class _Object(msgspec.Struct):
    metadata: _Identity = msgspec.field(default_factory=_Identity)


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


Listener = Callable[[str, msgspec.Raw | None], None]  # a pod's name, and None if it has gone


class Change(NamedTuple):
    version: str
    name: str  # empty if only the version has moved on
    body: msgspec.Raw
    has_gone: bool


async def changes(kube: Kube, path: str, version: str, only: dict[str, str]) -> AsyncIterator[Change]:
    """Until the server has lost the changes since the last."""
    while True:
        async for line in kube.watch(path, version, only):
            event = msgspec.json.decode(line, type=_Event)
            if event.type == "ERROR":
                return
            identity = msgspec.json.decode(event.object, type=_Object).metadata
            version = identity.resource_version
            yield Change(
                version, "" if event.type == "BOOKMARK" else identity.name, event.object, event.type == "DELETED"
            )
            await asyncio.sleep(0)  # lines that are buffered come with no pause for other work


class Follower:
    def __init__(self, kube: Kube, namespace: str, listener: Listener) -> None:
        self.is_current = False  # True from the end of a list until the watch fails
        self._kube = kube
        self._path = f"/api/v1/namespaces/{namespace}/pods"
        self._listener = listener
        self._names: set[str] = set()

    async def run(self, listed: Callable[[], None]) -> None:
        """Until it is cancelled. `listed` is called after each whole list."""
        failures = 0
        while True:
            try:
                version = await self._list()
                self.is_current, failures = True, 0
                listed()
                async for change in changes(self._kube, self._path, version, {}):
                    if change.name:
                        self._tell(change.name, None if change.has_gone else change.body)
            except (ApiError, msgspec.DecodeError) as error:
                failures += 1
                if failures == 1:
                    log.warning("Could not follow %s: %s", self._path, error)
            self.is_current = False
            await asyncio.sleep(CONTROLLER.delay(max(failures, 1)))

    async def _list(self) -> str:
        """Returns the version from which to watch."""
        unseen, version = set(self._names), ""
        async for page in self._kube.pages(self._path):
            version = page.metadata.resource_version
            for item in page.items:
                name = msgspec.json.decode(item, type=_Object).metadata.name
                unseen.discard(name)
                self._tell(name, item)
        for name in unseen:
            self._tell(name, None)
        return version

    def _tell(self, name: str, body: msgspec.Raw | None) -> None:
        if body is None:
            self._names.discard(name)
        else:
            self._names.add(name)
        try:
            self._listener(name, body)
        except Exception:
            log.exception("Skipping %s of %s", name, self._path)
