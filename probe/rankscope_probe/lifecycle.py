"""Keep forks and the exit harmless, whatever Kineto is doing."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from . import concealment, hooks, native
from .tracers import DONE, RECORDING, Daemon

if TYPE_CHECKING:
    from .process import Probe

_TRACE_SECONDS = 10.0  # that a process which ends or forks waits for its trace


def watch(probe: Probe) -> None:
    atexit.register(_at_exit, probe)  # those that the job registers later run first
    concealment.leave_out_of_the_lists(lambda: probe.thread.ident)
    concealment.leave_for_namespaces(lambda: probe.thread.absence())
    os.register_at_fork(
        before=partial(_before_fork, probe),
        after_in_parent=partial(_in_the_parent, probe),
        after_in_child=partial(_in_the_child, probe),
    )


def watch_a_child_s_exit(probe: Probe) -> None:
    """A child that multiprocessing has forked leaves without atexit."""
    if util := sys.modules.get("multiprocessing.util"):
        util.Finalize(None, _at_exit, (probe,), exitpriority=-1000)


def _before_fork(probe: Probe) -> None:
    if probe.thread.is_started:
        concealment.leave_out_of_the_fork_warning()
    if (capture := probe.capture) and capture.ends_at_a_fork(may_train=bool(probe.counter.sources)):
        probe.act(capture.cut, "fork")
        probe.act(probe.advance)
        probe.wait_for_the_tracer(_TRACE_SECONDS)
    probe.lock.acquire(timeout=_TRACE_SECONDS)  # so that the child does not inherit half of a change


def _in_the_parent(probe: Probe) -> None:
    with suppress(RuntimeError):  # the lock was not taken
        probe.lock.release()


def _in_the_child(probe: Probe) -> None:
    try:
        capture = probe.capture
        probe.thread.turns.restore_the_threshold()
        probe.reporter.channel.close()
        probe.begin(is_forked=True)
        probe.kineto.forked()
        hooks.watch_collectives(True)
        if capture:
            capture.journal.watch(False)
        if capture and RECORDING <= capture.tracer.phase < DONE:
            probe.inherited = capture
            probe.torch.autograd._enable_record_function(False)
            if "stacks" in capture.order.options:
                sys.setprofile(None)
    except Exception as error:
        probe.fail(error)


def _at_exit(probe: Probe) -> None:
    if probe.is_ending:
        return
    is_clean = False
    try:
        probe.act(probe.reporter.say_goodbye)
        if capture := probe.capture:
            with probe.lock:
                if isinstance(capture.tracer, Daemon) and capture.tracer.phase < RECORDING:
                    probe.capture = None  # a warm-up does not harm an exit, and is left as it is
                probe.act(capture.end, "exit")
                probe.act(probe.advance)
        is_clean = probe.wait_for_the_tracer(_TRACE_SECONDS)
        if capture:
            probe.act(capture.finish)
    finally:
        with probe.lock, suppress(Exception):
            probe.is_ending = True
            if not is_clean:
                native.skip_native_exit_handlers()  # those of a profiler that is still recording would crash
