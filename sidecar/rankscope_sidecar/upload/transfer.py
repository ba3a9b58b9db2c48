"""What both kinds of upload need: grants, one PUT, and trying again."""

import asyncio
import logging
import os
import ssl
import time
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import aiohttp
from yarl import URL

from rankscope.messages.wording import clip, redact
from rankscope.records.protocol import Answer, Grant, Plan, Request, Sign
from rankscope.retry import AGENT, is_retryable_status
from rankscope_sidecar.channel import ControllerAway

log = logging.getLogger(__name__)

_WRITE_BYTES = 256 << 10
_TIMEOUT_SECONDS_WHEN_TERMINATING = 8.0  # a pod's end is not put off for a bucket that is away

Ask = Callable[[Request, float], Awaitable[Answer]]
Tell = Callable[[str], Awaitable[object]]
Body = AsyncIterable[bytearray] | bytearray
T = TypeVar("T")


class UploadError(Exception):
    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class TryAgain(UploadError):
    pass


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    code: str  # S3's name for the error. The rest of the body can quote the signature.

    @property
    def is_retryable(self) -> bool:
        return is_retryable_status(self.status) or self.code in ("RequestTimeout", "IncompleteBody")

    def __str__(self) -> str:
        return f"the bucket answered {self.status} {self.code}".rstrip() + "."


async def _in_slices(body: Body) -> AsyncIterator[bytes]:
    """Small writes, so that TLS does not copy a whole part and the event loop stays responsive."""
    if isinstance(body, bytearray):
        for offset in range(0, len(body), _WRITE_BYTES):
            yield bytes(body[offset : offset + _WRITE_BYTES])
    else:
        async for part in body:
            async for piece in _in_slices(part):
                yield piece


def _describe(error: Exception) -> str:
    cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
    if isinstance(cause, ConnectionError) and cause.errno:
        return os.strerror(cause.errno)
    return str(cause) or type(cause).__name__


class Transfer:
    def __init__(
        self, http: aiohttp.ClientSession, plan: Plan, ask: Ask, terminating: asyncio.Event, tell: Tell | None = None
    ) -> None:
        """`tell` hears why uploads fail, and an empty text when they work again."""
        self._tell = tell
        self._told = ""
        self.run = plan.run
        self.grants = dict(plan.grants)
        self.sent: set[str] = set()
        self.terminating = terminating
        self._http = http
        self._ask = ask
        self._timeout_seconds = plan.upload_timeout
        self._tls = ssl.create_default_context(cadata=plan.storage_ca) if plan.storage_ca else None
        self._failing_since: float | None = None  # shared, so that a pod's files do not each wait the whole time

    async def ask(self, request: Request) -> Answer:
        """Raises ControllerAway."""
        return await self._ask(request, 5.0 if self.terminating.is_set() else 90.0)

    def may_expire(self, name: str) -> bool:
        """Whether a file lacks a grant that lasts until it is sent. A GCS session does, and may be in use."""
        return name not in self.sent and not (name in self.grants and self.grants[name].resumable)

    async def grant(self, name: str) -> Grant:
        if name not in self.grants:
            try:
                answer = await self.ask(Sign(0, self.run, name))
            except ControllerAway:
                raise TryAgain("the controller, which signs uploads, cannot be reached.") from None
            if answer.grant is None:
                raise (UploadError if answer.final else TryAgain)(answer.error or "the controller did not sign it.")
            self.grants.setdefault(name, answer.grant)
        return self.grants[name]

    async def put(self, grant: Grant, body: Body, length: int, headers: Mapping[str, str] | None = None) -> Reply:
        try:
            async with self._http.put(
                URL(grant.url, encoded=True),
                data=_in_slices(body) if length else b"",
                headers={"Content-Length": str(length), **grant.headers, **(headers or {})},
                ssl=self._tls or True,
                allow_redirects=False,
                # A peer that stops reading is caught only by a limit on the whole request: 64 KiB/s at the least.
                timeout=aiohttp.ClientTimeout(total=60 + length / 65536, sock_connect=5, sock_read=60),
            ) as response:
                text = (await response.content.read(2000)).decode(errors="replace")
        except (aiohttp.ClientError, OSError) as error:
            raise TryAgain(f"cannot reach the bucket at {URL(grant.url).origin()} ({_describe(error)}).") from None
        return Reply(response.status, response.headers, text.partition("<Code>")[2].partition("</Code>")[0][:60])

    async def retry(self, attempt: Callable[[], Awaitable[T]], is_progress: bool = True) -> T:
        failures = 0
        while True:
            try:
                result = await attempt()
            except TryAgain as error:
                if self._failing_since is None:
                    log.warning("An upload failed, and is tried again: %s", error)
                    self._failing_since = time.monotonic()
                timeout = _TIMEOUT_SECONDS_WHEN_TERMINATING if self.terminating.is_set() else self._timeout_seconds
                if time.monotonic() - self._failing_since > timeout:
                    raise UploadError(f"no try worked for {timeout:.0f} s. The last: {error}") from None
                failures += 1
                if failures > 1:  # one is no news: a connection may have gone stale, or a URL have expired
                    await self._say(str(error))
                await asyncio.sleep(AGENT.jittered(failures))
            else:
                if is_progress:
                    self._failing_since = None
                    await self._say("")
                return result

    async def _say(self, error: str) -> None:
        if self._tell and (error or self._told):
            self._told = error
            await self._tell(clip(error, 400))
