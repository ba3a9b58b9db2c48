"""The fields that are read of an event, and what they say about a collective."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")

_NO_ARGS, _EMPTY = msgspec.Raw(b"null"), msgspec.Raw(b"{}")


class Args(msgspec.Struct, gc=False):
    correlation: int | None = None
    collective: Any = msgspec.field(default=None, name="Collective name")
    elements: Any = msgspec.field(default=None, name="In msg nelems")
    dtype: Any = None
    group_size: Any = msgspec.field(default=None, name="Group size")
    group: Any = msgspec.field(default=None, name="Process Group Name")
    group_name: Any = msgspec.field(default=None, name="Process Group Description")
    group_ranks: Any = msgspec.field(default=None, name="Process Group Ranks")
    dims: msgspec.Raw = msgspec.field(default=_NO_ARGS, name="Input Dims")
    types: msgspec.Raw = msgspec.field(default=_NO_ARGS, name="Input type")
    allocated: Any = msgspec.field(default=None, name="Total Allocated")
    reserved: Any = msgspec.field(default=None, name="Total Reserved")
    device_type: Any = msgspec.field(default=None, name="Device Type")
    device_id: Any = msgspec.field(default=None, name="Device Id")


class Span(msgspec.Struct, gc=False, tag_field="ph", tag="X"):
    """An event with a length. The fields are in the order in which Kineto writes them, which is quickest to read."""

    cat: str = ""
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float = 0.0
    dur: float = 0.0
    args: msgspec.Raw = _EMPTY  # those of most events are never read


class Instant(msgspec.Struct, gc=False, tag_field="ph", tag="i"):
    name: str = ""
    args: Args | None = None


class Begin(msgspec.Struct, gc=False, tag_field="ph", tag="B"):
    """Other profilers write a span as two events."""


# Up to half of a trace's events are arrows. Nothing is read of those, or of any other type.
_OTHERS = [
    msgspec.defstruct("Other", [], bases=(Instant,) if tag == "I" else (), tag_field="ph", tag=tag, gc=False)
    for tag in "EICbenstfPNODMVvRcSTpF()="
]
ANY_EVENT: Any = reduce(or_, [Span, Instant, Begin, *_OTHERS])


class Reading(Generic[T]):
    """Reads some fields of the arguments of many spans at once."""

    def __init__(self, fields: type[T]) -> None:
        self._decoder = msgspec.json.Decoder(list[fields], strict=False)  # type: ignore[valid-type]
        self._defaults = fields()

    def of(self, spans: list[Span]) -> list[T]:
        """Arguments that are missing, or of another type, give the defaults."""
        try:
            return self._decoder.decode(msgspec.json.encode([span.args for span in spans]))
        except (msgspec.DecodeError, RecursionError):
            return [self._defaults] if len(spans) == 1 else [self.of([span])[0] for span in spans]


@dataclass(frozen=True)
class Call:
    """What the arguments say about a collective."""

    name: str
    group: str = ""
    group_name: str = ""
    group_ranks: str = ""
    group_size: int = 0
    elements: int = 0
    dtype: str = ""


def whole(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**48 else 0


def call_named(name: str, args: Args) -> Call:
    elements, dtype = whole(args.elements), str(args.dtype or "")
    if not elements and args.dims is not _NO_ARGS:
        try:
            elements = whole(math.prod(map(float, msgspec.json.decode(args.dims)[0])))
            dtype = str(msgspec.json.decode(args.types)[0])
        except (ValueError, TypeError, LookupError, OverflowError, msgspec.DecodeError):
            elements = 0
    texts = (str(text)[:200] if text is not None else "" for text in (args.group, args.group_name, args.group_ranks))
    group, group_name, ranks = texts
    return Call(
        str(args.collective or name)[:200],
        group,
        group_name,
        ranks,
        whole(args.group_size),
        elements,
        dtype[:40],
    )
