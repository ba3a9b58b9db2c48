"""Whether a thread that makes no progress only waits for somebody to give it work, which is no hang."""

from __future__ import annotations

import dis
import re
import sys
from functools import lru_cache
from itertools import dropwhile
from types import CodeType

from .stacks import Stack

DEBUGGER, USER, REQUESTS = "debugger", "user", "requests"

_REMEMBERED_LINES = 128  # the same stack is looked at each second

# Each pattern is for "file:function". A debugger's or a prompt's frame may be anywhere in the stack.
_DEBUGS = re.compile(r"/bdb\.py:dispatch_|/pdb\.py:_?(interaction|cmdloop)$|pydevd[^:]*:_?do_wait_suspend$")
_PROMPTS = re.compile(
    r"/prompt_toolkit/application/application\.py:run$|/_pyrepl/reader\.py:readline$|/getpass\.py:"
    r"|/ipykernel/kernelbase\.py:_input_request$"
)
# These only block. Their caller tells what for.
_BLOCKS = re.compile(r"/(selectors|queue)\.py:|/threading\.py:(wait|join|_wait_for_tstate_lock)$|/grpc/_common\.py:")
_SERVES = re.compile(
    r":(serve_forever|wait_for_termination|block_thread)$|/socket\.py:accept$|/ray/_private/worker\.py:main_loop$"
    r"|/waitress/wasyncore\.py:poll2?$|/gunicorn/workers/\w+\.py:(wait|run)$|/twisted/internet/\w+\.py:do(Poll|Select)$"
)
_EVENT_LOOP = re.compile(r"/(asyncio/(base_events|runners)|uvloop/__init__|nest_asyncio|tornado/platform/asyncio)\.py:")
# A pool's worker, or a thread whose target is native, as uvloop is in a Ray actor.
_HAS_NO_WORK = re.compile(r"/concurrent/futures/thread\.py:_worker$|/(anyio/_backends/_asyncio|threading)\.py:run$")


def waits_for(training: Stack, main: Stack) -> str | None:
    """Once the training thread has ended, or is back in its pool, the main thread speaks for the process."""
    stack = _without_blocking(training)
    if not training or (stack and _HAS_NO_WORK.search(_name(stack[0][0]))):
        stack = _without_blocking(main)
    is_interactive = hasattr(sys, "ps1")  # IPython and its kernel set it too
    if not stack:
        return USER if is_interactive else None  # Python's own prompt has no frame
    names = [_name(code) for code, _ in stack]
    if any(map(_DEBUGS.search, names)):
        return DEBUGGER
    if any(map(_PROMPTS.search, names)) or _calls_input(*stack[0]):
        return USER
    # A training loop may run an event loop too, to fetch something that never comes.
    if _SERVES.search(names[0]) or (_EVENT_LOOP.search(names[0]) and not _is_called_in_a_loop(stack)):
        return USER if is_interactive else REQUESTS
    return None


def _name(code: CodeType) -> str:
    return f"{code.co_filename}:{code.co_name}"


def _without_blocking(stack: Stack) -> Stack:
    return list(dropwhile(lambda frame: _BLOCKS.search(_name(frame[0])), stack))


def _instructions(code: CodeType) -> list[tuple[int | None, dis.Instruction]]:
    """Each with its line."""
    starts, line, found = dict(dis.findlinestarts(code)), None, []
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset, line)
        found.append((line, instruction))
    return found


@lru_cache(maxsize=_REMEMBERED_LINES)
def _calls_input(code: CodeType, line: int) -> bool:
    """A built-in function has no frame. Many scripts also name a batch `input`."""
    if "input" not in code.co_names:
        return False
    uses = [(at, op.opname) for at, op in _instructions(code) if op.argval == "input"]
    is_assigned = any(operation in ("STORE_NAME", "STORE_GLOBAL") for _, operation in uses)
    return not is_assigned and ((line, "LOAD_NAME") in uses or (line, "LOAD_GLOBAL") in uses)


def _is_called_in_a_loop(stack: Stack) -> bool:
    return any(_is_in_a_loop(code, line) for code, line in stack if not _EVENT_LOOP.search(_name(code)))


@lru_cache(maxsize=_REMEMBERED_LINES)
def _is_in_a_loop(code: CodeType, line: int) -> bool:
    """A loop ends with a jump back to its first line. From Python 3.12, an `except` jumps back to the code after it."""
    instructions = _instructions(code)
    lines = {op.offset: at for at, op in instructions}
    return any(
        (lines.get(op.argval) or sys.maxsize) <= line <= _last_line(instructions, op.argval, op.offset)
        for (_, before), (_, op) in zip(instructions, instructions[1:])
        if "JUMP" in op.opname and "NO_INTERRUPT" not in op.opname and op.argval <= op.offset
        if before.opname != "POP_EXCEPT"
    )


def _last_line(instructions: list[tuple[int | None, dis.Instruction]], start: int, end: int) -> int:
    return max(at or 0 for at, op in instructions if start <= op.offset <= end)
