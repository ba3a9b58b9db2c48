"""GCS: chunks to a resumable session. The service says how much it has stored, which may be less than was sent."""

import re
from functools import partial

from rankscope_sidecar.upload.parts import Parts, Source, is_last
from rankscope_sidecar.upload.transfer import Transfer, TryAgain, UploadError

_SESSIONS = 3
_INCOMPLETE = 308


class _SessionLost(UploadError):
    pass


class _Session:
    def __init__(self, transfer: Transfer, name: str) -> None:
        self._transfer = transfer
        self._name = name
        self._stored: int | None = 0  # None after a failure: only the service knows
        self._complete = False

    async def _put(self, body: bytearray, content_range: str) -> int:
        grant = await self._transfer.grant(self._name)
        self._stored = None
        reply = await self._transfer.put(grant, body, len(body), {"Content-Range": f"bytes {content_range}"})
        self._complete = reply.status in (200, 201)
        if not self._complete and reply.status != _INCOMPLETE:
            raise (TryAgain if reply.is_retryable else _SessionLost)(str(reply))
        last_byte = re.fullmatch(r"bytes=0-(\d+)", reply.headers.get("Range", ""))
        self._stored = int(last_byte[1]) + 1 if last_byte else 0
        return self._stored

    async def push(self, part: bytearray, end: int) -> None:
        offset, total = end - len(part), end if is_last(part) else "*"
        stored = await self._put(bytearray(), "*/*") if self._stored is None else self._stored
        while not self._complete and (stored < end or is_last(part)):
            if not offset <= stored <= end:
                raise _SessionLost("the bucket has lost a part of the upload.")
            rest = part[stored - offset :] if stored > offset else part
            before, stored = stored, await self._put(rest, f"{stored}-{end - 1}/{total}" if rest else f"*/{total}")
            if not self._complete and stored <= before:
                raise TryAgain("the bucket stored nothing of a chunk.")


async def send(transfer: Transfer, name: str, source: Source) -> Parts:
    sessions = 1
    while True:
        parts, session = Parts(source), _Session(transfer, name)
        try:
            async for part in parts:
                await transfer.retry(partial(session.push, part, parts.size))
            return parts
        except _SessionLost:
            del transfer.grants[name]
            if (sessions := sessions + 1) > _SESSIONS:
                raise
