"""Compressed files, told by their first bytes and read as a stream."""

import bz2
import io
import lzma
import sys
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

from isal import igzip, isal_zlib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BYTES = 64 << 30  # after decompression
GZIP = b"\x1f\x8b"
SUFFIXES = (".gz", ".zst", ".zstd", ".xz", ".bz2")
ERRORS: tuple[type[Exception], ...] = (EOFError, OSError, zlib.error, isal_zlib.error, lzma.LZMAError, zstd.ZstdError)  # type: ignore[assignment]
CUT_OFF = "it is cut off"

_HEAD_BYTES = 4096
_OPENERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    GZIP: igzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # as pzstd begins
    b"\xfd7zXZ": lzma.open,
    b"BZh": bz2.open,
}


class _UpToTheDamage(io.RawIOBase):
    """Ends where the stream cannot be read any further, and says why."""

    def __init__(self, stream: io.BufferedIOBase, damage: list[str]) -> None:
        self._stream, self._damage, self._left = stream, damage, MAX_BYTES

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._damage:
            return 0
        try:
            size = self._stream.readinto1(buffer)
        except ERRORS as error:
            self._damage.append(CUT_OFF if isinstance(error, EOFError) else f"it cannot be decompressed ({error})")
            return 0
        self._left -= size
        if self._left < 0:
            self._damage.append(f"it unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
        return size


def head_of(file: BinaryIO) -> bytes:
    """Its first bytes, which are still there to be read. The file may be a pipe."""
    if isinstance(file, io.BufferedReader):
        return file.peek(_HEAD_BYTES)
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head


def unpacked(file: BinaryIO, damage: list[str]) -> BinaryIO:
    """The file itself if it is not compressed. A clause is added to the empty `damage` if the stream ends early."""
    head = head_of(file)
    opener = next((opener for magic, opener in _OPENERS.items() if head.startswith(magic)), None)
    return io.BufferedReader(_UpToTheDamage(opener(file), damage)) if opener else file


def plain_name(name: str) -> str:
    """Without the suffix of its compression."""
    stem, dot, suffix = name.rpartition(".")
    return stem if f"{dot}{suffix.lower()}" in SUFFIXES else name
