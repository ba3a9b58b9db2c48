"""The probe of one process: its state, and what it does when torch calls it on one of the job's threads."""

from __future__ import annotations

from contextlib import suppress
from time import monotonic, time
from typing import Any, Callable

from . import ending, hooks, native, shield, steps, torch_facts
from .capture import TICK_SECONDS, Capture
from .counter import StepCounter
from .kineto import Kineto
from .reporter import Reporter
from .stalls import StallLog
from .steps import Source
from .thread import ProbeThread
from .tracers import DONE, RECORDING, Daemon
from .unpatched import MAIN_THREAD, RLock, get_ident, sleep

_OTHER_THREAD_SECONDS = 1.0
_MAKE_WAY_SECONDS = 120.0  # that the job's own profiler waits for ours to be written


class Probe:
    __slots__ = ("__dict__", "lock")  # eventlet replaces each lock that it finds in a __dict__ with a green one

    def __init__(self, torch: Any, folder: str, started_early: bool) -> None:
        self.torch = torch
        self.kineto = Kineto(torch, folder, started_early)
        self._set_eval_frame = getattr(
            getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None), "set_eval_frame", None
        )
        self._main_thread_call = native.MainThreadCall(self._interrupted)
        self.inherited: Capture | None = None  # the parent's, if it was recording at the fork
        self.error: str | None = None
        self.begin(is_forked=False)

    def begin(self, is_forked: bool) -> None:
        self.is_forked, self.is_launcher = is_forked, False
        self.lock = native.unlisted(RLock())
        self._is_acting = False
        self.counter = StepCounter()
        self.stalls = StallLog()
        hooks.only_counted = self.counter.only_counted
        self.reporter = Reporter(self)
        self.thread = ProbeThread(self)
        self.capture: Capture | None = None
        self._has_stepped_an_optimizer = self._has_an_optimizer = self.is_ending = False
        self._requested_at = 0.0
        self._main_thread = self.training_thread = get_ident() if is_forked else MAIN_THREAD

    # The hooks. While there is no capture, each only counts.

    def optimizer_stepped(self, key: int) -> None:
        try:
            source = self.counter.count(key, steps.OPTIMIZER)
            if not self._has_stepped_an_optimizer:
                self._has_stepped_an_optimizer = True
                hooks.watch_collectives(False)
                self._note_the_thread()
            if self.capture and source:
                self.act(self._stepped, source)
        except Exception as error:
            self.fail(error)

    def batch_requested(self) -> None:
        self._requested_at = time()

    def batch_delivered(self, key: int) -> None:
        try:
            source = self.counter.count(key, steps.LOADER)
            if source and source.calls == 1 and not self._has_stepped_an_optimizer:
                self._note_the_thread()
            if (capture := self.capture) and source:
                if capture.opened and not capture.closed and self._requested_at:
                    capture.journal.add_load(self._requested_at, source.last)
                self._requested_at = 0.0
                self.act(self._stepped, source)
        except Exception as error:
            self.fail(error)

    def collective_called(self) -> None:
        try:
            source = self.counter.count_collective()
            if self.counter.collectives == 1 and not self.counter.sources:
                self._note_the_thread()
            if self.capture and source:
                self.act(self._stepped, source)
        except Exception as error:
            self.fail(error)

    def loader_started(self) -> None:
        self.act(self.thread.start)

    def profiler_starts(self) -> None:
        with self.lock:
            if self.kineto.is_our_call:
                return
            self.kineto.job_is_profiling = True
            self.kineto.profiler_runs("the job's own")
            self.kineto.is_making_way = True
        try:
            self.act(self._make_way)
            self.wait_for_the_tracer(_MAKE_WAY_SECONDS)
        finally:
            with self.lock:
                self.kineto.is_making_way = False
                self.kineto.job_s_sessions += 1

    def profiler_stopped(self) -> None:
        if not self.kineto.is_our_call:
            self.kineto.job_is_profiling = False

    # What a capture and the probe's thread ask of it.

    @property
    def has_an_optimizer(self) -> bool:
        return self._has_an_optimizer or self._has_stepped_an_optimizer

    def step_source(self) -> Source | None:
        counter = self.counter
        if not self._has_stepped_an_optimizer:
            counter.find_the_rhythm()
            # A forked child has only its parent's.
            self._has_an_optimizer = not self.is_forked and torch_facts.has_an_optimizer(self.torch)
        return steps.choose(list(counter.sources.values()), self._has_an_optimizer)

    def last_sign(self, since: float) -> float:
        """When the job last showed that it is on its way to a step. 0 if nothing says that it makes steps."""
        times = [source.last for source in list(self.counter.sources.values()) if source.times]
        return max([since, *times]) if times or self._has_an_optimizer else 0

    @property
    def trains_on_the_main_thread(self) -> bool:
        return self.training_thread == self._main_thread

    def interrupt_the_main_thread(self) -> None:
        if self.trains_on_the_main_thread:
            self._main_thread_call.request()

    # The rest runs under the lock.

    def act(self, action: Callable[..., None], *args: Any) -> None:
        """On one of the job's threads, where torch.compile may be watching for new frames."""
        with self.lock:
            if self._is_acting:
                return  # a signal handler or a finalizer has come back into the probe
            self._is_acting = True
            compiler = self._set_eval_frame(None) if self._set_eval_frame else None
            try:
                action(*args)
            except Exception as error:
                self.fail(error)
            finally:
                self._is_acting = False
                if self._set_eval_frame:
                    self._set_eval_frame(compiler)

    def fail(self, error: Exception) -> None:
        """From now on the probe only ends what it has begun, and keeps up the cures for a fork and an exit."""
        if shield.is_the_job_s(error):
            raise error
        self.error = self.error or shield.describe(error)
        with suppress(Exception):
            if self.capture:
                self.capture.end("error")

    def _note_the_thread(self) -> None:
        # On a GPU, an optimizer that is fused into the backward pass steps on a thread of autograd's.
        if not torch_facts.is_in_backward(self.torch):
            self.training_thread = get_ident()
        ending.watch_ray_train(lambda error: self.act(self.reporter.say_goodbye, error))
        self.act(self.thread.start)

    def _is_safe(self) -> bool:
        """Autograd undoes a profiler that starts inside it, and waiting for the GPU would spoil a CUDA graph."""
        return not (torch_facts.is_in_backward(self.torch) or torch_facts.is_capturing_a_cuda_graph(self.torch))

    def _stepped(self, source: Source) -> None:
        if self.capture:
            self.capture.stepped(source, self._is_safe())

    def _interrupted(self) -> None:
        self.act(self.advance)
        needs_a_safe_place = self.capture and not isinstance(self.capture.tracer, Daemon)
        if needs_a_safe_place and not self.error and torch_facts.is_in_backward(self.torch):
            self._main_thread_call.request()

    def advance(self) -> None:
        if self.capture:
            self.capture.advance(self._is_safe())

    def _make_way(self) -> None:
        if inherited := self.inherited:
            self.inherited = None
            inherited.tracer.forget_in_a_child()
            self.torch.autograd._enable_record_function(True)
        if self.capture:
            self.capture.make_way()
            self.capture.advance(is_safe=True)
        if self.kineto.has_threads:
            native.let_kineto_log(self.kineto.library)

    def wait_for_the_tracer(self, seconds: float) -> bool:
        """Until it has written what it recorded. False if it has not."""
        began = monotonic()
        while (capture := self.capture) and RECORDING <= capture.tracer.phase < DONE:
            # Only the training thread can stop torch.profiler, and that thread may be waiting for this one.
            if monotonic() > began + (seconds if isinstance(capture.tracer, Daemon) else _OTHER_THREAD_SECONDS):
                return False
            self.act(self.advance)
            sleep(TICK_SECONDS)
        return True
