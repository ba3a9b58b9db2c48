"""Compress a stream and cut it into parts."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator

from isal import isal_zlib

from rankscope.records.protocol import PART_BYTES

Source = Callable[[], Iterable[bytes]]  # gives the same bytes each time it is called


def gzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = isal_zlib.compressobj(level=1, wbits=31)
    for chunk in chunks:
        yield compressor.compress(chunk)
    yield compressor.flush()


def is_last(part: bytearray) -> bool:
    return len(part) < PART_BYTES


class Parts:
    """Parts of PART_BYTES, and their sum. The last part is shorter, perhaps empty."""

    def __init__(self, source: Source) -> None:
        self.size = 0
        self.digest = hashlib.sha256()
        self._chunks = iter(source())
        self._rest = b""

    def _read(self) -> bytearray:
        part = bytearray(self._rest)
        while len(part) < PART_BYTES and (chunk := next(self._chunks, None)) is not None:
            part += chunk
        self._rest = bytes(part[PART_BYTES:])
        del part[PART_BYTES:]
        self.size += len(part)
        self.digest.update(part)
        return part

    async def __aiter__(self) -> AsyncIterator[bytearray]:
        while True:
            yield (part := await asyncio.to_thread(self._read))
            if is_last(part):
                return
