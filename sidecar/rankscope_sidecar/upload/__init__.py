"""Send a stream to the bucket through signed URLs, holding one part in memory at a time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

import aiohttp

from rankscope.records.protocol import Plan, Progress
from rankscope_sidecar.channel import Channel
from rankscope_sidecar.upload import multipart, resumable
from rankscope_sidecar.upload.parts import Source, gzipped
from rankscope_sidecar.upload.renewal import keep_grants
from rankscope_sidecar.upload.transfer import Transfer, UploadError

__all__ = ["Source", "Transfer", "UploadError", "Uploader", "Uploads", "gzipped", "to_bucket"]


class Uploads(Protocol):
    async def send(self, name: str, source: Source) -> tuple[int, str]:
        """The size and SHA-256 of what was stored. Raises UploadError."""


class Uploader:
    """The uploads of one run, one at a time."""

    def __init__(self, transfer: Transfer) -> None:
        self._transfer = transfer
        self._lock = asyncio.Lock()

    async def send(self, name: str, source: Source) -> tuple[int, str]:
        async with self._lock:
            grant = await self._transfer.retry(lambda: self._transfer.grant(name), is_progress=False)
            sent = await (resumable.send if grant.resumable else multipart.send)(self._transfer, name, source)
            self._transfer.sent.add(name)
            return sent.size, sent.digest.hexdigest()


@asynccontextmanager
async def to_bucket(plan: Plan, controller: Channel, terminating: asyncio.Event) -> AsyncIterator[Uploads]:
    async with aiohttp.ClientSession(trust_env=True) as http:
        transfer = Transfer(
            http, plan, controller.ask, terminating, lambda why: controller.send(Progress(plan.run, why))
        )
        renewing = asyncio.create_task(keep_grants(transfer, plan, plan.start - controller.clock.seconds))
        try:
            yield Uploader(transfer)
        finally:
            renewing.cancel()
