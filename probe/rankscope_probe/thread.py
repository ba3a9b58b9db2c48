"""The probe's own thread: have the sidecar told, take its orders, and keep a capture's time."""

from __future__ import annotations

import os
import signal
from contextlib import contextmanager, suppress
from math import inf
from time import monotonic, time
from typing import Iterator

from . import exits, hang_state, hooks, native, orders, sampler
from .capture import TICK_SECONDS, Capture
from .recorder import Recorder
from .reporter import Reporter
from .tracers import DONE
from .turns import Turns, Wait
from .unpatched import get_ident, sleep

_LEAST_SAMPLE_SECONDS = 0.5  # between two samples, however often it reports
_BUSY_REPORT_SECONDS = 0.2  # during a capture
_QUIET_REPORT_SECONDS = 5.0  # for a loader's worker, which has no news
_RUBBISH_PAUSE_SECONDS = 0.02  # after a useless message, so that a flood of them cannot take the GIL from the job
_FREEING_SECONDS = 0.5  # Kineto frees a trace after it has written it
_TASKS = "/proc/self/task"


class ProbeThread:
    def __init__(self, probe: Recorder, reporter: Reporter) -> None:
        self.is_started = False
        self.ident: int | None = None  # while it runs
        self.turns = Turns()
        self._probe = probe
        self._reporter = reporter
        self._is_unwanted = self._had_a_capture = False
        self._reported, self._sampled, self._trim_at = 0.0, 0.0, inf
        self._draws = sampler.Draws()
        self._last_stacks = ""

    def start(self) -> None:
        """A forked child gets one only if it trains, infers or loads data. `threading` neither lists nor awaits it."""
        if not self.is_started:
            self.is_started = True
            self.turns.start(self._turn)
            if self._probe.is_forked:
                exits.watch_a_child_s_exit(self._probe, self._reporter)

    @contextmanager
    def absence(self) -> Iterator[None]:
        """The thread ends at its next turn, and another takes its place afterwards."""
        deadline = monotonic() + 2 * _QUIET_REPORT_SECONDS
        self._is_unwanted = is_in_the_way = self.is_started and not self._is_unwanted and _count_threads() == 2
        try:
            while is_in_the_way and _count_threads() > 1 and monotonic() < deadline:
                sleep(TICK_SECONDS)
            yield
        finally:
            self._is_unwanted = False
            if is_in_the_way and self.ident is None:
                try:
                    self.turns.start(self._turn)
                except RuntimeError:  # a process that has left its PID namespace can have no new thread
                    self._probe.act(self._reporter.say_goodbye)

    def _turn(self) -> Wait | None:
        probe = self._probe
        with suppress(BaseException):
            if self.ident is None:
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                self.ident = get_ident()
            if not probe.is_ending and not self._is_unwanted:
                if not probe.lock.acquire(blocking=False):  # the job's garbage must not wait while a trace is written
                    return self.turns.wait(-1, TICK_SECONDS)
                probe.lock.release()
                return self.turns.wait(*self._work())
        self.ident = None
        self.turns.restore_the_threshold()
        return None

    def _work(self) -> tuple[int, float]:
        """Returns the descriptor to wait for, and for how long."""
        probe, reporter, earlier = self._probe, self._reporter, self._probe.capture
        has_news = self.turns.has_news
        if has_news and (datagram := reporter.channel.receive()):
            probe.act(self._take, datagram)
            self._answer(orders.decode_request(datagram))
        if has_news and probe.capture is earlier:
            return -1, _RUBBISH_PAUSE_SECONDS
        if probe.capture:
            probe.capture.look_at_the_device()
            probe.act(self._tick)
        elif monotonic() > self._trim_at:
            self._trim_at = inf
            native.trim_the_heap()
        capture = probe.capture
        reporter.health.look(probe.accelerator, is_wanted=reporter.pace.is_watched or capture is not None)
        reporter.holdings.look(reporter.pace.is_watched and capture is None, reporter.health.reading)
        if capture is None or not self._had_a_capture or monotonic() - self._reported > _BUSY_REPORT_SECONDS:
            self._reported, self._had_a_capture = monotonic(), capture is not None
            reporter.look_at_the_device()
            is_due = self._reported - self._sampled >= _LEAST_SAMPLE_SECONDS
            self._sampled = self._reported if is_due else self._sampled
            probe.act(reporter.report, is_due)
        is_quiet = reporter.channel.is_connected and reporter.is_worker
        until_a_sample = sampler.seconds_until_the_next(probe.stalls.usual_seconds, self._draws.next())
        idle = _QUIET_REPORT_SECONDS if is_quiet else until_a_sample
        return reporter.channel.descriptor, capture.seconds_to_next_tick() if capture else idle

    def _answer(self, request: orders.Request | None) -> None:
        probe = self._probe
        if request is None or probe.is_ending:
            return
        if request.watch is not None:
            probe.act(self._reporter.pace.watch, request.watch and not probe.error)
        elif request.collective:
            probe.act(self._reporter.tell_the_collective)
        elif request.stacks and request.stacks != self._last_stacks:
            self._last_stacks = request.stacks
            path = f"{probe.kineto.folder}/{request.stacks}_{os.getpid()}.stacks"
            hang_state.write(path, probe, self._reporter.still_seconds, with_collectives=not self._reporter.is_worker)

    def _take(self, datagram: bytes) -> None:
        probe, order = self._probe, orders.decode(datagram, time())
        if not order or probe.error or probe.is_ending:
            return
        if probe.capture and order.only_samples and order.stem == self._reporter.last_stem and not order.seconds:
            probe.capture.end("asked")
        elif not probe.capture and order.stem != self._reporter.last_stem:
            self._reporter.last_stem = order.stem
            probe.capture = Capture(
                probe, order._replace(only_samples=True) if probe.inherited else order, probe.make_way
            )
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
            self._trim_at = monotonic() + _FREEING_SECONDS if capture.has_traced else self._trim_at


def _count_threads() -> int:
    """0 if that cannot be told."""
    with suppress(OSError):
        return len(os.listdir(_TASKS))
    return 0
