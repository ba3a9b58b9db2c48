"""The probe of one process: what it does on each of torch's calls, on its own thread, at a fork and at the exit."""

from __future__ import annotations

import _thread
import atexit
import os
import signal
import sys
from contextlib import suppress
from time import monotonic, sleep, time
from typing import Any, Callable

from . import hooks, native, orders, shield, steps, torch_facts
from .capture import TICK_SECONDS, Capture
from .channel import Channel
from .counter import StepCounter
from .identity import Identity
from .kineto import Kineto
from .steps import Source
from .tracers import DONE, PREPARING, RECORDING, Daemon

_REPORT_SECONDS = 1.0
_QUIET_REPORT_SECONDS = 5.0  # for a loader's worker, which has no news
_EXIT_SECONDS = 10.0  # that a process which ends or forks waits for its trace
_OTHER_THREAD_SECONDS = 1.0
_MAKE_WAY_SECONDS = 120.0  # that the job's own profiler waits for ours to be written


class Probe:
    def __init__(self, torch: Any, folder: str, started_early: bool) -> None:
        self._torch = torch
        self.kineto = Kineto(torch, folder, started_early)
        self._channel = Channel(folder)
        self._set_eval_frame = getattr(
            getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None), "set_eval_frame", None
        )
        self._main_thread_call = native.MainThreadCall(self._interrupted)
        self._inherited: Capture | None = None  # the parent's, if it was recording at the fork
        self._error: str | None = None
        self._begin(is_forked=False)

    def _begin(self, is_forked: bool) -> None:
        self.is_launcher = False
        self._lock = _thread.RLock()
        self._is_acting = False
        self._counter = StepCounter()
        hooks.only_counted = self._counter.only_counted
        self._identity = Identity(self._torch, is_forked)
        self._capture: Capture | None = None
        self._last_stem = ""
        self._has_thread = self._has_stepped_an_optimizer = self._has_an_optimizer = self._is_ending = False
        self._requested_at = 0.0
        self._is_forked = is_forked
        self._main_thread = self.training_thread = _thread.get_ident() if is_forked else _main_thread()

    def attach(self) -> None:
        hooks.install(self._torch, self)
        atexit.register(self._at_exit)  # those that the job registers later run first
        os.register_at_fork(
            before=self._before_fork, after_in_parent=self._in_the_parent, after_in_child=self._in_the_child
        )
        self._start_thread()

    # The hooks. While there is no capture, each only counts.

    def optimizer_stepped(self, key: int) -> None:
        try:
            source = self._counter.count(key, steps.OPTIMIZER)
            if not self._has_stepped_an_optimizer:
                self._has_stepped_an_optimizer = True
                hooks.watch_collectives(False)
                self._note_the_thread()
            if self._capture and source:
                self._act(self._stepped, source)
        except Exception as error:
            self._fail(error)

    def batch_requested(self) -> None:
        self._requested_at = time()

    def batch_delivered(self, key: int) -> None:
        try:
            source = self._counter.count(key, steps.LOADER)
            if source and source.calls == 1 and not self._has_stepped_an_optimizer:
                self._note_the_thread()
            if (capture := self._capture) and source:
                if capture.opened and not capture.closed and self._requested_at:
                    capture.journal.add_load(self._requested_at, source.last)
                self._requested_at = 0.0
                self._act(self._stepped, source)
        except Exception as error:
            self._fail(error)

    def collective_called(self) -> None:
        try:
            source = self._counter.count_collective()
            if self._counter.collectives == 1 and not self._counter.sources:
                self._note_the_thread()
            if self._capture and source:
                self._act(self._stepped, source)
        except Exception as error:
            self._fail(error)

    def loader_started(self) -> None:
        self._act(self._start_thread)

    def profiler_starts(self) -> None:
        with self._lock:
            if self.kineto.is_our_call:
                return
            self.kineto.job_is_profiling = True
            self.kineto.profiler_runs("the job's own")
            self.kineto.is_making_way = True
        try:
            self._act(self._make_way)
            self._wait_for_the_tracer(_MAKE_WAY_SECONDS)
        finally:
            with self._lock:
                self.kineto.is_making_way = False
                self.kineto.job_s_sessions += 1

    def profiler_stopped(self) -> None:
        if not self.kineto.is_our_call:
            self.kineto.job_is_profiling = False

    # What a capture asks of the probe.

    def step_source(self) -> Source | None:
        counter = self._counter
        if not self._has_stepped_an_optimizer:
            counter.find_the_rhythm()
            # A forked child has only its parent's.
            self._has_an_optimizer = not self._is_forked and torch_facts.has_an_optimizer(self._torch)
        return steps.choose(list(counter.sources.values()), self._has_an_optimizer)

    def last_sign(self, since: float) -> float:
        """When the job last showed that it is on its way to a step. 0 if nothing says that it makes steps."""
        times = [source.last for source in list(self._counter.sources.values()) if source.times]
        return max([since, *times]) if times or self._has_an_optimizer else 0

    def interrupt_the_main_thread(self) -> None:
        if self.training_thread == self._main_thread:
            self._main_thread_call.request()

    # The rest runs under the lock.

    def _act(self, action: Callable[..., None], *args: Any) -> None:
        """On one of the job's threads, where torch.compile may be watching for new frames."""
        with self._lock:
            if self._is_acting:
                return  # a signal handler or a finalizer has come back into the probe
            self._is_acting = True
            compiler = self._set_eval_frame(None) if self._set_eval_frame else None
            try:
                action(*args)
            except Exception as error:
                self._fail(error)
            finally:
                self._is_acting = False
                if self._set_eval_frame:
                    self._set_eval_frame(compiler)

    def _fail(self, error: Exception) -> None:
        """From now on the probe only ends what it has begun, and keeps up the cures for a fork and an exit."""
        if shield.is_the_job_s(error):
            raise error
        self._error = self._error or shield.describe(error)
        with suppress(Exception):
            if self._capture:
                self._capture.end("error")

    def _note_the_thread(self) -> None:
        # On a GPU, an optimizer that is fused into the backward pass steps on a thread of autograd's.
        if not torch_facts.is_in_backward(self._torch):
            self.training_thread = _thread.get_ident()
        self._act(self._start_thread)

    def _is_safe(self) -> bool:
        """Autograd undoes a profiler that starts inside it, and waiting for the GPU would spoil a CUDA graph."""
        return not (torch_facts.is_in_backward(self._torch) or torch_facts.is_capturing_a_cuda_graph(self._torch))

    def _stepped(self, source: Source) -> None:
        if self._capture:
            self._capture.stepped(source, self._is_safe())

    def _interrupted(self) -> None:
        self._act(self._advance)
        if self._capture and not self._error and torch_facts.is_in_backward(self._torch):
            self._main_thread_call.request()

    def _advance(self) -> None:
        if self._capture:
            self._capture.advance(self._is_safe())

    def _make_way(self) -> None:
        if inherited := self._inherited:
            self._inherited = None
            inherited.tracer.forget_in_a_child()
            self._torch.autograd._enable_record_function(True)
        if self._capture:
            self._capture.make_way()
            self._capture.advance(is_safe=True)
        if self.kineto.has_threads:
            native.let_kineto_log(self.kineto.library)

    def _wait_for_the_tracer(self, seconds: float) -> bool:
        """Until it has written what it recorded. False if it has not."""
        began = monotonic()
        while (capture := self._capture) and RECORDING <= capture.tracer.phase < DONE:
            # Only the training thread can stop torch.profiler, and that thread may be waiting for this one.
            if monotonic() > began + (seconds if isinstance(capture.tracer, Daemon) else _OTHER_THREAD_SECONDS):
                return False
            self._act(self._advance)
            sleep(TICK_SECONDS)
        return True

    # The probe's own thread.

    def _start_thread(self) -> None:
        """A forked child gets one only if it trains or loads data. `threading` neither lists it nor waits for it."""
        if not self._has_thread:
            self._has_thread = True
            _thread.start_new_thread(self._serve, ())
            if self._is_forked and (util := sys.modules.get("multiprocessing.util")):
                util.Finalize(None, self._at_exit, exitpriority=-1000)  # its children leave without atexit

    def _serve(self) -> None:
        with suppress(BaseException):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            reported, had_a_capture = 0.0, False
            while not self._is_ending:
                capture = self._capture
                if capture is None or not had_a_capture or monotonic() - reported > 10 * TICK_SECONDS:
                    reported, had_a_capture = monotonic(), capture is not None
                    self._act(self._report)
                idle = _QUIET_REPORT_SECONDS if self._channel.is_connected and self._is_worker else _REPORT_SECONDS
                if datagram := self._channel.receive(capture.seconds_to_next_tick() if capture else idle):
                    self._act(self._take, datagram)
                    if self._capture is capture:
                        self._channel.pause()
                if self._capture:
                    self._act(self._tick)

    @property
    def _is_worker(self) -> bool:
        return torch_facts.is_loader_worker(self._torch)

    def _report(self) -> None:
        if self._is_ending:
            return
        status: dict[str, Any] = {"version": orders.VERSION, "pid": os.getpid(), "error": self._error}
        capture = self._capture
        try:
            self._counter.count_quickly(capture is None)
            status.update(self._identity.describe(), isLauncher=self.is_launcher, isWorker=self._is_worker)
            if source := self.step_source():
                status.update(
                    stepSource=source.kind, step=source.step, stepAt=source.last, stepSeconds=source.usual_seconds
                )
            status.update(
                hasOptimizer=self._has_an_optimizer or self._has_stepped_an_optimizer,
                stem=self._last_stem,
                wantsRequest=capture is not None and capture.tracer.phase == PREPARING,
                closed=capture and capture.closed,
            )
        finally:
            self._channel.report(status)

    def _take(self, datagram: bytes) -> None:
        order = orders.decode(datagram, time())
        if not order or self._error or self._is_ending:
            return
        if self._capture and order.only_samples and order.stem == self._last_stem and not order.seconds:
            self._capture.end("asked")
        elif not self._capture and order.stem != self._last_stem:
            self._last_stem = order.stem
            self._capture = Capture(self, order._replace(only_samples=True) if self._inherited else order)
            self._counter.count_quickly(False)
            hooks.time_loaders(self._torch, True)

    def _tick(self) -> None:
        if not (capture := self._capture) or self._is_ending:
            return
        try:
            capture.tick()
        except Exception as error:
            self._fail(error)
            capture.advance(is_safe=False)
            self.interrupt_the_main_thread()
        if capture.is_finished or (self._error and capture.tracer.phase == DONE):
            self._capture = None
            hooks.time_loaders(self._torch, False)
            capture.finish()

    # Forks and the exit.

    def _before_fork(self) -> None:
        if self._has_thread:
            shield.hide_the_thread_from_fork()
        if (capture := self._capture) and capture.ends_at_a_fork(may_train=bool(self._counter.sources)):
            self._act(capture.cut, "fork")
            self._act(self._advance)
            self._wait_for_the_tracer(_EXIT_SECONDS)
        self._lock.acquire()  # so that the child does not inherit half of a change

    def _in_the_parent(self) -> None:
        with suppress(RuntimeError):  # a signal's exception came before the lock was taken
            self._lock.release()

    def _in_the_child(self) -> None:
        try:
            capture = self._capture
            self._channel.close()
            self._begin(is_forked=True)
            self.kineto.forked()
            hooks.watch_collectives(True)
            if capture:
                capture.journal.collections.watch(False)
            if capture and RECORDING <= capture.tracer.phase < DONE:
                self._inherited = capture
                self._torch.autograd._enable_record_function(False)
                if "stacks" in capture.order.options:
                    sys.setprofile(None)
        except Exception as error:
            self._fail(error)

    def _at_exit(self) -> None:
        if self._is_ending:
            return
        is_clean = False
        try:
            if capture := self._capture:
                if isinstance(capture.tracer, Daemon) and capture.tracer.phase < RECORDING:
                    self._act(self._drop, capture)  # a warm-up does not harm an exit
                self._act(capture.end, "exit")
                self._act(self._advance)
            is_clean = self._wait_for_the_tracer(_EXIT_SECONDS)
            if capture:
                self._act(capture.finish)
        finally:
            with self._lock, suppress(Exception):
                self._is_ending = True
                if not is_clean:
                    native.skip_native_exit_handlers()  # those of a profiler that is still recording would crash

    def _drop(self, capture: Capture) -> None:
        self._capture = None
        capture.end("exit")


def _main_thread() -> int:
    ident: int = sys.modules["threading"].main_thread().ident
    return ident
