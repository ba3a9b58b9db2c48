"""What one stack shows of the phase that a job is in. Only libraries are known by name, never the job's functions."""

import re
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from rankscope.records.frame import Frame
from rankscope.stacks.frames import Owner, owner_of

STACKS = 64  # that are remembered: a job is sampled at the same few, and each is asked about several times

# Each pattern is for "file:function".
_COMPILES = re.compile(
    r"/torch/(_dynamo/(convert_frame|symbolic_convert|output_graph)|_inductor/(graph|scheduler|async_compile)"
    r"|utils/cpp_extension)\.py:|/torch/_inductor/compile_fx\.py:(?!run$)|/triton/compiler/compiler\.py:compile$"
    r"|/triton/runtime/autotuner\.py:_bench$|/triton_heuristics\.py:(precompile|autotune_to_one_config)$"
    r"|/jax/_src/(compiler|interpreters/mlir)\.py:|/jax/_src/interpreters/partial_eval\.py:trace_to_jaxpr(_dynamic)?$"
    r"|/jax/_src/interpreters/pxla\.py:(lower_sharding_computation|compile)$"
)
_SERIALISES = re.compile(r"/torch/serialization\.py:save$|/safetensors/\w+\.py:save")
_SAVES = re.compile(
    r"/torch/distributed/checkpoint/state_dict_saver\.py:"
    r"|/torch/(nn/modules/module|optim/optimizer)\.py:state_dict$|/torch/distributed/checkpoint/state_dict\.py:get_"
    r"|(site|dist)-packages/.*:_?save_(checkpoint|pretrained|state)$|/orbax/checkpoint/.*:save$"
)
_LEARNS = re.compile(r"/torch/autograd/__init__\.py:(backward|grad)$")
_OPTIMIZES = re.compile(r"/torch/optim/|/torch/nn/utils/clip_grad\.py:|/torch/amp/grad_scaler\.py:")
_A_PART = re.compile(r"/(torch/(?!distributed/(run|launch)\.py)|triton/|safetensors/|jax/)")
_RUNS_A_MODEL = re.compile(r"/torch/(nn/modules/module|_ops)\.py:|/jax/_src/|^<jaxlib>:")
_LOADS = re.compile(r"/torch/utils/data/")
_CALLS_PEERS = re.compile(r"/torch/distributed/distributed_c10d\.py:")
_ASKS_A_SERVICE = re.compile(
    r"/ray/_private/worker\.py:(get|wait)$|/(http/client|xmlrpc/client|multiprocessing/connection)\.py:"
    r"|/(urllib3|httpcore|grpc|zmq)/|/torch/distributed/rpc/"
)


class Shown(NamedTuple):
    compiles: bool
    saves: bool  # a model
    serialises: bool  # any tensors, which may be predictions or a cache
    learns: bool  # in a backward pass
    optimizes: bool
    runs_a_model: bool
    loads: bool
    calls_peers: bool
    asks_a_service: bool


_PATTERNS = _COMPILES, _SAVES, _SERIALISES, _LEARNS, _OPTIMIZES, _RUNS_A_MODEL, _LOADS, _CALLS_PEERS, _ASKS_A_SERVICE


@lru_cache(maxsize=2048)
def _shown_by(file: str, function: str) -> Shown:
    return Shown(*(bool(pattern.search(f"{file}:{function}")) for pattern in _PATTERNS))


@lru_cache(maxsize=STACKS)
def shown_by(stack: tuple[Frame, ...]) -> Shown:
    """To import a framework is not to use it, and a server that runs the job's code is nothing that it asks."""
    stack = tuple(takewhile(lambda frame: not (frame.function == "<module>" and _A_PART.search(frame.file)), stack))
    each = [_shown_by("", ""), *(_shown_by(frame.file, frame.function) for frame in stack)]
    own = max((at for at, frame in enumerate(stack) if owner_of(frame.file) is Owner.USER), default=-1)
    awaits = [frame.function for frame in stack[-2:]] == ["_run_once", "select"]
    shown = Shown(*map(any, zip(*each, strict=True)))
    return shown._replace(asks_a_service=awaits or any(called.asks_a_service for called in each[own + 2 :]))


@lru_cache(maxsize=STACKS)
def line_of(stack: tuple[Frame, ...], loop_depth: int) -> Frame | None:
    """The code that a phase runs, outside the model and the compiler. It is a library's if the job has none there."""

    def is_outside(frame: Frame) -> bool:
        shown = _shown_by(frame.file, frame.function)
        return not (shown.compiles or shown.runs_a_model)

    for frames in (list(takewhile(is_outside, stack[loop_depth:])), stack):
        owners = [owner_of(frame.file) for frame in frames]
        if (best := max(owners, default=Owner.BASE)) > Owner.BASE:
            return frames[len(owners) - 1 - owners[::-1].index(best)].clipped()
    return None
