"""Keep a large job's digests and stacks small. Decoded, a digest takes four times the size of its JSON."""

import hashlib
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, Generic, TypeVar, overload

import msgspec
from msgspec.structs import asdict, replace

from rankscope.records.summary import Band, Digest, Phases

_Row = TypeVar("_Row")
_Source = tuple[bytes, str]  # a pod's compressed digests, and the name of one

_decode_digest = msgspec.json.Decoder(Digest).decode
_encode = msgspec.msgpack.Encoder().encode


@lru_cache(maxsize=1)  # a pod's ranks are mostly read in a row
def _texts(body: bytes) -> dict[str, str]:
    return msgspec.msgpack.decode(zlib.decompress(body), type=dict[str, str])


@lru_cache(maxsize=1)
def _whole(source: _Source) -> Digest:
    return _decode_digest(_texts(source[0])[source[1]])


def _read_again(rows: Callable[[Digest], list[Any]], source: _Source) -> list[Any]:
    return rows(_whole(source))


def _readers(path: str, *names: str) -> dict[str, Callable[[_Source], list[Any]]]:
    return {name: partial(_read_again, attrgetter(path + name)) for name in names}


# The first are read of every rank, and the others only of some.
_PACKED: dict[str, Callable[[bytes], list[Any]]] = {
    "bands": msgspec.msgpack.Decoder(list[Band]).decode,
    "step_times": msgspec.msgpack.decode,
}
_DETAILS = _readers("", "kernels", "collectives", "bandwidths", "annotations", "own_kernels", "own_operators")
_OF_A_BREAKDOWN = _readers("breakdown.", "losses", "copies", "products")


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


def _left_in(source: _Source, record: object, readers: Mapping[str, Callable[[_Source], list[Any]]]) -> dict[str, Any]:
    return {
        name: _PackedRows(size, source, read) for name, read in readers.items() if (size := len(getattr(record, name)))
    }


def _compact(digest: Digest, source: _Source) -> Digest:
    fields = asdict(digest) | _left_in(source, digest, _DETAILS)
    for name, decode in _PACKED.items():
        if rows := fields[name]:
            fields[name] = _PackedRows(len(rows), _exactly(_encode(rows)), decode)
    if breakdown := digest.breakdown:
        fields["breakdown"] = replace(breakdown, **_left_in(source, breakdown, _OF_A_BREAKDOWN))
    return _CompactDigest(**fields, known_steps=digest.steps, known_mean=digest.mean)


def compressed(texts: Mapping[str, str]) -> bytes:
    """A pod's digests, by the name of each one's trace. They are much alike, so they shrink to a sixth."""
    return zlib.compress(_encode(texts), 1)


def read_digests(body: bytes) -> dict[str, Digest]:
    """They can be read, but not encoded again. A bad one is left out, and the analysis says how many ranks it used."""
    found = {}
    for name, text in _texts(body).items():
        with suppress(msgspec.DecodeError, RecursionError):
            found[name] = _compact(_decode_digest(text), (body, name))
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
