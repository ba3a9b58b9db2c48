"""Keep forks harmless, whatever Kineto is doing, and have the probe called at the exit."""

from __future__ import annotations

import atexit
import os
import signal
import sys
from contextlib import suppress
from functools import partial
from typing import Any, Callable

from . import concealment, ending, exit_holders, exits, forked_actors, graphs, hooks, leaving
from .process import Probe
from .reporter import fatal_signals
from .tracers import DONE, RECORDING
from .xla_tracer import XlaProfiler

_BUSY_SECONDS = 0.1


def watch(probe: Probe) -> None:
    atexit.register(_at_exit, probe)  # those that the job registers later run first
    exit_holders.watch_children()
    _watch_for_its_end(probe)
    concealment.leave_out_of_the_lists(lambda: probe.thread.ident)
    concealment.leave_for_namespaces(lambda: probe.thread.absence())
    os.register_at_fork(
        before=partial(_before_fork, probe),
        after_in_parent=partial(_in_the_parent, probe),
        after_in_child=partial(_in_the_child, probe),
    )


def _watch_for_its_end(probe: Probe) -> None:
    leaving.watch(partial(_before_a_sudden_exit, probe))
    ending.watch_subprocesses(lambda: _unless_busy(probe, probe.reporter.report))
    fatal_signals.folder = probe.kineto.folder
    fatal_signals.give_way_to_the_job(probe.act)
    # Under Open MPI the reporter begins later. Either call removes what an earlier process with this PID has left.
    probe.act(fatal_signals.stop if "OMPI_COMM_WORLD_RANK" in os.environ else fatal_signals.watch)


def watch_torch(probe: Probe) -> None:
    atexit.unregister(_at_exit)  # after JAX it was registered before torch's own, which must run later
    atexit.register(_at_exit, probe)
    with suppress(LookupError, AttributeError):
        handling: Any = sys.modules["torch.utils.data._utils.signal_handling"]
        set_the_handlers = handling._set_worker_signal_handlers

        def in_a_worker() -> None:
            """Torch's handlers only print a line and raise the signal again, so they can come after ours."""
            with probe.lock:
                probe.act(fatal_signals.stop)
                set_the_handlers()
                probe.act(fatal_signals.watch, (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE))

        handling._set_worker_signal_handlers = in_a_worker


def _unless_busy(probe: Probe, action: Callable[[], None]) -> None:
    """A watchdog that calls os._exit must not wait for a thread that is stuck with the probe's lock."""
    if probe.lock.acquire(timeout=_BUSY_SECONDS):
        try:
            probe.act(action)
        finally:
            probe.lock.release()


def _before_a_sudden_exit(probe: Probe, status: object) -> None:
    if probe.reporter.pid == os.getpid():  # native code may fork unknown to Python
        if not probe.is_ending:
            _unless_busy(probe, probe.reporter.say_goodbye)
        if isinstance(status, int) and probe.reporter.is_followed:
            fatal_signals.leave(leaving.code_of(status))


def _before_fork(probe: Probe) -> None:
    if probe.thread.is_started:
        concealment.leave_out_of_the_fork_warning()
    if (capture := probe.capture) and capture.ends_at_a_fork(may_train=bool(probe.counter.sources)):
        probe.act(capture.cut, "fork")
        probe.act(probe.advance)
        probe.wait_for_the_tracer(exits.TRACE_SECONDS)
    probe.lock.acquire(timeout=exits.TRACE_SECONDS)  # so that the child does not inherit half of a change


def _in_the_parent(probe: Probe) -> None:
    with suppress(RuntimeError):  # the lock was not taken
        probe.lock.release()


def _in_the_child(probe: Probe) -> None:
    try:
        capture = probe.capture
        probe.thread.turns.restore_the_threshold()
        probe.reporter.channel.close()
        fatal_signals.forked()
        leaving.forget()
        ending.failures.clear()
        probe.begin(is_forked=True)
        probe.kineto.forked()
        graphs.forked()
        forked_actors.watch(partial(probe.act, probe.thread.start))
        hooks.watch_collectives(True)
        if capture:
            capture.journal.watch(False)
        if capture and isinstance(capture.tracer, XlaProfiler):
            capture.tracer.forget_in_a_child()
        elif capture and RECORDING <= capture.tracer.phase < DONE:
            probe.inherited = capture
            probe.torch.autograd._enable_record_function(False)
            if "stacks" in capture.order.options:
                sys.setprofile(None)
    except Exception as error:
        probe.fail(error)


def _at_exit(probe: Probe) -> None:
    """multiprocessing waits for its children after this, perhaps for ever, and then runs its finalizers."""
    util = sys.modules.get("multiprocessing.util")
    if util and not util.is_exiting() and exit_holders.children():
        exits.watch_a_child_s_exit(probe, probe.reporter)
    else:
        exits.at_exit(probe, probe.reporter)  # a forked child has a reporter of its own
