"""The few calls that the operator makes to the API server, on the event loop and with no model classes.

The official client builds an object tree for every pod of a list, which is too slow for a job of a thousand pods.
"""

import asyncio
import os
import re
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from rankscope.retry import is_retryable_status
from rankscope_operator.fairness import Slots

JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_JSON = "application/json"

_CALLS_AT_ONCE = 8  # for one namespace
_PAGE_ITEMS = 500
_WATCH_SECONDS = 120  # load balancers drop idle watches without a word, so both sides end them first
_LARGEST_EVENT_BYTES = 16 << 20
_NAMESPACE = re.compile(r"/namespaces/([^/]+)/")


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status  # 0 if there was no answer

    @property
    def is_retryable(self) -> bool:
        # A token is refused while it is renewed, and a list that has expired can be begun again.
        return self.status in (0, 401, 410) or is_retryable_status(self.status)


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    rest: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    """Its items keep the whole page in memory until they are decoded."""

    metadata: _ListMetadata
    listed: list[msgspec.Raw] | None = msgspec.field(default=None, name="items")  # null in an empty list of metadata

    @property
    def items(self) -> list[msgspec.Raw]:
        return self.listed or []


def server_url() -> str:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    return f"https://{f'[{host}]' if ':' in host else host}:{os.environ['KUBERNETES_SERVICE_PORT']}"


class Kube:
    def __init__(self, service_account_dir: Path, before_writing: Callable[[], Awaitable[None]] | None = None) -> None:
        self._token_file = service_account_dir / "token"
        self._before_writing = before_writing
        self._slots = Slots(_CALLS_AT_ONCE)
        tls = ssl.create_default_context(cafile=service_account_dir / "ca.crt")
        self._http = aiohttp.ClientSession(server_url(), connector=aiohttp.TCPConnector(ssl=tls, limit=0))

    async def close(self) -> None:
        await self._http.close()

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, seconds: float, content_type: str = _JSON, accept: str = _JSON, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {
            "Authorization": f"Bearer {self._token_file.read_text().strip()}",
            "Content-Type": content_type,
            "Accept": accept,
            "Accept-Encoding": "identity",  # both sides take longer over gzip than a cluster's network over the bytes
        }
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=5)
        try:
            async with self._http.request(method, path, headers=headers, timeout=timeout, **options) as response:
                if response.status >= 300:
                    raise _refusal(response.status, await response.read())
                yield response
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, f"The API server did not answer: {str(error) or type(error).__name__}") from None

    async def raw(
        self,
        method: str,
        path: str,
        body: object = None,
        query: dict[str, str] | None = None,
        content_type: str = _JSON,
        accept: str = _JSON,
    ) -> bytes:
        data, namespace = None if body is None else msgspec.json.encode(body), _NAMESPACE.search(path)
        async with self._slots.of(namespace[1]) if namespace else nullcontext():
            if self._before_writing and method != "GET":
                await self._before_writing()
            async with self._request(method, path, 30, content_type, accept, params=query, data=data) as response:
                return await response.read()

    async def call(self, method: str, path: str, body: object = None, content_type: str = _JSON) -> Any:
        return msgspec.json.decode(await self.raw(method, path, body, content_type=content_type))

    async def find(self, path: str) -> dict[str, Any] | None:
        try:
            found: dict[str, Any] = await self.call("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return found

    async def pages(
        self, path: str, query: dict[str, str] | None = None, items: int = _PAGE_ITEMS, accept: str = _JSON
    ) -> AsyncGenerator[Page, None]:
        query, get = {**(query or {}), "limit": str(items)}, partial(self.raw, "GET", path, accept=accept)
        page = msgspec.json.decode(await get(query=query), type=Page)
        while page.metadata.rest:
            # The server makes the next page while the caller reads this one.
            following = asyncio.create_task(get(query=query | {"continue": page.metadata.rest}))
            try:
                await asyncio.sleep(0.001)
                yield page
                page = msgspec.json.decode(await following, type=Page)
            finally:
                following.cancel()
        yield page

    async def items(
        self, path: str, query: dict[str, str] | None = None, kind: Any = dict, page_seconds: float | None = None
    ) -> list[Any]:
        """A whole list, with each item decoded as `kind`. It may take any time while no page raises TimeoutError."""
        decode, found = msgspec.json.Decoder(kind).decode, []
        async with asyncio.timeout(page_seconds) as timeout:
            async for page in self.pages(path, query):
                found += [decode(item) for item in page.items]
                timeout.reschedule(page_seconds and asyncio.get_running_loop().time() + page_seconds)
        return found

    async def watch(self, path: str, resource_version: str, only: dict[str, str]) -> AsyncIterator[bytes]:
        """Each event's JSON, until the server ends the watch."""
        query = only | {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        options = {"params": query | {"resourceVersion": resource_version}, "read_bufsize": _LARGEST_EVENT_BYTES // 2}
        async with self._request("GET", path, _WATCH_SECONDS + 10, **options) as response:  # type: ignore[arg-type]
            async for line in response.content:
                yield line


def _refusal(status: int, content: bytes) -> ApiError:
    try:
        return ApiError(status, msgspec.json.decode(content)["message"])
    except (msgspec.DecodeError, KeyError, TypeError):
        return ApiError(status, f"The API server answered {status}")
