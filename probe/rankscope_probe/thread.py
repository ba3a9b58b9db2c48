"""The probe's own thread: have the sidecar told, take its orders, and keep a capture's time."""

from __future__ import annotations

import _thread
import os
import signal
from contextlib import suppress
from time import monotonic, time
from typing import TYPE_CHECKING

from . import hooks, lifecycle, orders, standstill
from .capture import Capture
from .tracers import DONE

if TYPE_CHECKING:
    from .process import Probe

_REPORT_SECONDS = 1.0
_BUSY_REPORT_SECONDS = 0.2  # during a capture
_QUIET_REPORT_SECONDS = 5.0  # for a loader's worker, which has no news


class ProbeThread:
    def __init__(self, probe: Probe) -> None:
        self.is_started = False
        self._probe = probe
        self._last_stacks = ""

    def start(self) -> None:
        """A forked child gets one only if it trains or loads data. `threading` neither lists it nor waits for it."""
        if not self.is_started:
            self.is_started = True
            _thread.start_new_thread(self._serve, ())
            if self._probe.is_forked:
                lifecycle.watch_a_child_s_exit(self._probe)

    def _serve(self) -> None:
        probe, channel = self._probe, self._probe.reporter.channel
        with suppress(BaseException):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            reported, had_a_capture = 0.0, False
            while not probe.is_ending:
                capture = probe.capture
                if capture is None or not had_a_capture or monotonic() - reported > _BUSY_REPORT_SECONDS:
                    reported, had_a_capture = monotonic(), capture is not None
                    probe.act(probe.reporter.report)
                idle = _QUIET_REPORT_SECONDS if channel.is_connected and probe.reporter.is_worker else _REPORT_SECONDS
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
            probe.act(probe.reporter.pace.watch, request.watch and not probe.error)
        elif request.stacks and request.stacks != self._last_stacks:
            self._last_stacks = request.stacks
            path = f"{probe.kineto.folder}/{request.stacks}_{os.getpid()}.stacks"
            standstill.write(path, probe.torch, probe.training_thread, with_collectives=not probe.reporter.is_worker)

    def _take(self, datagram: bytes) -> None:
        probe, order = self._probe, orders.decode(datagram, time())
        if not order or probe.error or probe.is_ending:
            return
        if probe.capture and order.only_samples and order.stem == probe.reporter.last_stem and not order.seconds:
            probe.capture.end("asked")
        elif not probe.capture and order.stem != probe.reporter.last_stem:
            probe.reporter.last_stem = order.stem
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
