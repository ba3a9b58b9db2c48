"""What the probe does when the job has imported torch, or one of the parts of it that matter to the probe."""

from __future__ import annotations

import os
import sys

from . import ending, hooks, lifecycle
from .process import Probe
from .torch_facts import DAEMON_SINCE, release


def imported(name: str, folder: str, had_the_variable: bool, held_back: bool) -> None:
    torch = sys.modules["torch"]
    if name == "torch" and hooks.probe is None:
        probe = Probe(torch, folder, started_early=had_the_variable)
        lifecycle.watch(probe)
        hooks.install(torch, probe)
        probe.thread.start()
    elif name == "torch._dynamo":
        hooks.survive_compilation(torch)
    elif hooks.probe and _is_torchrun():
        hooks.probe.is_launcher = True
        ending.watch_a_launcher()
        if held_back and release(torch) >= DAEMON_SINCE:
            # Its ranks hold the variable back themselves. One that the probe cannot reach needs it to be captured.
            os.environ.update(KINETO_USE_DAEMON="1", RANKSCOPE_KINETO_VARIABLES="KINETO_USE_DAEMON")


def _is_torchrun() -> bool:
    processes = sys.modules.get("multiprocessing.process")
    if processes and processes.current_process().name != "MainProcess":
        return False  # a rank of torchrun --run-path, which has its launcher's arguments
    module = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    return (
        module in ("torch.distributed.run", "torch.distributed.launch") or os.path.basename(sys.argv[0]) == "torchrun"
    )
