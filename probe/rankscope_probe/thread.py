"""The probe's own thread: report to the sidecar, take its orders, and keep a capture's time."""

from __future__ import annotations

import _thread
import os
import signal
import sys
from contextlib import suppress
from functools import partial
from time import monotonic, time
from typing import TYPE_CHECKING, Any

from . import ending, hooks, lifecycle, marks, orders, standstill, torch_facts
from .capture import Capture
from .channel import Channel
from .identity import Identity
from .journal import places_in_the_job
from .pace import Pace
from .signs import Signs
from .tracers import DONE, PREPARING

if TYPE_CHECKING:
    from .process import Probe

_REPORT_SECONDS = 1.0
_BUSY_REPORT_SECONDS = 0.2  # during a capture
_QUIET_REPORT_SECONDS = 5.0  # for a loader's worker, which has no news


class ProbeThread:
    def __init__(self, probe: Probe) -> None:
        self.is_started = False
        self.channel = Channel(probe.kineto.folder)
        self._probe = probe
        self._identity = Identity(probe.torch, probe.is_forked)
        self._pace, self._signs = Pace(probe.torch), Signs(os.path.dirname(probe.torch.__file__), time())
        self._last_stem = self._last_stacks = ""
        self._ending: dict[str, Any] | None = None

    def start(self) -> None:
        """A forked child gets one only if it trains or loads data. `threading` neither lists it nor waits for it."""
        if not self.is_started:
            self.is_started = True
            _thread.start_new_thread(self._serve, ())
            if self._probe.is_forked:
                lifecycle.watch_a_child_s_exit(self._probe)

    def _serve(self) -> None:
        probe, channel = self._probe, self.channel
        with suppress(BaseException):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            reported, had_a_capture = 0.0, False
            while not probe.is_ending:
                capture = probe.capture
                if capture is None or not had_a_capture or monotonic() - reported > _BUSY_REPORT_SECONDS:
                    reported, had_a_capture = monotonic(), capture is not None
                    probe.act(self._report)
                idle = _QUIET_REPORT_SECONDS if channel.is_connected and self._is_worker else _REPORT_SECONDS
                if datagram := channel.receive(capture.seconds_to_next_tick() if capture else idle):
                    probe.act(self._take, datagram)
                    self._answer(orders.decode_request(datagram))
                    if probe.capture is capture:
                        channel.pause()
                if probe.capture:
                    probe.act(self._tick)

    def _answer(self, request: orders.Request | None) -> None:
        probe = self._probe
        if request is None or probe.is_ending:
            return
        if request.watch is not None:
            probe.act(self._pace.watch, request.watch and not probe.error)
        elif request.stacks and request.stacks != self._last_stacks:
            self._last_stacks = request.stacks
            path = f"{probe.kineto.folder}/{request.stacks}_{os.getpid()}.stacks"
            standstill.write(path, probe.torch, probe.training_thread, with_collectives=not self._is_worker)

    def say_goodbye(self, error: BaseException | None = None) -> None:
        """A process that is killed says none. `error` is one that has ended the training, but not the process."""
        if self.channel.is_connected and not self._is_worker:
            self._ending = ending.describe() if error is None else ending.describe_an_exception(error)
            self._report()

    @property
    def _is_worker(self) -> bool:
        return torch_facts.is_loader_worker(self._probe.torch)

    def _report(self) -> None:
        probe, capture = self._probe, self._probe.capture
        if probe.is_ending:
            return
        status: dict[str, Any] = {"version": orders.VERSION, "pid": os.getpid(), "error": probe.error}
        try:
            probe.counter.count_quickly(capture is None)
            is_launcher = probe.is_launcher and not probe.has_an_optimizer  # a script may launch first, and then train
            status.update(self._identity.describe(), isLauncher=is_launcher, isWorker=self._is_worker)
            source = probe.step_source()
            sources, now = list(probe.counter.sources.values()), time()
            sample = partial(places_in_the_job, probe.training_thread)
            probe.stalls.look(source, now, sample)
            if not status["isLauncher"] and not status["isWorker"]:
                self._signs.look(sources, source is not None, now, sample)
                status.update(signAt=self._signs.at, longestPause=self._signs.longest_pause)
            if source:
                status.update(stepSource=source.kind, stepOrder=source.order, stepSeconds=source.usual_seconds)
                status.update(step=source.step, stepAt=source.last)
                if new_steps := self._pace.new_steps(source, sources):
                    status.update(newSteps=new_steps, hasSends=marks.has_sends)
            if ending.failures:
                status.update(failures=list(ending.failures))
            if self._ending is None and hasattr(sys, "last_value") and not status["isLauncher"]:
                self._ending = ending.describe() or None  # another thread may hold the exit up for ever
            if self._ending is not None:
                status.update(ending=self._ending)
            status.update(
                hasOptimizer=probe.has_an_optimizer,
                stem=self._last_stem,
                wantsRequest=capture is not None and capture.tracer.phase == PREPARING,
                closed=capture and capture.closed,
            )
        finally:
            self.channel.report(status)

    def _take(self, datagram: bytes) -> None:
        probe, order = self._probe, orders.decode(datagram, time())
        if not order or probe.error or probe.is_ending:
            return
        if probe.capture and order.only_samples and order.stem == self._last_stem and not order.seconds:
            probe.capture.end("asked")
        elif not probe.capture and order.stem != self._last_stem:
            self._last_stem = order.stem
            probe.capture = Capture(probe, order._replace(only_samples=True) if probe.inherited else order)
            probe.counter.count_quickly(False)
            hooks.time_loaders(probe.torch, True)

    def _tick(self) -> None:
        probe = self._probe
        if not (capture := probe.capture) or probe.is_ending:
            return
        try:
            capture.tick()
        except Exception as error:
            probe.fail(error)
            capture.advance(is_safe=False)
            probe.interrupt_the_main_thread()
        if capture.is_finished or (probe.error and capture.tracer.phase == DONE):
            probe.capture = None
            hooks.time_loaders(probe.torch, False)
            capture.finish()
