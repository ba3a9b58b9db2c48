"""S3: a multipart upload through the controller, or one PUT for a small file or when the controller is away."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

from rankscope.records.protocol import Answer, BeginParts, FinishParts, Request, SignPart
from rankscope_sidecar.channel import ControllerAway
from rankscope_sidecar.upload.parts import Parts, Source, is_last
from rankscope_sidecar.upload.transfer import Body, Transfer, TryAgain, UploadError

log = logging.getLogger(__name__)

_LARGEST_SINGLE_PUT = 5 << 30
CONTROLLER_TIMEOUT_SECONDS = 15.0


class _NoParts(UploadError):
    """A multipart upload needs the controller, which is away or has lost it."""


async def send(transfer: Transfer, name: str, source: Source) -> Parts:
    try:
        return await _in_parts(transfer, name, source)
    except _NoParts as error:
        log.info("Sending %s in one request, since %s", name, error)
    # A single PUT must state its length, so the source is read twice: once to count, and once to send.
    counted = Parts(source)
    async for _ in counted:
        pass
    if counted.size > _LARGEST_SINGLE_PUT:
        raise UploadError("it is over 5 GiB, and a multipart upload needs the controller.")
    await _whole(transfer, name, lambda: Parts(source), counted.size)
    return counted


async def _in_parts(transfer: Transfer, name: str, source: Source) -> Parts:
    parts, upload_id, etags = Parts(source), "", list[str]()
    async for part in parts:
        if not upload_id and is_last(part):
            await _whole(transfer, name, lambda: part, len(part))  # noqa: B023
            return parts
        upload_id = upload_id or (await _ask(transfer, BeginParts(0, transfer.run, name))).upload_id or ""
        if part:
            request = SignPart(0, transfer.run, name, upload_id, len(etags) + 1)
            etags.append(await transfer.retry(partial(_put_part, transfer, request, part)))
    await _ask(transfer, FinishParts(0, transfer.run, name, upload_id, etags))
    return parts


async def _put_part(transfer: Transfer, request: SignPart, part: bytearray) -> str:
    grant = (await _ask(transfer, request)).grant  # signed anew for each try
    assert grant
    reply = await transfer.put(grant, part, len(part))
    if reply.status != 200:
        raise (TryAgain if reply.is_retryable else _NoParts)(str(reply))
    return reply.headers.get("ETag", "")


async def _whole(transfer: Transfer, name: str, body: Callable[[], Body], length: int) -> None:
    refusals = 0

    async def attempt() -> None:
        nonlocal refusals
        reply = await transfer.put(await transfer.grant(name), body(), length)
        if reply.status in (200, 201):
            return
        if not reply.is_retryable:
            del transfer.grants[name]  # it may have expired, so a fresh one gets a try
            refusals += 1
        raise (UploadError if refusals > 1 else TryAgain)(str(reply))

    await transfer.retry(attempt)


async def _ask(transfer: Transfer, request: Request) -> Answer:
    async def attempt() -> Answer:
        began = time.monotonic()
        while True:
            try:
                answer = await transfer.ask(request)
            except ControllerAway:
                if transfer.terminating.is_set() or time.monotonic() - began > CONTROLLER_TIMEOUT_SECONDS:
                    raise _NoParts("the controller cannot be reached.") from None
                await asyncio.sleep(0.25)
                continue
            if answer.error:
                raise (_NoParts if answer.final else TryAgain)(answer.error)
            return answer

    return await transfer.retry(attempt, is_progress=False)
