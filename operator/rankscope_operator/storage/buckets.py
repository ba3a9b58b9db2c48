"""Open the bucket that a ProfileSession may use, and share the controller's threads out among the namespaces."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, TypeVar

from rankscope.analysis.collected import File
from rankscope.api.spec import Destination
from rankscope.cluster import Json
from rankscope.storage import Access, Location, Store, open_store
from rankscope.storage.store import StorageUnavailable, VersionChanged
from rankscope_operator.fairness import Slots
from rankscope_operator.kube.client import ApiError, Kube
from rankscope_operator.settings import Settings
from rankscope_operator.storage import destinations
from rankscope_operator.storage.destinations import Route

_T = TypeVar("_T")

_THREADS = 32  # for one namespace
_MAX_STORES = 8  # of tenants. One takes a tenth of a second and megabytes to make.
_SHARED_SECRET_SECONDS = 1.0
_CONTESTED_WRITES = 5
_MAX_VERSIONS = 16384  # that are remembered. A job has three files.


class Fence(Protocol):
    async def held(self) -> None:
        """Returns when this controller is the active one by its own clock."""

    async def confirm(self) -> None:
        """Returns when the API server says so. Raises ApiError."""


@dataclass(frozen=True)
class Bucket:
    location: Location
    store: Store
    ca: str | None


class Buckets:
    def __init__(self, kube: Kube, settings: Settings, fence: Fence) -> None:
        self.fence = fence
        self._kube = kube
        self._settings = settings
        self._threads, self._making = Slots(_THREADS), Slots(1)
        self._stores = {is_tenants: OrderedDict[object, Store]() for is_tenants in (False, True)}
        self._written = OrderedDict[tuple[int, str], str | None]()  # a wrong version costs only a second try
        self._shared_secret: tuple[float, asyncio.Task[Json | None]] | None = None

    async def call(self, namespace: str, work: Callable[..., _T], *arguments: object) -> _T:
        """On a thread. A bucket that does not answer holds up only the namespaces that use it."""
        async with self._threads.of(namespace):
            return await asyncio.to_thread(work, *arguments)

    async def write(self, namespace: str, store: Store, files: Mapping[str, File]) -> None:
        """It replaces only its own versions, and those read before the Lease was confirmed: none of a successor's."""
        left = dict(files)
        for _ in range(_CONTESTED_WRITES):
            await self.fence.held()
            own = {key: version for key in left if (version := self._written.pop((id(store), key), None))}
            versions = {key: own.get(key) or await self.call(namespace, store.version, key) for key in left}
            if known := next((key for key, version in versions.items() if version and key not in own), None):
                try:
                    await self.fence.confirm()
                except ApiError as error:
                    raise StorageUnavailable(f"{known} may be another controller's. {error}") from None
            with suppress(VersionChanged):
                for key, version in versions.items():
                    self._written[id(store), key] = await self.call(namespace, store.put_over, version, key, *left[key])
                    if len(self._written) > _MAX_VERSIONS:
                        self._written.popitem(last=False)
                    del left[key]
                return
        raise StorageUnavailable(f"Someone else keeps writing {next(iter(left))}.")

    async def open(self, requested: Destination | None, namespace: str) -> Bucket:
        """Reads the Secret each time, so that new keys are used. Raises DestinationRefused, StorageError, ApiError."""
        way = destinations.route(requested, namespace, self._settings)
        access = way.access
        if way.secret:
            try:
                secret = await self._secret(way)
            except ApiError as error:
                if error.status != 403:
                    raise
                raise destinations.DestinationRefused(
                    f"The controller may not read Secrets in {way.secret[0]}; see the chart's value secretNamespaces."
                ) from None
            access = destinations.with_secret(way, secret, self._settings)
        return Bucket(way.location, await self._store(way, access, namespace), access.ca)

    async def _secret(self, way: Route) -> Json | None:
        """All namespaces use the chart's, so they share one read of it."""
        assert way.secret
        path = "/api/v1/namespaces/{}/secrets/{}".format(*way.secret)
        if way.is_tenants:
            return await self._kube.find(path)
        if not self._shared_secret or time.monotonic() - self._shared_secret[0] > _SHARED_SECRET_SECONDS:
            self._shared_secret = time.monotonic(), asyncio.create_task(self._kube.find(path))
        return await asyncio.shield(self._shared_secret[1])

    async def _store(self, way: Route, access: Access, namespace: str) -> Store:
        location, stores = Location(way.location.scheme, way.location.bucket), self._stores[way.is_tenants]
        key = location, access
        async with self._making.of(namespace if way.is_tenants else ""):
            stores[key] = store = stores.get(key) or await asyncio.to_thread(open_store, location, access)
            stores.move_to_end(key)
            if len(stores) > _MAX_STORES:
                stores.popitem(last=False)
        return store
