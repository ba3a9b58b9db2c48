"""What one stack shows of a rank's role. Only libraries are known by name, never the job's functions."""

import re
from functools import lru_cache
from typing import NamedTuple

from rankscope.records.frame import Frame
from rankscope.stacks import frames
from rankscope.stacks.phases import STACKS, shown_by

# Each pattern is for "file:function".
_GENERATES = re.compile(
    r"/transformers/generation/utils\.py:generate$|/vllm/entrypoints/llm\.py:(generate|chat)$"
    r"|/vllm/.*:execute_model$|/sglang/.*:(generate|run_batch)$"
)
_SYNCS = re.compile(
    r"/torch/nn/modules/module\.py:(load_)?state_dict$"
    r"|(site|dist)-packages/.*:_?((sync|update|load)_weights\w*|move_model_to_vllm|update_named_param)$"
)
_RECEIVES = re.compile(r"/distributed_c10d\.py:(i?recv|recv_object_list)$|/(multiprocessing/queues|queue)\.py:get$")
_REDUCES = re.compile(r"/distributed_c10d\.py:(all_)?reduce")
_TAKES_FROM_A_QUEUE = re.compile(r"/multiprocessing/(queues\.py:get|connection\.py:(recv|recv_bytes|wait))$")
_FILLS_A_QUEUE = re.compile(r"/multiprocessing/(queues\.py:put|connection\.py:(send|send_bytes))$")
_PATTERNS = _GENERATES, _SYNCS, _RECEIVES, _REDUCES, _TAKES_FROM_A_QUEUE, _FILLS_A_QUEUE
_HAS_NO_TASK = re.compile(r"/ray/_private/worker\.py:main_loop$")
_DISPATCHES = ("/torch/_ops.py", "/torch/_tensor.py")
_IN_A_COLLECTIVE = re.compile(
    r"/torch/distributed/(distributed_c10d|_functional_collectives|fsdp/.*(_fsdp_collectives|_runtime_utils))\.py$"
)


class Hints(NamedTuple):
    generates: bool
    syncs: bool
    receives: bool
    reduces: bool
    takes_from_a_queue: bool  # or from a pipe, of multiprocessing's
    fills_a_queue: bool
    has_no_task: bool = False


@lru_cache(maxsize=2048)
def _hints(file: str, function: str) -> tuple[bool, ...]:
    return tuple(bool(pattern.search(f"{file}:{function}")) for pattern in _PATTERNS)


@lru_cache(maxsize=STACKS)
def hints_of(stack: tuple[Frame, ...]) -> Hints:
    found = map(any, zip(_hints("", ""), *(_hints(frame.file, frame.function) for frame in stack), strict=True))
    is_free = bool(stack) and bool(_HAS_NO_TASK.search(f"{stack[-1].file}:{stack[-1].function}"))
    return Hints(*found)._replace(has_no_task=is_free)


@lru_cache(maxsize=STACKS)
def may_wait_for_peers(stack: tuple[Frame, ...]) -> bool:
    """Also inside a layer, where tensor parallelism and FSDP wait in an operator."""
    caller = next((frame for frame in reversed(stack) if not frame.file.endswith(_DISPATCHES)), None)
    return bool(caller and _IN_A_COLLECTIVE.search(caller.file)) or frames.waits_for_peers(stack)


def waits_for_a_process(stack: tuple[Frame, ...]) -> bool:
    """Outside its model and its loader."""
    shown, hints = shown_by(stack), hints_of(stack)
    is_in_its_work = shown.runs_a_model or shown.learns or shown.loads or shown.saves or shown.serialises
    return hints.has_no_task or ((shown.calls_peers or shown.asks_a_service or hints.receives) and not is_in_its_work)
