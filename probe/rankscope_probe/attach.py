"""What the probe does when the job has imported JAX, torch, or one of the parts of torch that matter to it."""

from __future__ import annotations

import os
import sys
from typing import Any

from . import ending, hooks, jax_calls, jax_hooks, launchers, lifecycle, model_state, turning_points
from .process import Probe
from .torch_facts import DAEMON_SINCE, release

_probe: Probe | None = None


def imported(name: str, folder: str, had_the_variable: bool, held_back: bool) -> None:
    if name == "jax":
        return _follow_jax(folder)
    torch = sys.modules["torch"]
    if name == "torch" and hooks.probe is None:
        if probe := _probe:
            probe.meet_torch(torch, started_early=had_the_variable)
        else:
            probe = _begin(torch, folder, started_early=had_the_variable)
        probe.is_launcher = launchers.is_known_by_its_name()
        lifecycle.watch_torch(probe)
        hooks.install(torch, probe)
        turning_points.watch(torch)
        model_state.watch(torch)
        probe.thread.start()
    elif name == "torch._dynamo":
        hooks.survive_compilation(torch)
    elif hooks.probe:
        launchers.watch_for_an_agent(_runs_an_agent)
        if held_back and launchers.is_torchrun() and release(torch) >= DAEMON_SINCE:
            # Its ranks hold the variable back themselves. One that the probe cannot reach needs it to be captured.
            os.environ.update(KINETO_USE_DAEMON="1", RANKSCOPE_KINETO_VARIABLES="KINETO_USE_DAEMON")


def _begin(torch: Any, folder: str, started_early: bool) -> Probe:
    global _probe
    _probe = Probe(torch, folder, started_early)
    lifecycle.watch(_probe)
    return _probe


def _follow_jax(folder: str) -> None:
    if jax_calls.is_followed or not jax_hooks.are_possible():
        return
    model_state.watch_jax()
    if _probe:
        jax_hooks.install(_probe)
    else:
        jax_hooks.install(probe := _begin(None, folder, started_early=False))
        probe.thread.start()


def _runs_an_agent() -> None:
    if hooks.probe:
        hooks.probe.is_launcher = True
        ending.watch_a_launcher()
