"""The probe of one process: what it does when torch or JAX calls it on one of the job's threads."""

from __future__ import annotations

from time import time
from typing import Any

from . import accelerator, dead_threads, ending, graphs, hooks, learning, lost_batches, steps, torch_facts
from .device_line import DeviceLine
from .device_steps import COLLECTIVE
from .kineto import Kineto
from .recorder import Recorder
from .reporter import Reporter
from .shield import tolerating
from .stacks import stack_of
from .steps import Source
from .thread import ProbeThread
from .unpatched import get_ident, get_native_id
from .work import Work


class Probe(Recorder):
    def __init__(self, torch: Any, folder: str, started_early: bool) -> None:
        super().__init__(torch, Kineto(torch, folder, started_early))
        self.begin(is_forked=False)
        dead_threads.watch()
        learning.watch_scalers()

    def meet_torch(self, torch: Any, started_early: bool) -> None:
        """In a process that has imported JAX first."""
        with self.lock:
            self.is_forked &= self.thread.is_started  # a child that imports torch itself has inherited none of it
            self.torch, self.kineto = torch, Kineto(torch, self.kineto.folder, started_early)
            self.work, self.is_marked = Work(torch, self.counter.sources), False
            self._set_eval_frame = torch_facts.eval_frame_setter(torch)
            self.reporter.meet_torch()
            learning.current = self.reporter.learning
            learning.watch_scalers()

    def begin(self, is_forked: bool) -> None:
        super().begin(is_forked)
        hooks.only_counted, hooks.wants_an_optimizer, hooks.device = self.counter.only_counted, True, None
        hooks.before_the_next_update, hooks.batches_wanted = None, set()
        self.reporter = Reporter(self)
        learning.current = self.reporter.learning
        self.thread = ProbeThread(self, self.reporter)
        self._requested_at = 0.0

    # The hooks. While there is no capture, each only counts.

    def optimizer_met(self, optimizer: Any) -> None:
        hooks.wants_an_optimizer = False
        if self.trains_with_jax:
            self.act(self._forget_jax_s_steps)
        self.act(self._find_the_accelerator, optimizer)

    def _forget_jax_s_steps(self) -> None:
        """Its gradients in JAX only came before its training."""
        self.trains_with_jax = self._has_stepped_an_optimizer = False
        self.counter.forget(steps.OPTIMIZER)

    def _find_the_accelerator(self, optimizer: Any) -> None:
        found = accelerator.find(self.torch, optimizer)
        if found and found != self.accelerator:
            self.accelerator, self.device, hooks.device = found, DeviceLine(self.torch, found), None
            graphs.watch(self.torch, self, hooks.optimizer_stepped)

    def is_capturing_a_graph(self) -> bool:
        with tolerating(Exception):
            return torch_facts.is_capturing_a_cuda_graph(self.torch)
        return True

    def graph_capture_begins(self) -> None:
        self.act(self._prepare_for_replays)

    def _prepare_for_replays(self) -> None:
        """A host can queue minutes of them before the probe's thread has its next turn."""
        self.kineto.cupti.note_a_graph()
        self.reporter.pace.set_the_hooks(self.step_source(), is_captured=self.capture is not None)

    def graph_replays(self, holds_a_step: bool) -> None:
        """A whole step's graph holds its collectives, and no mark can go inside it."""
        if (device := hooks.device) and not holds_a_step:
            device.replays()
        elif device and COLLECTIVE in device.kinds:
            device.mark(COLLECTIVE)

    def _step_ended(self, source: Source) -> None:
        if (device := hooks.device) and source is device.source:
            device.stepped(source.step)
        if self.capture:
            self.act(self._stepped, source)

    def optimizer_stepped(self, key: int) -> None:
        try:
            source = self.counter.count(key, steps.OPTIMIZER)
            if not self._has_stepped_an_optimizer:
                self._has_stepped_an_optimizer = True
                hooks.watch_collectives(False)
                self._note_the_thread()
                self.loop = stack_of(self.training_thread)
            if source:
                self._step_ended(source)
        except Exception as error:
            self.fail(error)

    def jax_stepped(self, key: int) -> None:
        """A job that has an optimizer of torch's trains with that, whatever gradients it takes in JAX."""
        if not self.trains_with_jax:
            if self._has_stepped_an_optimizer or torch_facts.has_an_optimizer(self.torch):
                return
            self.trains_with_jax = True
        self.optimizer_stepped(key)

    def jax_failed(self, error: Exception) -> None:
        if self.runs_jax:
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
            if source:
                self._step_ended(source)
        except Exception as error:
            self.fail(error)

    def collective_called(self) -> None:
        try:
            source = self.counter.count_collective()
            if self.counter.collectives == 1 and not self.counter.sources:
                self._note_the_thread()
            if source:
                self._step_ended(source)
        except Exception as error:
            self.fail(error)

    def loader_started(self) -> None:
        self.act(self.thread.start)
        if self.reporter.is_worker:
            self.act(lost_batches.watch)

    def profiler_starts(self) -> None:
        with self.lock:
            if self.kineto.is_our_call:
                return
            self.kineto.job_is_profiling = True
            self.kineto.profiler_runs("the job's own")
            self.kineto.is_making_way = True
        try:
            self.make_way()
        finally:
            with self.lock:
                self.kineto.is_making_way = False
                self.kineto.job_s_sessions += 1

    def profiler_stopped(self) -> None:
        if not self.kineto.is_our_call:
            self.kineto.job_is_profiling = False

    def _note_the_thread(self) -> None:
        # On a GPU, an optimizer that is fused into the backward pass steps on a thread of autograd's.
        if not torch_facts.is_in_backward(self.torch):
            self.training_thread, self.training_thread_id = get_ident(), get_native_id()
        if self.accelerator is None and not graphs.capturing:
            self.act(self._find_the_accelerator, None)
        ending.watch_ray_train(lambda error: self.act(self.reporter.say_goodbye, error))
        self.act(self.thread.start)
