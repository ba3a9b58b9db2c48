"""Keep the exit of a process harmless, whatever Kineto is doing."""

from __future__ import annotations

import re
import sys
from contextlib import suppress

from . import accelerator, ending, native, nvml
from .recorder import Recorder
from .reporter import Reporter, fatal_signals
from .shield import tolerating
from .tracers import RECORDING, Daemon
from .unpatched import get_ident

TRACE_SECONDS = 10.0  # that a process which ends or forks waits for its trace
_OF_A_GPU = re.compile(r"CUDA|HIP|NCCL|CUBLAS|CUDNN|GPU|out of memory")


def watch_a_child_s_exit(probe: Recorder, reporter: Reporter) -> None:
    """A child that multiprocessing has forked leaves without atexit."""
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, at_exit, (probe, reporter), exitpriority=-1000)


def at_exit(probe: Recorder, reporter: Reporter) -> None:
    if probe.is_ending:
        return
    is_clean = False
    try:
        probe.act(reporter.say_goodbye)  # first, since the order of the ranks' endings tells which one failed
        with tolerating(Exception):
            _read_a_failed_gpu(probe, reporter)
        if capture := probe.capture:
            with probe.lock:
                probe.act(probe.kineto.cupti.leave_attached)
                if isinstance(capture.tracer, Daemon) and capture.tracer.phase < RECORDING:
                    probe.capture = None  # a warm-up does not harm an exit, and is left as it is
                probe.act(capture.end, "exit")
                probe.act(probe.advance)
        is_clean = probe.wait_for_the_tracer(TRACE_SECONDS)
        if capture:
            probe.act(capture.finish)
        is_clean &= not probe.kineto.cupti.may_await_a_call(probe.stalls.stepped_at)
    finally:
        with probe.lock, suppress(Exception):
            probe.is_ending = True
            if not is_clean:
                native.skip_native_exit_handlers()  # those of a profiler that is still recording would crash
            fatal_signals.stop_for_good()
            if reporter.is_followed and not probe.is_forked:
                fatal_signals.leave_the_exit_code()
        nvml.let_the_calls_end()


def _read_a_failed_gpu(probe: Recorder, reporter: Reporter) -> None:
    """Only the driver can tell a broken GPU from a broken kernel. The probe's lock is not held meanwhile."""
    if probe.error or not hasattr(sys, "last_value") or get_ident() != probe.training_thread:
        return
    if _OF_A_GPU.search(message := ending.describe().get("message", "")):
        probe.accelerator = probe.accelerator or accelerator.find(probe.torch)  # it may not have made a step
        if probe.accelerator:
            reporter.health.look_a_last_time(probe.accelerator, with_the_allocator="out of memory" in message)
            probe.act(reporter.report)
