"""Questions to the job's torch. None of them starts CUDA, or changes anything. `torch` is None in a JAX job."""

from __future__ import annotations

import glob
import os
import re
from typing import Any, Callable

DAEMON_SINCE = (2, 7)  # before that, Kineto does not poll when it is started late
_ACCELERATORS = ("cuda", "xpu", "npu")  # ROCm is cuda
_RANK_VARIABLES = (("RANK", "WORLD_SIZE"), ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE"))
_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "/dev/dri/renderD*")


def release(torch: Any) -> tuple[int, ...]:
    return _major_and_minor(str(torch.__version__))


def cuda_release(torch: Any) -> tuple[int, ...]:
    """Empty for a torch that was built without CUDA."""
    return _major_and_minor((torch and getattr(torch.version, "cuda", None)) or "")


def _major_and_minor(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def accelerator_in_use(torch: Any) -> str | None:
    modules = ((name, vars(torch).get(name)) for name in _ACCELERATORS if torch)
    return next((name for name, module in modules if module and module.is_initialized()), None)


def may_use_an_accelerator(torch: Any) -> bool:
    is_built_for_one = bool(torch) and any(getattr(torch.version, name, None) for name in (*_ACCELERATORS, "hip"))
    return is_built_for_one and any(map(glob.glob, _DEVICE_FILES))


def is_in_backward(torch: Any) -> bool:
    return bool(torch and torch._C._current_graph_task_id() != -1)


def is_capturing_a_cuda_graph(torch: Any) -> bool:
    module = (kind := accelerator_in_use(torch)) and getattr(torch, kind)
    return bool(module and getattr(module, "is_current_stream_capturing", bool)())


def eval_frame_setter(torch: Any) -> Callable[[Any], Any]:
    """With None it keeps torch.compile from the frames that follow. It returns what was set before."""
    frames = getattr(getattr(torch and torch._C, "_dynamo", None), "eval_frame", None)
    return getattr(frames, "set_eval_frame", bool)


def is_loader_worker(torch: Any) -> bool:
    return bool(torch) and torch.utils.data.get_worker_info() is not None


def has_an_optimizer(torch: Any) -> bool:
    """Torch marks a class's `step` when the first optimizer of that class is made."""
    classes = [torch.optim.Optimizer] if torch else []
    for optimizer in classes:
        classes += optimizer.__subclasses__()
    return any(getattr(one.step, "hooked", False) for one in classes)


def process_group(torch: Any) -> Any:
    return torch.distributed.group.WORLD if torch and torch.distributed.is_available() else None


def rank_in_the_environment() -> tuple[int, int | None] | None:
    for names in _RANK_VARIABLES:
        rank, world_size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal():
            return int(rank), int(world_size) if world_size.isdecimal() else None
    return None
