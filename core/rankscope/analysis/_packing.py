"""Keep a large job's digests small. Decoded, one is four times its JSON, and half is rows that few rules read."""

from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar, overload

import msgspec
from msgspec.structs import replace

from rankscope.summary import Annotation, Bandwidth, Collective, Copies, Digest, Products, Tally

_Row = TypeVar("_Row")

_encode = msgspec.msgpack.Encoder().encode
_OF_A_DIGEST = {"kernels": Tally, "collectives": Collective, "bandwidths": Bandwidth, "annotations": Annotation}
_OF_A_BUDGET = {"copies": Copies, "products": Products}
_DECODERS = {name: msgspec.msgpack.Decoder(list[row]) for name, row in (_OF_A_DIGEST | _OF_A_BUDGET).items()}  # type: ignore[valid-type]


class _PackedRows(Sequence[_Row], Generic[_Row]):
    """They are decoded for each use. There is at least one."""

    __slots__ = ("_body", "_decoder")

    def __init__(self, rows: list[_Row], decoder: "msgspec.msgpack.Decoder[list[_Row]]") -> None:
        self._body = _encode(rows)
        self._decoder = decoder

    def __iter__(self) -> Iterator[_Row]:
        return iter(self._decoder.decode(self._body))

    def __len__(self) -> int:
        return len(self._decoder.decode(self._body))

    @overload
    def __getitem__(self, at: int) -> _Row: ...

    @overload
    def __getitem__(self, at: slice) -> list[_Row]: ...

    def __getitem__(self, at: int | slice) -> _Row | list[_Row]:
        return self._decoder.decode(self._body)[at]


def _packed(record: object, names: dict[str, Any]) -> dict[str, Any]:
    return {name: _PackedRows(rows, _DECODERS[name]) for name in names if (rows := getattr(record, name))}


def compact(digest: Digest) -> Digest:
    """The same to read, but it cannot be encoded."""
    budget = digest.budget and replace(digest.budget, **_packed(digest.budget, _OF_A_BUDGET))
    return replace(digest, budget=budget, **_packed(digest, _OF_A_DIGEST))
