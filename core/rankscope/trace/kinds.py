"""What an event is, by its category and name."""

import re
from enum import IntEnum, auto


class Kind(IntEnum):
    IGNORED = 0
    # On the host.
    WORK = auto()  # an operator that computes
    WRAPPER = auto()  # one that holds others, and may be waiting for a collective
    BACKWARD = auto()
    FORWARD_MARK = auto()
    DATA = auto()
    OPTIMIZER = auto()
    OPTIMIZER_STEP = auto()
    PROFILER_STEP = auto()
    STEP_END = auto()  # the probe's mark, or a reader's
    HOST_COLLECTIVE = auto()  # runs on the host, from its start to its completion
    COLLECTIVE_CALL = auto()  # hands one over
    COLLECTIVE_WAIT = auto()  # for a functional one, inside the operator that first needs its result
    LAUNCH = auto()
    MEMORY = auto()
    WINDOW = auto()
    SYNC = auto()  # a runtime call that waits for the device
    ALLOCATION = auto()  # one that gets memory from the driver, or gives it back
    ANNOTATION = auto()  # the user's own
    PYTHON = auto()
    # On the device.
    KERNEL = auto()
    COLLECTIVE_KERNEL = auto()
    COPY = auto()


_HOST = {"cpu_op", "user_annotation", "operator"}
_RUNTIME = {"cuda_runtime", "cuda_driver", "runtime", "xpu_runtime", "privateuse1_runtime"}
_COPIES = {"gpu_memcpy", "gpu_memset", "memcpy", "memset"}
# Beside the libraries: symmetric memory, vLLM's and FlashInfer's own reductions, and Transformer Engine's.
_COLLECTIVE_KERNEL = re.compile(
    r"nccl|rccl|msccl|oneccl|nvshmem|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|cross_device_reduce"
    r"|multimem_|symmetric_memory::(barrier|wait_signal)|userbuffers_"
)
# The kernels that send tokens to other ranks' experts and back, or wait for them. Those that only lay out, permute or
# add up tokens have the same words in their names, so each library is known by its own.
_EXPERT_EXCHANGE = re.compile(
    r"(deep_?ep|dpsk::ep|uccl)::(\w+::)*int(er|ra)node\w*::(?!get_dispatch_layout)"  # DeepEP 1, and its ports
    r"|deep_ep::(\w+::)*(hybrid_)?(dispatch|combine|barrier)(_unordered)?_impl"  # DeepEP 2
    r"|hybrid_ep::(dispatch|combine|device_sync)_kernel"
    r"|\bep(dispatch|combine)(int(er|ra)node|lowlatency)"  # MoRI
    r"|^(void )?(::)?(dispatch|combine)kernel$|a2a_(dispatch|combine)_(send|recv)_kernel"  # pplx-kernels, pplx-garden
    r"|moea2a(dispatch|combine)kernel"  # TensorRT-LLM and FlashInfer
)
_LAUNCH = re.compile(r"Launch|Memcpy|Memset")
_SYNC = re.compile(r"(Device|Stream|Event|Ctx|Thread)Synchronize")
_ALLOCATION = re.compile(
    r"(cuda|hip)(Ext|Host)?(Malloc|Free|Alloc|Register|Unregister)(?!\w*Async)"
    r"|(cu|hip)Mem(Alloc|Free|HostAlloc|Create|Map|Unmap|Release|SetAccess)(?!\w*Async)"
)
_COMPILERS_MARK = re.compile(r"## Call CompiledFxGraph|Torch-Compiled Region|TorchDynamo |Pregraph bytecode")
_HOST_NAMES = [
    (Kind.PROFILER_STEP, r"ProfilerStep[#*]"),
    (Kind.STEP_END, r"Rankscope\.step#"),
    (Kind.OPTIMIZER_STEP, r"Optimizer\.step#"),
    (Kind.OPTIMIZER, r"Optimizer\.zero_grad#"),
    (Kind.DATA, r"enumerate\(Data(Loader|Pipe)\)"),
    (Kind.HOST_COLLECTIVE, r"(gloo|mpi):\w"),
    (Kind.COLLECTIVE_WAIT, r"_?c10d_functional::wait_tensor"),
    (Kind.COLLECTIVE_CALL, r"(nccl|xccl|ucc):\w|_?c10d\w*::|record_param_comms"),
    (Kind.BACKWARD, r"autograd::engine::evaluate_function"),
    (Kind.FORWARD_MARK, r"(Distributed|FullySharded)DataParallel\.forward|FSDP::"),
]
_HOST_NAME = re.compile("|".join(f"(?P<{kind.name}>{pattern})" for kind, pattern in _HOST_NAMES))
_OWN_LOADER = re.compile(r"data.?load|(load|get|next|fetch|wait.for).?batch", re.IGNORECASE)
_WORK = re.compile(r"(?!torch(::|\.)(autograd|distributed))\w+::|triton_")

_OPERATIONS = {
    "crossdevicereduce": "all_reduce",
    "allreduce": "all_reduce",
    "reducescatter": "reduce_scatter",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "sendrecv": "send_recv",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
    "send": "send",
    "recv": "recv",
}
POINT_TO_POINT = {"send", "recv", "send_recv"}
COLLECT = "<built-in function collect>"  # gc.collect, among Python's events


def kind_of(category: str, name: str) -> Kind:
    category = category.lower()
    if category in _HOST:
        if found := _HOST_NAME.match(name):
            return Kind[found.lastgroup or ""]
        if category == "user_annotation":
            if _OWN_LOADER.search(name):
                return Kind.DATA
            return Kind.IGNORED if _COMPILERS_MARK.match(name) else Kind.ANNOTATION
        return Kind.WORK if _WORK.match(name) else Kind.WRAPPER
    if category == "kernel":
        return kind_of_kernel(name)
    if category in _COPIES:
        return Kind.COPY
    if category in _RUNTIME:
        if _LAUNCH.search(name):
            return Kind.LAUNCH
        return Kind.SYNC if _SYNC.search(name) else Kind.ALLOCATION if _ALLOCATION.match(name) else Kind.IGNORED
    if category == "python_function":
        return Kind.IGNORED if name.startswith("<built-in") and name != COLLECT else Kind.PYTHON
    if name == "[memory]":
        return Kind.MEMORY
    return Kind.WINDOW if category == "trace" else Kind.IGNORED


def kind_of_kernel(name: str) -> Kind:
    function = _function(name)
    is_collective = _COLLECTIVE_KERNEL.search(function) or _EXPERT_EXCHANGE.search(function)
    return Kind.COLLECTIVE_KERNEL if is_collective else Kind.KERNEL


def _function(name: str) -> str:
    """Without its template's arguments and its parameters, which may name anything."""
    return name.replace("(anonymous namespace)", "").partition("<")[0].partition("(")[0].lower()


def operation(name: str) -> str:
    """The kind of collective that a kernel, an annotation or its arguments name."""
    if _EXPERT_EXCHANGE.search(function := _function(name)):
        return "all_to_all"
    plain = function.replace("_", "")
    return next((spelling for word, spelling in _OPERATIONS.items() if word in plain), "other")
