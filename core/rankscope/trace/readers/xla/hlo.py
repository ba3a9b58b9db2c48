"""What the compiled programs in a profile say of their instructions, as openxla/xla's hlo.proto has them."""

import re
from typing import NamedTuple

import numpy as np

from rankscope.trace.readers import protobuf
from rankscope.trace.readers.protobuf import Bytes, fields
from rankscope.trace.readers.xla.xspace import Plane

PROGRAM_ID = re.compile(r"\((-?\d{1,20})\)$")  # after its name

_MAX_INSTRUCTIONS = 200_000  # of one program
_UP_TO_ITS_METADATA = 5  # fields of an instruction


class Instruction(NamedTuple):
    opcode: str = ""
    scope: str = ""  # such as jit(update)/transpose(jvp(loss))/dot_general


class Programs:
    def __init__(self, metadata: Plane | None) -> None:
        found = ((PROGRAM_ID.search(name), place) for name, *place in (metadata.blobs() if metadata else ()))
        self._places = {int(id[1]) % 2**64: place for id, place in found if id}
        self._data = metadata.data if metadata else b""
        self._read: dict[int, dict[str, Instruction]] = {}

    def instruction(self, program: int, name: str) -> Instruction:
        program %= 2**64
        if program not in self._read:
            self._read[program] = _instructions(self._data, *self._places.get(program, (0, 0)))
        return self._read[program].get(name, Instruction())


def _instructions(data: Bytes, start: int, end: int) -> dict[str, Instruction]:
    def inside(places: list[tuple[int, int]], wanted: int) -> list[tuple[int, int]]:
        return [(first, last) for place in places for number, first, last in fields(data, *place) if number == wanted]

    places = inside(inside(inside([(start, end)], 1), 3), 2)[-_MAX_INSTRUCTIONS:]  # module, computations, instructions
    if not places:
        return {}
    starts, ends = np.array(places).T
    heads = protobuf.fields_of_all(data, starts, ends, _UP_TO_ITS_METADATA)

    def texts(owners: protobuf.Numbers, starts: protobuf.Numbers, ends: protobuf.Numbers) -> dict[int, str]:
        rows = zip(owners.tolist(), starts.tolist(), ends.tolist(), strict=True)
        return {owner: protobuf.text(data, first, last, 300) for owner, first, last in rows}

    owners, *metadata = heads.parts(7)
    described, *scopes = protobuf.fields_of_all(data, metadata[0], metadata[1], 2).parts(2)
    opcodes, scope_of = texts(*heads.parts(2)), texts(owners[described], *scopes)
    return {name: Instruction(opcodes.get(at, ""), scope_of.get(at, "")) for at, name in texts(*heads.parts(1)).items()}
