"""Open the bucket that a ProfileSession may use."""

import asyncio
from dataclasses import dataclass
from functools import lru_cache

from rankscope.api.spec import Destination
from rankscope.storage import Access, Location, Store, open_store
from rankscope_operator.kube.client import ApiError, Kube
from rankscope_operator.settings import Settings
from rankscope_operator.storage import destinations


@dataclass(frozen=True)
class Bucket:
    location: Location
    store: Store
    ca: str | None


@lru_cache(maxsize=8)  # a client takes a tenth of a second and megabytes to make
def _store(scheme: str, bucket: str, access: Access) -> Store:
    return open_store(Location(scheme, bucket), access)


class Buckets:
    def __init__(self, kube: Kube, settings: Settings) -> None:
        self._kube = kube
        self._settings = settings
        self._making = asyncio.Lock()

    async def open(self, requested: Destination | None, namespace: str) -> Bucket:
        """Reads the Secret each time, so that new keys are used. Raises DestinationRefused, StorageError, ApiError."""
        way = destinations.route(requested, namespace, self._settings)
        access = way.access
        if way.secret:
            try:
                secret = await self._kube.find("/api/v1/namespaces/{}/secrets/{}".format(*way.secret))
            except ApiError as error:
                if error.status != 403:
                    raise
                raise destinations.DestinationRefused(
                    f"The controller may not read Secrets in {way.secret[0]}; see the chart's value secretNamespaces."
                ) from None
            access = destinations.with_secret(way, secret, self._settings)
        async with self._making:
            store = await asyncio.to_thread(_store, way.location.scheme, way.location.bucket, access)
        return Bucket(way.location, store, access.ca)
