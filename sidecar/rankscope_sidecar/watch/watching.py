"""Listens to the probes, and sends the controller a pulse as often as its watch asks."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from rankscope.records.job_identity import JobIdentity
from rankscope.records.protocol import MAX_PROCESSES, Watch
from rankscope.records.pulses import Ending
from rankscope_sidecar.channel import Channel
from rankscope_sidecar.gauges import GAUGES
from rankscope_sidecar.probes.server import ProbeServer
from rankscope_sidecar.probes.status import ProbeStatus
from rankscope_sidecar.watch import fatal_files, progress
from rankscope_sidecar.watch.arrivals import Arrivals
from rankscope_sidecar.watch.endings import EndingLog, has_failed, shifted_ending
from rankscope_sidecar.watch.gpus import GpuNews
from rankscope_sidecar.watch.history import StepHistory, shifted
from rankscope_sidecar.watch.job_identity import JobTracker
from rankscope_sidecar.watch.overhead import Overhead
from rankscope_sidecar.watch.phases import pod as phases

_MIN_SECONDS = 0.5  # between pulses
_RENEW_SECONDS = 30.0  # a probe's order to watch runs out
_BETWEEN_PROGRAMS_SECONDS = 60.0  # for the next Python of a script to import torch
_HAND_OVER_SECONDS = 10.0  # that a pod whose trainer has crashed waits for the evidence to be stored


class Watching:
    def __init__(self, controller: Channel, probes: ProbeServer, is_capturing: Callable[[], bool]) -> None:
        self.endings = EndingLog(partial(fatal_files.read, probes), probes.ask_for_collectives)
        self._controller = controller
        self._probes = probes
        self._is_capturing = is_capturing
        self._job = JobTracker()
        self._named: JobIdentity | None = None  # to the controller
        self._history = StepHistory()
        self._arrivals = Arrivals()
        self._gpus = GpuNews()
        self._phases = phases.PodPhases(probes.cast)
        self._gauges = [gauge() for gauge in GAUGES]
        self._order = Watch(0)
        self._steps_after: float | None = None  # by this node's clock
        self._sent_endings: list[Ending] = []
        self._ordered: dict[tuple[str, int], float] = {}  # when each probe was last told to watch
        self._overhead = Overhead()
        self._sent_captures: list[tuple[float, float]] = []
        self._has_trained = False
        self._probe_seen_at = -_BETWEEN_PROGRAMS_SECONDS  # on the monotonic clock
        self._is_terminating = False
        self._news = asyncio.Event()
        probes.listener = self

    def take(self, order: Watch) -> None:
        self._order, self._sent_endings = order, []
        if not order.remembers:
            self._sent_captures = []
            self._gpus.tell_again()
            self._phases.tell_again(time.time())
        self._steps_after = None if order.steps_after is None else order.steps_after - self._controller.clock.seconds
        self._news.set()

    def heard(self, container: str, status: ProbeStatus) -> None:
        now, overhead = time.time(), self._overhead
        attached_at, job = overhead.attached_at, self._job.current
        self._job.heard(container, status, now)
        if self._is_capturing():
            overhead.capturing(now)
        overhead.heard(container, status, now)
        self.endings.heard(container, status, self._others(container, status) if status.ending else (), now)
        if (
            status.ending is not None
            or status.failures
            or (overhead.attached_at, self._job.current) != (attached_at, job)
        ):
            self._news.set()
        if not status.is_worker and not status.is_launcher:
            self._has_trained |= status.has_optimizer or status.group_rank is not None or status.step is not None
            self._phases.heard(container, status, now, overhead.is_captured(now))
            if self._probes.cast.is_beside_the_trainers(container, status.pid):
                self._history.forget(container, status.pid)
                status = progress.without_steps(status)
            self._history.add(container, status, is_captured=overhead.is_captured(now))
            if not overhead.is_captured(now):
                self._arrivals.add(status)
                for gauge in self._gauges:
                    gauge.heard(container, status)

    def _others(self, container: str, status: ProbeStatus) -> list[ProbeStatus]:
        return [other for other in self._probes.statuses(container).values() if other.pid != status.pid]

    def lost(self, container: str, status: ProbeStatus) -> None:
        self.endings.lost(container, status, self._others(container, status), time.time())
        self._job.lost(container, status, time.time())
        self._overhead.forget(container, status.pid)
        self._history.forget(container, status.pid)
        self._phases.lost(container, status.pid, time.time())
        for gauge in self._gauges:
            gauge.forget(container, status.pid)
        self._ordered.pop((container, status.pid), None)
        if not status.is_worker:
            self._news.set()
        if not status.is_launcher:
            self._probe_seen_at = time.monotonic()

    def _has_probe(self) -> bool:
        """A check that imports torch and ends says nothing of the program that comes after it."""
        is_recent = time.monotonic() - self._probe_seen_at < _BETWEEN_PROGRAMS_SECONDS
        return self._has_trained or is_recent or any(not status.is_launcher for status in self._probes.all_statuses())

    async def serve(self) -> None:
        while True:
            self._news.clear()
            await self._name_the_job()
            trainers = self._probes.trainers()
            self._tell_the_probes(trainers)
            if self._order.seconds:
                await self._send(trainers)
            await asyncio.sleep(_MIN_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._order.seconds - _MIN_SECONDS if self._order.seconds else None):
                    await self._news.wait()

    async def hand_over(self) -> list[Ending]:
        """As the pod goes. Only after a crash does that wait for anything. Returns what no controller has stored."""
        self._is_terminating = True
        await asyncio.sleep(0.1)  # the last words of a process may not have been read yet
        await self._name_the_job()
        if self._order.seconds:
            await self._send(self._probes.trainers())
        deadline = time.monotonic() + _HAND_OVER_SECONDS
        while self._order.seconds and time.monotonic() < deadline and any(map(has_failed, self._new_endings())):
            await asyncio.sleep(0.1)
        endings = self._new_endings()
        return endings if any(ending.was_killed or ending.exception or ending.exit_code for ending in endings) else []

    async def _name_the_job(self) -> None:
        """Before any pulse about it."""
        if (job := self._job.current) and job is not self._named:
            self._named = job
            await self._controller.greet(replace(job, since=job.since and job.since + self._controller.clock.seconds))

    def _tell_the_probes(self, trainers: list[tuple[str, ProbeStatus]]) -> None:
        now = time.monotonic()
        if not self._order.seconds:
            for key in self._ordered:
                self._probes.send(*key, {"watch": False})
            return self._ordered.clear()
        for container, status in trainers:
            if now - self._ordered.get(key := (container, status.pid), -_RENEW_SECONDS) >= _RENEW_SECONDS:
                self._ordered[key] = now
                self._probes.send(*key, {"watch": True})

    def _new_endings(self) -> list[Ending]:
        offset = self._controller.clock.seconds
        endings = (shifted_ending(ending, offset) for ending in self.endings.all)
        role_of = self._probes.cast.role_of
        new = (ending for ending in endings if ending.at > self._order.stored_until)
        return [replace(ending, role=role_of(ending.container, ending.pid)) for ending in new]

    async def _send(self, trainers: list[tuple[str, ProbeStatus]]) -> None:
        offset, order, endings = self._controller.clock.seconds, self._order, self._new_endings()
        cast, processes = self._probes.cast, progress.alive(trainers, self.endings.all, time.time())[:MAX_PROCESSES]
        alive = [status for _, status in processes]
        steps = [] if self._steps_after is None else self._history.after(self._steps_after)
        now, overhead = time.time(), self._overhead
        captures = list(overhead.captures)
        pulse = replace(
            progress.pulse_of(cast.whose_signs_count(processes), overhead.blocked_at(now), offset),
            ranks=len(alive),
            sent_at=now + offset,
            holdouts=progress.holdouts(alive, now),
            roles=cast.report(offset),
            steps=shifted(steps, offset),
            arrivals=self._arrivals.take(),
            endings=endings if endings != self._sent_endings else [],
            is_terminating=self._is_terminating,
            gauges={gauge.name: samples for gauge in self._gauges if (samples := list(gauge.read()))},
            has_probe=self._has_probe(),
            captures=[(span[0] + offset, span[1] + offset) for span in captures if span not in self._sent_captures],
            attached_at=overhead.attached_at and overhead.attached_at + offset,
            gpus=self._gpus.of(alive),
            spans=phases.shifted(self._phases.unsent(), offset),
            going_on=phases.shifted(self._phases.going_on(now), offset),
            usual_wait=self._phases.usual_wait,
            sampled=self._phases.take_lines(now)[:MAX_PROCESSES],
            devices=len({status.gpu for status in alive if status.gpu}),
        )
        if await self._controller.send(pulse) and order is self._order:
            self._sent_endings, self._sent_captures = endings, captures
            self._gpus.sent()
            self._phases.sent()
            self._steps_after = steps[-1].end if steps else self._steps_after
