"""Protocol buffers, read in place. A library would unpack a whole profile into memory, and hand over one field a call.

A small message is read field by field. Many messages of one type are read side by side, a field of each at a time.
Damaged data raises ValueError or IndexError.
"""

from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Bytes = bytes | memoryview | mmap
Numbers = NDArray[np.int64]

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_MAX_FIELDS = 200  # of a message among many. Its further ones are not read.


class CutOff(ValueError):
    pass


def varint(data: Bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for shift in range(0, 70, 7):
        number |= ((byte := data[at]) & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return number, at
    raise ValueError("a number is too long")


def fields(data: Bytes, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each field's number, and then where its bytes start and end, or else its value and 0."""
    while at < end:
        key, at = varint(data, at)
        if key & 7 in (_FIXED64, _FIXED32):
            at += 8 if key & 7 == _FIXED64 else 4
            continue
        if key & 7 not in (_VARINT, _BYTES) or key < 8:
            raise ValueError("a field has an unknown type")
        value, at = varint(data, at)
        if key & 7 == _VARINT:
            yield key >> 3, value, 0
        elif (at := at + value) > end:
            raise CutOff("a field is cut off")
        else:
            yield key >> 3, at - value, at


def text(data: Bytes, start: int, end: int, most: int = 4000) -> str:
    return bytes(data[start : min(end, start + most)]).decode(errors="replace")


def run_of(data: Bytes, at: int, end: int, number: int, most: int) -> tuple[Numbers, Numbers]:
    """The starts and ends of a repeated field's messages, as far as they follow one another from `at` on."""
    key, starts, ends = number << 3 | _BYTES, [], []
    for _ in range(most):
        if at >= end or data[at] != key:
            break
        size, at = data[at + 1], at + 2
        if size > 0x7F:
            size, at = varint(data, at - 1)
        starts.append(at)
        ends.append(at := at + size)
    if at > end:
        raise CutOff("a field is cut off")
    return np.array(starts, np.int64), np.array(ends, np.int64)


class Fields(NamedTuple):
    """Those of many messages, by columns."""

    owners: Numbers  # the place of each field's message
    numbers: Numbers
    values: Numbers  # or the length of its bytes
    starts: Numbers  # of its bytes

    def column(self, number: int, messages: int, default: int = 0) -> Numbers:
        found, own = np.full(messages, default, np.int64), self.numbers == number
        found[self.owners[own]] = self.values[own]
        return found

    def parts(self, number: int) -> tuple[Numbers, Numbers, Numbers]:
        """The owners, starts and ends of the strings or messages in that field."""
        own = (self.numbers == number).nonzero()[0]
        return self.owners[own], self.starts[own], self.starts[own] + self.values[own]


def _varints(data: NDArray[np.uint8], at: Numbers) -> tuple[Numbers, Numbers]:
    byte, at = data[at], at + 1
    values, more = (byte & 0x7F).astype(np.int64), (byte > 0x7F).nonzero()[0]
    for shift in range(7, 70, 7):
        if not len(more):
            break
        byte = data[at[more]]
        values[more] |= (byte & 0x7F).astype(np.int64) << shift
        at[more] += 1
        more = more[byte > 0x7F]
    return values, at


def fields_of_all(data: Bytes, starts: Numbers, ends: Numbers, most: int = _MAX_FIELDS) -> Fields:
    """The first `most` fields of each message."""
    raw, found = np.frombuffer(data, np.uint8), [(np.empty(0, np.int64),) * 4]
    owners = (starts < ends).nonzero()[0]
    at, ends = starts[owners], ends[owners]
    while len(owners) and len(found) <= most:
        keys, after_key = _varints(raw, at)
        types = keys & 7
        is_fixed = (types == _FIXED64) | (types == _FIXED32)
        values, inside = _varints(raw, np.where(is_fixed, at, after_key))
        at = inside + values * (types == _BYTES)
        at[is_fixed] = after_key[is_fixed] + np.where(types[is_fixed] == _FIXED64, 8, 4)
        if (at > ends).any() or (at < after_key).any():
            raise ValueError("a field runs past the end of its message")
        found.append((owners, np.where(is_fixed, 0, keys >> 3), values, inside))
        goes_on = at < ends
        owners, at, ends = owners[goes_on], at[goes_on], ends[goes_on]
    return Fields(*map(np.concatenate, zip(*found, strict=True)))
