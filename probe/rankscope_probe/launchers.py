"""Whether this process is a launcher: one that imports torch only to start the ranks."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any, Callable

_TORCHRUN = ("torchrun", "torch.distributed.run", "torch.distributed.launch")
_OTHERS = (
    "accelerate launch",
    "accelerate-launch",
    "accelerate.commands.launch",
    "deepspeed",
    "deepspeed.launcher.runner",
    "deepspeed.launcher.launch",
)


def is_torchrun() -> bool:
    return _program() in _TORCHRUN


def is_deepspeed() -> bool:
    return _program() == "deepspeed.launcher.launch"


def is_known_by_its_name() -> bool:
    program = _program()
    return program in _TORCHRUN or program in _OTHERS or " ".join([program, *sys.argv[1:2]]) in _OTHERS


def _program() -> str:
    """The script's name, or the module's."""
    processes = sys.modules.get("multiprocessing.process")
    if processes and processes.current_process().name != "MainProcess":
        return ""  # a rank of torchrun --run-path, which has its launcher's arguments
    with suppress(OSError, LookupError):
        if sys.argv[0] == "-m":  # Python is still importing the module's package
            with open("/proc/self/cmdline", "rb") as file:
                return os.fsdecode(file.read().split(b"\0")[-len(sys.argv) - 1])
        module: str = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
        return module or os.path.basename(sys.argv[0])
    return ""


def watch_for_an_agent(found: Callable[[], None]) -> None:
    """Whatever its name, a program that runs torchrun's agent is a launcher, as `fabric run` and `tune run` are."""

    class WorkerGroup:
        """The agent sets this as it is made. With no `__get__` here, it reads its own attribute."""

        def __set__(self, agent: Any, group: Any) -> None:
            vars(agent)["_worker_group"] = group
            found()

    with suppress(AttributeError, LookupError):
        sys.modules["torch.distributed.elastic.agent.server.api"].SimpleElasticAgent._worker_group = WorkerGroup()
