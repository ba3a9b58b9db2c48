"""Keep a large job's digests and stacks small. Decoded, a digest takes four times the size of its JSON."""

import hashlib
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Generic, TypeVar, overload

import msgspec
from msgspec.structs import asdict, replace

from rankscope.records.summary import (
    Annotation,
    Band,
    Bandwidth,
    Collective,
    Copies,
    Digest,
    Loss,
    OwnTime,
    Phases,
    Products,
    Tally,
)

_Row = TypeVar("_Row")
_Decoders = dict[str, Callable[[Any], list[Any]]]

_decode_digest = msgspec.json.Decoder(Digest).decode
_encode = msgspec.msgpack.Encoder().encode


def _decoders(**kinds: Any) -> _Decoders:
    return {name: msgspec.msgpack.Decoder(kind).decode for name, kind in kinds.items()}


_OF_A_DIGEST = _decoders(
    bands=list[Band],
    step_times=list[float],
    collectives=list[Collective],
    bandwidths=list[Bandwidth],
    annotations=list[Annotation],
    own_kernels=list[OwnTime],
    own_operators=list[OwnTime],
)
_OF_A_BREAKDOWN = _decoders(losses=list[Loss], copies=list[Copies], products=list[Products])


class _PackedRows(msgspec.Struct, Generic[_Row], gc=False, eq=False):
    """They are unpacked for each use."""

    _length: int
    _body: object
    _unpack: Callable[[Any], list[_Row]]

    def __iter__(self) -> Iterator[_Row]:
        return iter(self._unpack(self._body))

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, at: int) -> _Row: ...

    @overload
    def __getitem__(self, at: slice) -> list[_Row]: ...

    def __getitem__(self, at: int | slice) -> _Row | list[_Row]:
        return self._unpack(self._body)[at]


class _CompactDigest(Digest, frozen=True):
    """With the two figures that every pass over the ranks reads."""

    known_steps: int = 0
    known_mean: Phases = Phases()

    @property
    def steps(self) -> int:
        return self.known_steps

    @property
    def mean(self) -> Phases:
        return self.known_mean


def _exactly(encoded: bytes) -> bytes:
    """msgspec leaves up to half as much again unused at the end of what it encodes."""
    return memoryview(encoded).tobytes()


def _packed(record: object, decoders: _Decoders) -> dict[str, Any]:
    found = ((name, getattr(record, name), decode) for name, decode in decoders.items())
    return {name: _PackedRows(len(rows), _exactly(_encode(rows)), decode) for name, rows, decode in found if rows}


def _tallies(body: tuple[Any, ...]) -> list[Tally]:
    return list(map(Tally, body[1:], *msgspec.msgpack.decode(body[0])))


def _compact(digest: Digest) -> Digest:
    fields = _packed(digest, _OF_A_DIGEST)
    if kernels := digest.kernels:  # their names are most of them, and the same on all ranks
        figures = _exactly(_encode(([tally.count for tally in kernels], [tally.us for tally in kernels])))
        fields["kernels"] = _PackedRows(
            len(kernels), (figures, *(sys.intern(tally.name) for tally in kernels)), _tallies
        )
    fields["breakdown"] = digest.breakdown and replace(digest.breakdown, **_packed(digest.breakdown, _OF_A_BREAKDOWN))
    return _CompactDigest(**asdict(digest) | fields, known_steps=digest.steps, known_mean=digest.mean)


def compressed(texts: Mapping[str, str]) -> bytes:
    """A pod's digests, by the name of each one's trace. They are much alike, so they shrink to a sixth."""
    return zlib.compress(_encode(texts), 1)


def read_digests(body: bytes) -> dict[str, Digest]:
    """They can be read, but not encoded again. A bad one is left out, and the analysis says how many ranks it used."""
    found = {}
    for name, text in msgspec.msgpack.decode(zlib.decompress(body)).items():
        with suppress(msgspec.DecodeError, RecursionError):
            found[name] = _compact(_decode_digest(text))
    return found


def without_stacks(states: str) -> tuple[str, dict[str, str]]:
    """A pod's RankStates with a name for each stack, and the stacks by their names. Most ranks of a job share one."""
    try:
        ranks, stacks = msgspec.json.decode(states, type=list[dict[str, msgspec.Raw]]), {}
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return states, {}
    for rank in ranks:
        if stack := bytes(rank.pop("stack", b"")):
            stacks[name := hashlib.sha256(stack).hexdigest()[:16]] = sys.intern(stack.decode())
            rank["stackName"] = msgspec.Raw(f'"{name}"')
    return msgspec.json.encode(ranks).decode(), stacks
