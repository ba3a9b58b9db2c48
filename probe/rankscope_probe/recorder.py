"""The capture that a process is in, and how any thread moves it on under the probe's lock."""

from __future__ import annotations

from contextlib import suppress
from time import monotonic
from typing import Any, Callable

from . import native, shield, torch_facts
from .capture import TICK_SECONDS, Capture
from .kineto import Kineto
from .state import State
from .steps import Source
from .tracers import DONE, RECORDING, Profiler
from .unpatched import sleep
from .xla_tracer import XlaProfiler

MAKE_WAY_SECONDS = 120.0  # that the job's own profiler waits for ours to be written
_OTHER_THREAD_SECONDS = 1.0


class Recorder(State):
    def __init__(self, torch: Any, kineto: Kineto) -> None:
        super().__init__(torch, kineto, self._interrupted)
        self._set_eval_frame = torch_facts.eval_frame_setter(torch)
        self.inherited: Capture | None = None  # the parent's, if it was recording at the fork

    def begin(self, is_forked: bool) -> None:
        super().begin(is_forked)
        self._is_acting = False
        self.capture: Capture | None = None

    def act(self, action: Callable[..., None], *args: Any) -> None:
        """On one of the job's threads, where torch.compile may be watching for new frames."""
        with self.lock:
            if self._is_acting:
                return  # a signal handler or a finalizer has come back into the probe
            self._is_acting = True
            compiler = self._set_eval_frame(None)
            try:
                action(*args)
            except Exception as error:
                self.fail(error)
            finally:
                self._is_acting = False
                self._set_eval_frame(compiler)

    def fail(self, error: Exception) -> None:
        """From now on the probe only ends what it has begun, and keeps up the cures for a fork and an exit."""
        if shield.is_the_job_s(error):
            raise error
        self.error = self.error or shield.describe(error)
        with suppress(Exception):
            if self.capture:
                self.capture.end("error")

    def _is_safe(self) -> bool:
        """Autograd undoes a profiler that starts inside it, and waiting for the GPU would spoil a CUDA graph."""
        return not (torch_facts.is_in_backward(self.torch) or torch_facts.is_capturing_a_cuda_graph(self.torch))

    def _stepped(self, source: Source) -> None:
        if self.capture:
            self.capture.stepped(source, self._is_safe())

    def _interrupted(self) -> None:
        self.act(self.advance)
        needs_a_safe_place = self.capture and isinstance(self.capture.tracer, Profiler)
        if needs_a_safe_place and not self.error and torch_facts.is_in_backward(self.torch):
            self._main_thread_call.request()

    def advance(self) -> None:
        if self.capture:
            self.capture.advance(self._is_safe())

    def make_way(self) -> None:
        """For the job's own profiler."""
        self.act(self._make_way)
        self.wait_for_the_tracer(MAKE_WAY_SECONDS)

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
            # XLA's would abort the process if Python ended while it stops.
            is_xla_s = isinstance(capture.tracer, XlaProfiler)
            longest = _OTHER_THREAD_SECONDS if isinstance(capture.tracer, Profiler) else seconds
            if monotonic() > began + (MAKE_WAY_SECONDS if is_xla_s else longest):
                return False
            self.act(self.advance)
            sleep(TICK_SECONDS)
        return True
