"""Answer a sidecar's requests about uploads. The key is built here, so a pod can write only below its own folder."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from rankscope.records.protocol import MAX_ARTIFACTS, Answer, BeginParts, FinishParts, Grant, Request, Sign, SignPart
from rankscope.retry import CONTROLLER
from rankscope.storage import Location, StorageError, Store
from rankscope.storage.location import artifact_path, is_safe_name
from rankscope.storage.store import StorageRefused, StorageUnavailable

log = logging.getLogger(__name__)


class Signer:
    def __init__(
        self, store: Store, folder: Location, on_a_thread: Callable[..., Awaitable[Any]] = asyncio.to_thread
    ) -> None:
        self._on_a_thread = on_a_thread
        self.store = store
        self._folder = folder
        self._run = folder.prefix.rpartition("/")[2]
        self._names: dict[str, set[str]] = defaultdict(set)
        self._begun = Counter[str]()  # keys that may have an unfinished multipart upload, and how many

    def _key(self, pod: str, name: str) -> str:
        return f"{self._folder.prefix}/{artifact_path(pod, self._run, name)}"

    def grants(self, files: Sequence[tuple[str, str]]) -> list[Grant]:
        """For each pod and name, which must be safe."""
        return self.store.grants([self._key(pod, name) for pod, name in files])

    async def answer(self, pod: str, request: Request) -> Answer:
        if not is_safe_name(request.name):
            return Answer(request.id, error="that file name is not allowed.", final=True)
        if not self._has_room(pod, request.name):
            return Answer(request.id, error=f"a pod may upload at most {MAX_ARTIFACTS} files in a run.", final=True)
        more = filter(is_safe_name, request.also if isinstance(request, Sign) else ())
        also = {name: self._key(pod, name) for name in more if self._has_room(pod, name)}
        try:
            answer: Answer = await self._on_a_thread(self._act, self._key(pod, request.name), request, also)
        except StorageError as error:
            return Answer(request.id, error=str(error), final=isinstance(error, StorageRefused))
        return answer

    def _has_room(self, pod: str, name: str) -> bool:
        """And if so, the name takes its place."""
        if len(names := self._names[pod]) < MAX_ARTIFACTS:
            names.add(name)
        return name in names

    def _act(self, key: str, request: Request, also: Mapping[str, str]) -> Answer:
        match request:
            case BeginParts():
                self._begun[key] += 1
                return Answer(request.id, upload_id=self.store.begin_parts(key))
            case SignPart():
                self._begun.setdefault(key, 2)  # an earlier controller began it
                return Answer(request.id, grant=self.store.grant_part(key, request.upload_id, request.number))
            case FinishParts():
                self.store.finish_parts(key, request.upload_id, request.etags)
                self._finished(key)
                return Answer(request.id)
            case _:
                grant = self.store.grant(key)  # a resumable one costs a request to the service, and needs no renewal
                more = {} if grant.resumable else {name: self.store.grant(other) for name, other in also.items()}
                return Answer(request.id, grant=grant, also=more)

    def _finished(self, key: str) -> None:
        """A key that was begun twice may have a second upload, whose answer never reached the pod."""
        if self._begun[key] == 1:
            del self._begun[key]

    def _abort(self, prefix: str) -> None:
        CONTROLLER.call(partial(self.store.abort_parts, prefix), StorageUnavailable)

    async def abort_unfinished(self, also: Iterable[str] = ()) -> None:
        """Parts cost money until they are aborted. MinIO finds them only by their whole key, so each is named too."""
        prefixes = {self._folder.key() + "/", *self._begun, *also}
        results = await asyncio.gather(
            *(self._on_a_thread(self._abort, prefix) for prefix in prefixes), return_exceptions=True
        )
        if failure := next((result for result in results if result), None):
            log.warning("Unfinished uploads may remain in %s: %s", self._folder.url, failure)
