"""What a line of the job's code does, by its instructions."""

from __future__ import annotations

import dis
import re
import sys
from functools import lru_cache
from itertools import groupby
from types import CodeType
from typing import Iterator

_REMEMBERED_LINES = 128  # the same stack is looked at each second
_NO_AUTOGRAD = frozenset({"no_grad", "inference_mode"})
_ONLY_READS = re.compile(r"LOAD_|JUMP|COMPARE_OP|IS_OP|UNARY_NOT|TO_BOOL|NOP|NOT_TAKEN|EXTENDED_ARG|CACHE")


def _instructions(code: CodeType) -> list[tuple[int | None, dis.Instruction]]:
    """Each with its line."""
    starts, line, found = dict(dis.findlinestarts(code)), None, []
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset, line)
        found.append((line, instruction))
    return found


@lru_cache(maxsize=_REMEMBERED_LINES)
def calls_input(code: CodeType, line: int) -> bool:
    """A built-in function has no frame. Many scripts also name a batch `input`."""
    if "input" not in code.co_names:
        return False
    uses = [(at, op.opname) for at, op in _instructions(code) if op.argval == "input"]
    is_assigned = any(operation in ("STORE_NAME", "STORE_GLOBAL") for _, operation in uses)
    return not is_assigned and ((line, "LOAD_NAME") in uses or (line, "LOAD_GLOBAL") in uses)


def _jumps_back(before: dis.Instruction, jump: dis.Instruction) -> bool:
    is_back = "JUMP" in jump.opname and "NO_INTERRUPT" not in jump.opname and jump.argval <= jump.offset
    return is_back and before.opname != "POP_EXCEPT"


def _loops_around(code: CodeType, line: int) -> Iterator[list[dis.Instruction]]:
    """A loop ends with a jump back to its first line. From Python 3.12, an `except` jumps back to the code after it."""
    instructions = _instructions(code)
    lines = {op.offset: at for at, op in instructions}
    for (_, before), (_, jump) in zip(instructions, instructions[1:]):
        if _jumps_back(before, jump):
            body = [(at or 0, op) for at, op in instructions if jump.argval <= op.offset <= jump.offset]
            first = min(lines.get(jump.argval) or sys.maxsize, lines[jump.offset] or sys.maxsize)
            if first <= line <= max(at for at, _ in body):
                yield [op for _, op in body]


@lru_cache(maxsize=_REMEMBERED_LINES)
def is_in_a_loop(code: CodeType, line: int) -> bool:
    return any(_loops_around(code, line))


@lru_cache(maxsize=_REMEMBERED_LINES)
def _lines_of_loops(code: CodeType) -> list[tuple[int, int]]:
    """The first and the last line of each. A `continue` jumps back too, so loops are told apart by their start."""
    instructions = _instructions(code)
    places = {op.offset: place for place, (_, op) in enumerate(instructions)}
    ends: dict[int, int] = {}
    for place, ((_, before), (_, jump)) in enumerate(zip(instructions, instructions[1:]), 1):
        if _jumps_back(before, jump) and jump.argval in places:
            ends[places[jump.argval]] = place
    bodies = ([at for at, _ in instructions[start : end + 1] if at] for start, end in ends.items())
    return [(min(lines[0], lines[-1]), max(lines)) for lines in bodies if lines]


def loops_around(code: CodeType, *lines: int) -> int:
    """How many hold all of these lines."""
    return sum(first <= min(lines) and max(lines) <= last for first, last in _lines_of_loops(code))


@lru_cache(maxsize=_REMEMBERED_LINES)
def spins(code: CodeType, line: int) -> bool:
    """Whether the line is in a loop that calls nothing and changes nothing, so that only another thread can end it."""
    return any(all(_ONLY_READS.search(op.opname) for op in body) for body in _loops_around(code, line))


@lru_cache(maxsize=_REMEMBERED_LINES)
def _lines_without_autograd(code: CodeType) -> frozenset[int | None]:
    """Up to Python 3.10 a `with` says where it ends. Later, the instructions that leave it have its first line."""
    instructions = _instructions(code)
    withs = {at for at, op in instructions if op.opcode in dis.hasname and op.argval in _NO_AUTOGRAD}
    if "SETUP_WITH" in dis.opmap:
        spans = [(op.offset, op.argval) for at, op in instructions if op.opname == "SETUP_WITH" and at in withs]
        return frozenset(at for at, op in instructions if any(start < op.offset < end for start, end in spans))
    lines = [at for at, _ in groupby(at for at, _ in instructions)]
    blocks = ((at, lines[lines.index(at) + 1 :]) for at in withs)
    return frozenset(line for at, later in blocks if at in later for line in later[: later.index(at)])


def is_without_autograd(code: CodeType, line: int) -> bool:
    """For a thread that cannot be asked. It misses a mode that is chosen as the job runs."""
    if code.co_filename.endswith(("/torch/utils/_contextlib.py", "/loops/utilities.py")):
        return code.co_name in ("decorate_context", "_decorator")  # torch's decorators, and Lightning's
    return not _NO_AUTOGRAD.isdisjoint(code.co_names) and line in _lines_without_autograd(code)
