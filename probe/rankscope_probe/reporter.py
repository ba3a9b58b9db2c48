"""What the probe tells the sidecar of its process."""

from __future__ import annotations

import os
import sys
from functools import partial
from time import time
from typing import Any

from . import ending, graphs, hooks, jax_calls, orders, own_output, sends, sight, torch_facts, usage, xla_tracer
from .channel import Channel
from .fatal import FatalSignals
from .gpu_health import GpuHealth
from .holdings import Holdings
from .identity import Identity
from .learning import Learning
from .memory_kills import MemoryKills
from .pace import Pace
from .recorder import Recorder
from .sampler import Sampler
from .signs import Signs
from .skipped_passes import SkippedPasses
from .stacks import places_in_the_job
from .steps import OPTIMIZER, Source
from .tracers import DONE, PREPARING, Daemon
from .unpatched import get_ident

# The probe is silent while a profiler starts, stops or writes with the GIL held. Longer silence is the job's own.
_DAEMON_BLOCKS_SECONDS = 30  # CUPTI's start, or its last buffers
_WRITING_BLOCKS_SECONDS = 600  # gigabytes of events, on the training thread
_SILENT_SECONDS = 2.0  # two reports
_DESCRIBE_SECONDS = 10.0
_SETTLED_SECONDS = 15.0  # a check that imports torch has ended by then
_STUCK_SECONDS = 10.0  # in a collective after an exception, before that is the rank's end
_ASKED_SECONDS = 60.0

fatal_signals = FatalSignals()


class Reporter:
    def __init__(self, probe: Recorder) -> None:
        self.channel = Channel(probe.kineto.folder)
        self.pid = os.getpid()
        self.pace = Pace(probe)
        self.health = GpuHealth()
        self.holdings = Holdings(probe)
        self.last_stem = ""  # of the last order that the probe took
        self._probe = probe
        self._identity = Identity(probe.torch, probe.is_forked)
        self._signs = Signs(
            "",
            time(),
            lambda: usage.of_the_thread(probe.training_thread_id),
            lambda: usage.of_the_family(probe.training_thread_id),
        )
        self.meet_torch()
        self._settles_at = time() + _SETTLED_SECONDS
        self._has_work: bool | None = None  # the device, in a step that is overdue
        self._has_work_now: bool | None = None  # or in any step, if it may idle
        self._ending: dict[str, Any] | None = None
        self._stuck: dict[str, Any] | None = None
        self._memory_kills = MemoryKills()
        self._memory_kill: str | None = None
        self._failures: list[tuple[int, int]] = []
        self._described: dict[str, Any] = {}
        self._is_settled = False
        self._asked_at = self._described_at = self._reported_at = self._may_block_until = 0.0

    def meet_torch(self) -> None:
        """Makes the parts that depend on torch. It is called again if the job imports torch after JAX."""
        probe = self._probe
        self.learning = Learning(
            probe.torch, probe.counter.sources, lambda: bool(probe.capture or probe.kineto.job_is_profiling)
        )
        self._sampler, self._skipped_passes = Sampler(probe), SkippedPasses(probe, self.learning)
        self._identity.torch = probe.torch
        self._signs.torch_folder = os.path.dirname(probe.torch.__file__) if probe.torch else ""

    def say_goodbye(self, error: BaseException | None = None) -> None:
        """A process that is killed says none. `error` is one that has ended the training, but not the process."""
        if not self.is_worker:
            self._ending = ending.describe_an_exception(error) if isinstance(error, Exception) else ending.describe()
            if not self._ending and not self._probe.is_launcher:
                stepped_at = max((source.last for source in self._probe.counter.sources.values()), default=0)
                self._ending = ending.describe_an_exit(get_ident(), stepped_at)
            is_untidy = any(map(self._ending.get, ("exception", "childPid", "exitCode", "caught")))
            if is_untidy:
                self._memory_kill = self._memory_kills.recent()
                self._ending.update(output=own_output.own_tail())
            # It may fail before its first report. A forked helper that exits with a code is no news.
            if self.channel.is_connected or (is_untidy and (self._ending.get("exception") or not self._is_a_helper)):
                self.report()

    def tell_the_collective(self) -> None:
        """A rank that its launcher stops has no last word, so each report has it for a while."""
        self._asked_at = time()
        self.report()

    @property
    def _is_a_helper(self) -> bool:
        return self._probe.is_forked and not self._identity.describe(False)["groupRank"]

    def _how_it_ends(self, is_a_rank: bool, has_stepped: bool) -> dict[str, Any]:
        self._memory_kills.look()
        # Open MPI installs its handlers, which print a native stack, only where it finds none.
        if self._ending is None and (has_stepped or self.is_worker or "OMPI_COMM_WORLD_RANK" not in os.environ):
            fatal_signals.keep_watching()
        if (failures := list(ending.failures)) != self._failures:
            self._failures, self._memory_kill = failures, self._memory_kills.recent()
        if self._ending is None and hasattr(sys, "last_value") and is_a_rank:
            self._ending = ending.describe() or None  # another thread may hold the exit up for ever
        is_stuck = is_a_rank and self._signs.sight.blocked_on == sight.PEERS and self.still_seconds > _STUCK_SECONDS
        self._stuck = (self._stuck or ending.describe_a_stuck_exit(self._probe.training_thread)) if is_stuck else None
        found: dict[str, Any] = {"failures": failures, "failedOutputs": list(ending.failed_outputs)} if failures else {}
        if (goodbye := self._stuck if self._ending is None else self._ending) is not None:
            found.update(ending=goodbye)
        elif time() - self._asked_at < _ASKED_SECONDS:
            found.update(wait=ending.describe_a_wait(self._probe.training_thread))
        return {**found, "memoryKill": self._memory_kill} if found else found

    @property
    def is_worker(self) -> bool:
        return torch_facts.is_loader_worker(self._probe.torch)

    @property
    def is_followed(self) -> bool:
        """Whether the sidecar will look for what this process leaves at its end."""
        return self.channel.is_connected and not self.is_worker

    @property
    def still_seconds(self) -> float:
        return time() - self._signs.at

    def _who(self, now: float, is_settled: bool) -> dict[str, Any]:
        """A process that makes steps seldom becomes another, so it is asked less often."""
        was_settled, self._is_settled = self._is_settled, is_settled
        if not (is_settled and was_settled) or now > self._described_at + _DESCRIBE_SECONDS:
            probe = self._probe
            is_launcher = probe.is_launcher and not probe.has_an_optimizer  # a script may launch first, and then train
            self._described = {
                **self._identity.describe(is_launcher, sends.were_made),
                "isLauncher": is_launcher,
                "isWorker": self.is_worker,
            }
            self._described_at = now
        return self._described

    def _progress(self, sources: list[Source], has_stepped: bool, now: float) -> dict[str, Any]:
        probe, signs, device = self._probe, self._signs, hooks.device
        if self._reported_at + _SILENT_SECONDS < now < self._may_block_until:
            signs.excuse(now)
        if graphs.capturing:
            signs.note_other_work(now)
        elif device:
            signs.note_progress(device.moved_at)
        signs.note_progress(max(self.learning.skipped_at, self._skipped_passes.seen_at))
        if probe.runs_jax:
            signs.note_progress(jax_calls.called_at)
        signs.step_seconds = probe.stalls.usual_seconds
        signs.look(sources, has_stepped, now, partial(sight.of, probe.training_thread), self._may_wait_for_a_device)
        self._reported_at, self._may_block_until = now, self._until_when_a_profiler_may_block(now)
        found = {"signAt": signs.at, "longestPause": signs.longest_pause, "mayBlockUntil": self._may_block_until}
        if signs.sight.places or signs.sight.waits_for or signs.sight.blocked_on:
            blocked_on = signs.sight.blocked_on or (sight.PEERS if self._has_work else None)
            paused = {"waitsFor": signs.sight.waits_for, "blockedOn": blocked_on, "advancedAt": signs.advanced_at}
            return {**found, **paused, "isSettled": now > self._settles_at}
        return found

    def _may_wait_for_a_device(self) -> bool:
        return self._has_work is not False and torch_facts.accelerator_in_use(self._probe.torch) is not None

    def _until_when_a_profiler_may_block(self, now: float) -> int:
        """It changes each second, so during a capture the sidecar hears from a probe that is not blocked."""
        if (capture := self._probe.capture) is None or capture.tracer.phase == DONE:
            return 0
        is_brief = isinstance(capture.tracer, Daemon) and "stacks" not in capture.order.options
        return int(now) + (_DAEMON_BLOCKS_SECONDS if is_brief else _WRITING_BLOCKS_SECONDS)

    def look_at_the_device(self) -> None:
        """Without the probe's lock, which the job's exit and its forks need."""
        device, self._has_work, self._has_work_now = hooks.device, None, None
        if device and (source := device.source):
            is_overdue = self._probe.stalls.is_overdue(time() - source.last)
            if is_overdue or (device.may_idle and self._probe.capture is None):
                self._has_work_now = device.has_work()
                self._has_work = self._has_work_now if is_overdue else None

    def _sample(self, source: Source | None, now: float) -> dict[str, Any]:
        """A watch may come at any time, and then needs the job's start and its pauses."""
        probe = self._probe
        if probe.error or self._ending is not None:
            return self._sampler.turning_points()
        has_no_updates = source is None or source.kind != OPTIMIZER  # then a capture needs to know its role
        if has_no_updates or self.pace.is_watched or (source and probe.stalls.is_overdue(now - source.last)):
            return self._sampler.take(now, self._has_work_now)
        return self._sampler.turning_points()

    def report(self, with_a_sample: bool = False) -> None:
        probe, capture = self._probe, self._probe.capture
        if probe.is_ending:
            return
        status: dict[str, Any] = {"version": orders.VERSION, "pid": os.getpid(), "error": probe.error}
        try:
            probe.counter.count_quickly(capture is None)
            source = probe.step_source()
            sources, now = list(probe.counter.sources.values()), time()
            status.update(self._who(now, is_settled=capture is None and source is not None and source.step > 10))
            self.pace.set_the_hooks(source, is_captured=capture is not None)
            sample, device = partial(places_in_the_job, probe.training_thread), hooks.device
            if source and probe.runs_jax:
                source.look_for_bursts()
            probe.stalls.look(source, now, sample, self._has_work)
            if not status["isLauncher"] and not status["isWorker"]:
                status.update(self._progress(sources, source is not None, now))
                status.update(self._sample(source, now) if with_a_sample else self._sampler.turning_points())
            if source:
                step_seconds = probe.stalls.steady_seconds or source.usual_seconds
                if device and device.latest and device.step_seconds and not device.events.has_failed:
                    step_seconds = max(step_seconds or 0, device.step_seconds)  # a host's steps may come in bursts
                    status.update(deviceStep=device.latest)
                elif device and graphs.holds_steps():
                    step_seconds = None  # the host's are only the time to queue a replay
                status.update(stepSource=source.kind, stepOrder=source.order, stepSeconds=step_seconds)
                status.update(step=source.step, stepAt=source.last, firstStepAt=source.since)
                status.update(plainSeconds=probe.stalls.plain_seconds)
                if new_steps := self.pace.new_steps(source, sources):
                    status.update(newSteps=new_steps, hasSends=sends.were_made, sendsTo=list(sends.destinations))
            probe.work.follow(source, self.pace.is_watched or capture is not None, probe.has_an_optimizer)
            if probe.work.latest:
                status.update(work=probe.work.latest)
            self.learning.follow(source, self.pace.is_watched and not probe.error, now)
            self._skipped_passes.look(now)
            if runs := {**self.learning.report(is_final=self._ending is not None), **self._skipped_passes.report()}:
                status.update(learning=runs)
            if holdings := self.holdings.take():
                status.update(holdings=holdings)
            if probe.accelerator:
                status.update(gpu=probe.accelerator.identity, health=self.health.reading)
            status.update(self._how_it_ends(not status["isLauncher"], source is not None))
            status.update(
                hasOptimizer=probe.has_an_optimizer,
                runsXla=probe.runs_jax or xla_tracer.job_uses_torch_xla(),
                stem=self.last_stem,
                wantsRequest=capture is not None and capture.tracer.phase == PREPARING,
                closed=capture and capture.closed,
                isProfilerAttached=probe.kineto.cupti.is_attached,
            )
        finally:
            self.channel.report(status)
