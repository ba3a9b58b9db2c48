"""The NVTX ranges of an export: the job's own, torch's under `emit_nvtx`, and NCCL's with what they say of a call."""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from rankscope.trace.events import Call, whole
from rankscope.trace.intervals import Floats
from rankscope.trace.kinds import Kind, kind_of
from rankscope.trace.ranges import kind_of_range, without_numbers
from rankscope.trace.readers.nsys import tables
from rankscope.trace.readers.nsys.cuda import Rows
from rankscope.trace.readers.nsys.tables import SEPARATOR, Numbers, Tables, taken_apart

_OF_NCCL = re.compile(r"nccl[A-Z]")
# What torch adds to a range's name. Only an operator has a sequence number.
_OF_AN_OPERATOR = re.compile(f", seq = [^{SEPARATOR}]*")
_OF_A_CALL = re.compile(f", (?:op_id|sizes|input_op_ids) = [^{SEPARATOR}]*")
_IS_AN_OPERATOR = "\x1e"
_PAYLOADS_AT_ONCE = 10_000
_MAX_NAMES = 100_000
_PAYLOAD = struct.Struct("<4Q")  # its domain, schema, size and offset
_GROUP, _BYTES, _RANKS = "NCCL communicator ID", "Message size [bytes]", "No. of ranks"
_ALL_TO_ALL_SENDS = 3  # a pipeline's stage sends to two others at most


class Ranges:
    def __init__(self, export: Tables) -> None:
        self.calls = [Call("")]  # a range's amount is a place in this
        self._places: dict[Call, int] = {}
        self._sizes: dict[str, int] = {}  # of the communicators that were made in the window
        self._offsets = {
            (domain, schema, name): offset or 0
            for domain, schema, name, offset in export.rows(
                "NVTX_PAYLOAD_SCHEMA_ENTRIES", "domainId, schemaId, name, offset"
            )
        }
        self.rows = self._read(export)

    def _read(self, export: Tables) -> Rows:
        text, text_id = (export.first_of(tables.RANGES, name) for name in ("text", "textId"))
        registered = f"(SELECT value FROM StringIds WHERE id = {text_id})" if "StringIds" in export else "NULL"
        name, places = f"substr(CAST(ifnull({text}, {registered}) AS TEXT), 1, 300)", dict[str, int]()

        def numbered(joined: str) -> Numbers:
            names = _OF_A_CALL.sub("", _OF_AN_OPERATOR.sub(_IS_AN_OPERATOR, joined)).split(SEPARATOR)
            known = {
                name: places.setdefault(name if len(places) < _MAX_NAMES else without_numbers(name), len(places))
                for name in dict.fromkeys(names)
            }
            return np.array(list(map(known.__getitem__, names)))

        payload = export.first_of(tables.RANGES, "binaryData")
        what = ["globalTid", f"CASE WHEN {payload} IS NOT NULL THEN rowid END"]
        starts, ends, threads, rows, which = export.numbers(tables.RANGES, what, (name, numbered))
        amounts, told = np.zeros(len(rows), np.int64), (rows >= 0).nonzero()[0]
        for at in range(0, len(told), _PAYLOADS_AT_ONCE):
            own = told[at : at + _PAYLOADS_AT_ONCE]
            found = export.rows(
                tables.RANGES, f"rowid, {name}, {payload}", f"rowid IN ({','.join(map(str, rows[own]))})"
            )
            calls = {row: self._call(text or "", blob) for row, text, blob in found}
            amounts[own] = [calls.get(row, 0) for row in rows[own].tolist()]
        known = [(_kind(name), name.removesuffix(_IS_AN_OPERATOR)) for name in places]
        return Rows(
            known, which, starts / 1e3, ends / 1e3, *taken_apart(threads), np.broadcast_to(-1, len(which)), amounts
        )

    def _call(self, name: str, payload: bytes | str) -> int:
        """`nsys export --include-blobs=true` keeps these."""
        with suppress(ValueError, TypeError, struct.error):
            blob = bytes.fromhex(payload) if isinstance(payload, str) else payload
            domain, schema, _, start = _PAYLOAD.unpack_from(blob)

            def field(name: str, code: str) -> int:
                offset = self._offsets.get((domain, schema, name))
                return 0 if offset is None else int(struct.unpack_from(code, blob, start + offset)[0])

            if _OF_NCCL.match(name) and (group := field(_GROUP, "<Q")) and len(self.calls) < _MAX_NAMES:
                key = f"{group:016x}"
                if size := whole(field(_RANKS, "<i")):
                    self._sizes[key] = size
                call = Call(
                    name, key, f"communicator {key[:6]}", "", self._sizes.get(key, 0), whole(field(_BYTES, "<Q"))
                )
                if call not in self._places:
                    self._places[call] = len(self.calls)
                    self.calls.append(call)
                return self._places[call]
        return 0

    def calls_of(self, own: Rows, kernels: list[str], launched: Floats, number_of: Callable[[Call], int]) -> list[int]:
        """For each of a process's collective kernels, the calls of NCCL since the one before say what it is for."""
        of_nccl = np.array([bool(_OF_NCCL.match(name)) and "Group" not in name for _, name in own.known], bool)
        made = own.at(of_nccl[own.which])
        made = made.at(made.starts.argsort(kind="stable"))
        order = launched.argsort(kind="stable")
        lasts = made.starts.searchsorted(launched[order], side="right").tolist()
        numbers, names, amounts = [0] * len(kernels), made.which.tolist(), made.amounts.tolist()
        for at, first, last in zip(order.tolist(), [0, *lasts], lasts, strict=False):
            call = Call(kernels[at])
            if first < last and not np.isnan(launched[at]):
                told = [self.calls[amount] for amount in amounts[first:last]]
                sends = sum(own.known[name][1] == "ncclSend" for name in names[first:last])
                is_all_to_all = sends >= _ALL_TO_ALL_SENDS and 2 * sends == last - first
                size = sum(one.elements for one in told if one.name != "ncclRecv" or not sends)
                name = "all_to_all" if is_all_to_all else kernels[at]
                call = replace(told[-1], name=name, elements=size)
            numbers[at] = number_of(call)
        return numbers


def _kind(name: str) -> Kind:
    if name.endswith(_IS_AN_OPERATOR):
        return kind_of("cpu_op", name)
    return Kind.COLLECTIVE_CALL if _OF_NCCL.match(name) else kind_of_range(name)
