"""A run's folder in its bucket, and the baseline in another run's."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from rankscope.api.spec import Destination
from rankscope.api.status import Reason
from rankscope.messages.text import text_of
from rankscope.records.analysis import Baseline, Profile, read_analysis
from rankscope.records.protocol import Answer, Grant, Request, Sign
from rankscope.retry import CONTROLLER
from rankscope.run.ports import CallFailed
from rankscope.run.states.events import Failed, Retry
from rankscope.storage import Location, StorageError
from rankscope.storage.location import ANALYSIS, PLAN
from rankscope.storage.store import StorageUnavailable, read_at_most
from rankscope_operator.generations import readable_status
from rankscope_operator.kube.client import ApiError
from rankscope_operator.kube.keys import Key
from rankscope_operator.sessions.context import SessionContext
from rankscope_operator.storage.buckets import Bucket
from rankscope_operator.storage.destinations import DestinationRefused, SecretMissing
from rankscope_operator.storage.signer import Signer

_MAX_ANALYSIS_BYTES = 4 << 20
_REOPEN_EVERY_SECONDS = 10.0
_GCS_GRANTS_IN_ADVANCE = 32  # each is a request to the service, and so many go at once
_TRY_SECONDS = 5.0


class BucketFolder:
    def __init__(
        self, context: SessionContext, destination: Destination | None, bucket: Bucket, location: Location
    ) -> None:
        self.url = location.url
        self.ca = bucket.ca
        self.grants_in_advance = _GCS_GRANTS_IN_ADVANCE if location.scheme == "gs" else None
        self._context = context
        self._destination = destination
        self._location = location
        self._on_a_thread = partial(context.buckets.call, context.key.namespace)
        self._signer = Signer(bucket.store, location, self._on_a_thread)
        self._opened = time.monotonic()

    async def put(self, path: str, body: bytes, content_type: str) -> None:
        await self._reopen(_REOPEN_EVERY_SECONDS)
        namespace, key = self._context.key.namespace, self._location.key(path)
        await self._context.buckets.write(namespace, self._signer.store, {key: (body, content_type)})

    async def put_by_grant(self, path: str, body: bytes, content_type: str) -> None:
        await self._context.buckets.fence.held()
        await self._on_a_thread(self._signer.store.put_by_grant, self._location.key(path), body, content_type)

    async def trouble(self) -> str | None:
        # Not on the namespace's threads, which a bucket that hangs would have filled.
        try:
            await asyncio.wait_for(
                asyncio.to_thread(self._signer.store.version, self._location.key(PLAN)), _TRY_SECONDS
            )
        except StorageError as error:
            return str(error)
        except TimeoutError:
            return f"The bucket of {self.url} has not answered in {_TRY_SECONDS:.0f} s."
        return None

    async def get(self, path: str, max_bytes: int) -> bytes:
        return await self._on_a_thread(read_at_most, self._signer.store, self._location.key(path), max_bytes)

    async def sizes(self, start: str) -> dict[str, int]:
        root = self._location.key() + "/"
        listing = partial(self._signer.store.sizes, root + start)
        sizes = await self._on_a_thread(CONTROLLER.call, listing, StorageUnavailable)
        return {key.removeprefix(root): size for key, size in sizes.items()}

    async def grants(self, files: Sequence[tuple[str, str]]) -> list[Grant]:
        return await self._on_a_thread(self._signer.grants, files)

    async def answer(self, pod: str, request: Request) -> Answer:
        # An agent asks to sign a whole file again when its URL was refused, as it is once the keys have been replaced.
        await self._reopen(_REOPEN_EVERY_SECONDS * (1 if isinstance(request, Sign) else 6))
        return await self._signer.answer(pod, request)

    async def abort_unfinished(self, also: Iterable[str]) -> None:
        await self._context.buckets.fence.held()
        await self._signer.abort_unfinished(map(self._location.key, also))

    async def _reopen(self, after_seconds: float) -> None:
        """The keys in the Secret may have been renewed since the run began."""
        if time.monotonic() - self._opened > after_seconds:
            self._opened = time.monotonic()
            with suppress(ApiError, StorageError, DestinationRefused):
                bucket = await self._context.buckets.open(self._destination, self._context.key.namespace)
                if self._location.bucket == bucket.location.bucket:
                    self._signer.store = bucket.store


class BucketStorage:
    def __init__(self, context: SessionContext) -> None:
        self._context = context

    async def open(self, destination: Destination | None, folder: Sequence[str]) -> BucketFolder:
        namespace = self._context.key.namespace
        try:
            bucket = await self._context.buckets.open(destination, namespace)
        except DestinationRefused as error:
            retry = Retry.BRIEFLY if isinstance(error, SecretMissing) else Retry.NEVER
            raise CallFailed(Failed(Reason.DESTINATION_REFUSED, text_of(error), retry)) from None
        except ApiError as error:
            retry = Retry.ALWAYS if error.is_retryable else Retry.NEVER
            message = f"Could not read the destination's Secret: {error}"
            raise CallFailed(Failed(Reason.DESTINATION_REFUSED, message, retry)) from None
        return BucketFolder(self._context, destination, bucket, bucket.location.join(namespace, *folder))

    async def baseline(self, name: str) -> Baseline:
        try:
            return Baseline(name, await self._profile_of(name))
        except (ValueError, ApiError, StorageError, DestinationRefused) as error:
            return Baseline(name, problem=str(error))

    async def _profile_of(self, name: str) -> Profile:
        namespace = self._context.key.namespace
        if (found := await self._context.kube.find(Key(namespace, name, "").path)) is None:
            raise ValueError("there is no such ProfileSession in this namespace.")
        status = readable_status(found)
        if not (status and status.report and status.run and status.url):
            raise ValueError("it has no finished run with an analysis.")
        bucket = await self._context.buckets.open(status.run.destination, namespace)
        folder = Location.parse(status.url)
        if not bucket.location.join(namespace).contains(folder):
            raise ValueError("the chart's destination has changed since it ran.")

        def read() -> bytes:
            return read_at_most(bucket.store, folder.key(ANALYSIS), _MAX_ANALYSIS_BYTES)

        body = await self._context.buckets.call(namespace, CONTROLLER.call, read, StorageUnavailable)
        if (profile := read_analysis(body).profile) is None:
            raise ValueError("it had too little data.")
        return profile
