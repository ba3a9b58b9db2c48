"""List a kind page by page, and then watch it.

Kopf lists a kind in one piece and keeps each object in a queue, so one tenant's large objects could fill the memory.
"""

import asyncio
import logging
from collections.abc import Callable

import msgspec

from rankscope import names
from rankscope.cluster import Json
from rankscope.retry import CONTROLLER
from rankscope_operator.kube.client import ApiError, Kube

log = logging.getLogger(__name__)

_RESOURCES_IN_A_PAGE = 32  # a tenant can make each of them 1.5 MiB


class Identity(msgspec.Struct, rename="camel"):
    uid: str = ""
    namespace: str = ""
    name: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}


class _Object(msgspec.Struct):
    metadata: Identity = msgspec.field(default_factory=Identity)


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


Listener = Callable[[Identity, msgspec.Raw | None], None]  # None for an object that has gone


class Follower:
    def __init__(self, kube: Kube, path: str, listener: Listener, page_items: int) -> None:
        self.is_current = False  # True from the end of a list until the watch fails
        self._kube = kube
        self._path = path
        self._listener = listener
        self._page_items = page_items
        self._known: dict[tuple[str, str], Identity] = {}  # by namespace and name
        self._version = ""

    async def run(self, listed: Callable[[], None] = lambda: None, first: Callable[[Json], bool] | None = None) -> None:
        """Until it is cancelled. `listed` is called after each whole list.

        Of the objects that exist at the start, the listener hears of those that `first` picks before any other.
        """
        failures = 0
        while True:
            try:
                if first:
                    await self._list(only=first)
                    first = None
                await self._list()
                self.is_current, failures = True, 0
                listed()
                while await self._watch():
                    pass
            except (ApiError, msgspec.DecodeError) as error:
                failures += 1
                if failures == 1:
                    log.warning("Could not follow %s: %s", self._path, error)
            self.is_current = False
            await asyncio.sleep(CONTROLLER.delay(max(failures, 1)))

    async def _list(self, only: Callable[[Json], bool] | None = None) -> None:
        unseen = set(self._known)
        async for page in self._kube.pages(self._path, items=self._page_items):
            self._version = page.metadata.resource_version
            for item in page.items:
                identity = msgspec.json.decode(item, type=_Object).metadata
                unseen.discard((identity.namespace, identity.name))
                if not only or only(msgspec.json.decode(item)):
                    self._changed(identity, item)
        for key in unseen:
            self._tell(self._known.pop(key), None)

    async def _watch(self) -> bool:
        """False if the server has lost the changes since the last one that we saw."""
        async for line in self._kube.watch(self._path, self._version):
            event = msgspec.json.decode(line, type=_Event)
            if event.type == "ERROR":
                return False
            identity = msgspec.json.decode(event.object, type=_Object).metadata
            self._version = identity.resource_version
            if event.type == "DELETED":
                self._known.pop((identity.namespace, identity.name), None)
                self._tell(identity, None)
            elif event.type != "BOOKMARK":
                self._changed(identity, event.object)
            await asyncio.sleep(0)  # lines that are buffered come with no pause for other work
        return True

    def _changed(self, identity: Identity, body: msgspec.Raw) -> None:
        key = identity.namespace, identity.name
        earlier, self._known[key] = self._known.get(key), identity
        if earlier and earlier.uid != identity.uid:
            self._tell(earlier, None)
        if earlier != identity:
            self._tell(identity, body)

    def _tell(self, identity: Identity, body: msgspec.Raw | None) -> None:
        try:
            self._listener(identity, body)
        except Exception:
            log.exception("Skipping %s/%s of %s", identity.namespace, identity.name, self._path)


def of_our_kind(kube: Kube, plural: str, observe: Callable[[Json, bool], None]) -> Follower:
    """In all namespaces. `observe` gets the object and whether it has gone; then it has only its names and labels."""

    def listener(identity: Identity, body: msgspec.Raw | None) -> None:
        observe(
            {"metadata": msgspec.to_builtins(identity)} if body is None else msgspec.json.decode(body), body is None
        )

    return Follower(kube, f"/apis/{names.API_VERSION}/{plural}", listener, _RESOURCES_IN_A_PAGE)
