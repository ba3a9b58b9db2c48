"""Keep the exit of a process harmless, whatever Kineto is doing."""

from __future__ import annotations

import sys
from contextlib import suppress

from . import native
from .recorder import Recorder
from .reporter import Reporter
from .tracers import RECORDING, Daemon

TRACE_SECONDS = 10.0  # that a process which ends or forks waits for its trace


def watch_a_child_s_exit(probe: Recorder, reporter: Reporter) -> None:
    """A child that multiprocessing has forked leaves without atexit."""
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, at_exit, (probe, reporter), exitpriority=-1000)


def at_exit(probe: Recorder, reporter: Reporter) -> None:
    if probe.is_ending:
        return
    is_clean = False
    try:
        probe.act(reporter.say_goodbye)
        if capture := probe.capture:
            with probe.lock:
                if isinstance(capture.tracer, Daemon) and capture.tracer.phase < RECORDING:
                    probe.capture = None  # a warm-up does not harm an exit, and is left as it is
                probe.act(capture.end, "exit")
                probe.act(probe.advance)
        is_clean = probe.wait_for_the_tracer(TRACE_SECONDS)
        if capture:
            probe.act(capture.finish)
    finally:
        with probe.lock, suppress(Exception):
            probe.is_ending = True
            if not is_clean:
                native.skip_native_exit_handlers()  # those of a profiler that is still recording would crash
