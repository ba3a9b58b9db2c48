"""What the probe does when the job has imported torch, or one of the parts of it that matter to the probe."""

from __future__ import annotations

import os
import sys

from . import ending, hooks, launchers, lifecycle, turning_points
from .process import Probe
from .torch_facts import DAEMON_SINCE, release


def imported(name: str, folder: str, had_the_variable: bool, held_back: bool) -> None:
    torch = sys.modules["torch"]
    if name == "torch" and hooks.probe is None:
        probe = Probe(torch, folder, started_early=had_the_variable)
        probe.is_launcher = launchers.is_known_by_its_name()
        lifecycle.watch(probe)
        hooks.install(torch, probe)
        turning_points.watch(torch)
        probe.thread.start()
    elif name == "torch._dynamo":
        hooks.survive_compilation(torch)
    elif hooks.probe:
        launchers.watch_for_an_agent(_runs_an_agent)
        if held_back and launchers.is_torchrun() and release(torch) >= DAEMON_SINCE:
            # Its ranks hold the variable back themselves. One that the probe cannot reach needs it to be captured.
            os.environ.update(KINETO_USE_DAEMON="1", RANKSCOPE_KINETO_VARIABLES="KINETO_USE_DAEMON")


def _runs_an_agent() -> None:
    if hooks.probe:
        hooks.probe.is_launcher = True
        ending.watch_a_launcher()
