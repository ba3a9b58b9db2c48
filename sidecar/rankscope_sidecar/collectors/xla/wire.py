"""The few messages of tensorflow.ProfilerService (openxla/xla, profiler_service.proto and xplane.proto). No I/O.

They are coded by hand, because a protobuf library would copy the profile once more, and unpack every event in it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

PROFILE = "/tensorflow.ProfilerService/Profile"
TERMINATE = "/tensorflow.ProfilerService/Terminate"


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def encode(values: dict[int, int | str | bytes]) -> bytes:
    message = b""
    for number, value in values.items():
        if isinstance(value, int):
            message += _varint(number << 3) + _varint(value)
        else:
            body = value.encode() if isinstance(value, str) else value
            message += _varint(number << 3 | 2) + _varint(len(body)) + body
    return message


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(data[at : at + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, at + index + 1
    raise ValueError("a number is cut off")


def parts(data: memoryview, wanted: int) -> Iterator[memoryview]:
    """Each string or message in the field `wanted`. Raises ValueError if the data is no message."""
    at = 0
    while at < len(data):
        key, at = _read_varint(data, at)
        if key & 7 == 0:
            at = _read_varint(data, at)[1]
        elif key & 7 in (1, 5):
            at += 8 if key & 7 == 1 else 4
        elif key & 7 == 2:
            length, at = _read_varint(data, at)
            at += length
            if key >> 3 == wanted and at <= len(data):
                yield data[at - length : at]
        else:
            raise ValueError("a field has an unknown type")
        if at > len(data):
            raise ValueError("a field is cut off")


@dataclass(frozen=True)
class Request:
    port: int
    start: float
    end: float
    options: dict[str, Any]
    # A server that predates emit_xspace ignores it, and writes <root>/<session>/<host>.xplane.pb.
    root: str
    session: str
    host: str

    def profile(self, now: float) -> bytes:
        """A call that is late still ends with the other hosts'."""
        milliseconds = max(1, round(1000 * (self.end - max(now, self.start))))
        options = {
            2: self.options.get("hostTracerLevel", 2),
            3: self.options.get("deviceTracerLevel", 1),
            4: self.options.get("pythonTracerLevel", 0),
            5: 1,  # the version: with 0, the levels are ignored
            7: self.options.get("hlo", True),
            8: int(self.start * 1e9),
            9: milliseconds,
        }
        return encode({1: milliseconds, 4: encode(options), 5: self.root, 6: self.session, 7: self.host, 9: True})

    def terminate(self) -> bytes:
        return encode({1: self.session})


def xspace_of(response: bytes) -> memoryview:
    return next(parts(memoryview(response), 8), memoryview(b""))


def has_events(xspace: memoryview) -> bool:
    return any(True for plane in parts(xspace, 1) for line in parts(plane, 3) for _ in parts(line, 4))


def complaints(xspace: memoryview) -> list[str]:
    """The profiler's own errors and warnings."""
    return [bytes(text[:300]).decode(errors="replace") for field in (2, 3) for text in parts(xspace, field)][:4]
