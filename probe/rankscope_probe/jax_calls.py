"""What the hooks have seen of the job's calls to JAX, and questions to its JAX. None of them starts a backend."""

from __future__ import annotations

import dis
import sys
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

_MAX_SITES = 4096
_MAX_CODE_BYTES = 20_000  # to read a longer function would hold the GIL
_IN_JAXLIB = compile("", "<jaxlib>", "exec").replace(co_name="execute"), 1

is_followed = False
called_at = 0.0  # when one of the job's own jitted functions last returned
is_evaluating = False  # since the last step, it has called one that its steps do not call
sites: dict[tuple[int, int], CodeType] = {}  # by the code's id and the instruction. The value keeps the id in use.
_lines: set[tuple[int, int]] = set()


def note_the_site(call: FrameType) -> None:
    if len(sites) < _MAX_SITES:
        sites[id(call.f_code), call.f_lasti] = call.f_code
        _lines.add((id(call.f_code), call.f_lineno))


def native_frames(code: CodeType, line: int) -> list[tuple[CodeType, int]]:
    """A jitted call and `block_until_ready` have no Python frame, so they would look like the job's own work."""
    return [_IN_JAXLIB] if (id(code), line) in _lines or _blocks(code, line) else []


def _blocks(code: CodeType, line: int) -> bool:
    return "block_until_ready" in code.co_names and len(code.co_code) < _MAX_CODE_BYTES and line in _waits(code)


@lru_cache(maxsize=256)
def _waits(code: CodeType) -> set[int | None]:
    starts, line, found = dict(dis.findlinestarts(code)), None, set()
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset, line)
        if instruction.opname in ("LOAD_METHOD", "LOAD_ATTR") and instruction.argval == "block_until_ready":
            found.add(line)
    return found


def is_of_jax(code: CodeType) -> bool:
    return code is _IN_JAXLIB[0] or "/jax/_src/" in code.co_filename


def process_and_count() -> tuple[int, int] | None:
    """`jax.process_index()` would start the backend."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if not is_followed or state is None or state.client is None:
        return None
    return int(state.process_id), int(state.num_processes)


def has_a_backward_pass(jaxpr: Any) -> bool:
    """JAX puts `transpose` among the names of each equation that comes from one."""
    transform = sys.modules["jax._src.source_info_util"].Transform
    core = sys.modules["jax._src.core"]
    waiting, seen = [jaxpr], set()
    while waiting:
        for equation in reversed(waiting.pop().eqns):
            if any(
                type(name) is transform and name.name == "transpose" for name in equation.source_info.name_stack.stack
            ):
                return True
            for inner in core.jaxprs_in_params(equation.params):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    waiting.append(inner)
    return False
