"""The files beside a rank's richest one. One that cannot be read costs only what it would have added."""

import json
from collections.abc import Callable
from typing import BinaryIO, TypeVar

import msgspec

from rankscope.trace.readers import compression
from rankscope.trace.readers.ascend.layout import Part, part_of
from rankscope.trace.readers.format import Beside, TraceError

T = TypeVar("T")

MAX_BYTES = 64 << 20  # of one, which is held in memory


def as_text(body: bytes) -> str:
    return body.decode(json.detect_encoding(body), "replace")


def text_of(file: BinaryIO) -> str:
    if len(body := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise TraceError(f"is larger than the limit of {MAX_BYTES >> 20} MiB.")
    return as_text(body)


def decoded(file: BinaryIO, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text_of(file), type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise TraceError(f"is not as torch_npu writes it: {error}.") from None


def read_part(beside: Beside, part: Part, read: Callable[[BinaryIO], T], damage: list[str]) -> T | None:
    """None if there is no such file, or several, as when the files of all ranks lie in one folder."""
    if len(names := [name for name in beside.files if part_of(name) is part]) != 1:
        return None
    try:
        return read(compression.unpacked(beside.files[names[0]], []))
    except TraceError as error:
        damage.append(f"{names[0]} is left out, as it {str(error).removesuffix('.')}")
        return None
