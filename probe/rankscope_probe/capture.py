"""One order, from its arrival until its files are whole. The probe's lock is held in every method."""

from __future__ import annotations

import os
from time import process_time, time
from typing import Callable, Sequence

from . import exchanges, headroom, marks, native, orders, sends, stacks, torch_facts, xla_tracer
from .budget import ENOUGH, Budget, Reading
from .journal import Journal
from .orders import Order
from .shield import tolerating
from .state import State
from .steps import Source
from .tracers import DONE, PREPARING, READY, RECORDING, Daemon, Profiler
from .unpatched import get_ident
from .xla_tracer import XlaProfiler

TICK_SECONDS = 0.02
_POLL_SECONDS = 2.5  # that Kineto gets to ask the sidecar for its request, however soon the window opens
_WORKER_SAMPLE_SECONDS = 0.05
_PARKING_SECONDS = 1.0  # a training thread that runs no Python for so long is waiting, and records nothing
_WRITE_SECONDS = 0.25
_HEADROOM_SECONDS = 0.1
_LANDING_SECONDS = 10.0  # that the trace waits for the device to end the window's last step
_STALL_SECONDS = 10.0  # for which a stall that outlasts the window is followed, to learn its length
_SAMPLES_BEFORE_THINNING = 500


class Capture:
    def __init__(self, state: State, order: Order, make_way: Callable[[], None]) -> None:
        """`make_way` ends the trace, and waits for that."""
        if runs_xla := state.runs_jax or xla_tracer.job_uses_torch_xla():
            order = order._replace(enough_bytes=xla_tracer.ENOUGH_BYTES)
        self.order = order
        self.opened: float | None = None
        self.closed: float | None = None
        self.is_finished = False
        self._state = state
        self._kineto = kineto = state.kineto
        self._ordered = self._written = self._chosen = self._wanted_since = self._due = now = time()
        self._next_sample = 0.0
        self._own_thread = get_ident()
        self._trace = f"{kineto.folder}/{order.stem}_{os.getpid()}.json"
        self.journal = Journal(f"{kineto.folder}/{order.stem}_{os.getpid()}.probe")
        self._budget = Budget(order, headroom.measure())
        self._measured = now
        self._source = source = state.step_source()
        self._first_step = orders.reachable_first_step(order, source.step, source.usual_seconds, now) if source else 0
        self._edges: list[float] = []
        self._owes_a_mark = False
        self._has_work: bool | None = None  # the device, a moment ago
        self._work_seen: set[bool | None] = set()
        self._landing: tuple[int, float] | None = None  # a step that the device has yet to end, and a deadline
        self._is_ending = False  # the trace holds its last step
        self._wanted = READY
        self._owner: int | None = None  # the thread on which the tracer started
        self._cut: str | None = None  # why the trace ends before the window does
        self._because: str | None = None  # why it is not the daemon
        self.tracer: Daemon | Profiler | XlaProfiler = Profiler(kineto, self._trace, order.options, state.accelerator)

        torch = kineto.torch
        obstacle = kineto.obstacle() if order.use_daemon and torch else None
        uses_daemon = order.use_daemon and not obstacle
        if order.only_samples:
            self._wanted = DONE
        elif runs_xla:
            self._prepare_for_xla(make_way)
        elif not torch.autograd.kineto_available():
            self.cut("no kineto")
        elif not source and torch_facts.may_use_an_accelerator(torch) and not torch_facts.accelerator_in_use(torch):
            self.cut("starting")  # a profiler would start CUDA before the job has chosen its devices
        elif not kineto.cupti.allows_a_trace(order.is_automatic):
            self.cut("cupti")
        elif refusal := self._refusal(stalls=not uses_daemon):
            self.cut(refusal)
        else:
            self._trim_the_heap()
            if uses_daemon:
                self.tracer = Daemon(kineto, self._trace, order.options)
            elif obstacle:
                kineto.retired = self._because = obstacle  # a request that it took now would wait there for ever
            self._check_the_budget()

    def _prepare_for_xla(self, make_way: Callable[[], None]) -> None:
        if not self.order.may_start_xla_s:
            self.cut("server")
        elif not (runtime := xla_tracer.runtime(self._state.runs_jax)):
            self.cut("jax")
        elif (runtime.keeps_the_gil or runtime.is_on_cuda) and self.order.is_automatic:  # its stop stalls the job
            self.cut("time")
        else:
            self.tracer = XlaProfiler(runtime, self._trace, self.order.options, make_way)
            if refusal := self._refusal(stalls=False):
                self.cut(refusal)
            else:
                self._trim_the_heap()
                self._check_the_budget()

    def _trim_the_heap(self) -> None:
        """Events that went into freed memory would not show in the process's size."""
        size = headroom.private_bytes()
        native.trim_the_heap()
        self._budget.trimmed = max(0, size - headroom.private_bytes())

    @property
    def _step_seconds(self) -> float | None:
        return self._source.usual_seconds if self._source else None

    def _refusal(self, stalls: bool) -> str | None:
        """Only the main thread can be interrupted. Another stops a trace at the end of its step."""
        if isinstance(self.tracer, XlaProfiler):  # which stops at any moment
            return self._budget.refusal(self._step_seconds or 0, 0, False, not self.tracer.runtime.is_on_cpus)
        step = self._step_seconds or _PARKING_SECONDS
        unstoppable = 0 if self._state.trains_on_the_main_thread else step if stalls else min(step, _PARKING_SECONDS)
        on_a_gpu = torch_facts.may_use_an_accelerator(self._kineto.torch)
        return self._budget.refusal(self._step_seconds or 0, unstoppable, stalls, on_a_gpu)

    def _check_the_budget(self, at_an_edge: bool = False) -> None:
        if self._wanted == DONE:
            return
        budget, step_seconds, now = self._budget, self._step_seconds or 0, time()
        reading = Reading(now, headroom.private_bytes(), process_time())
        if self.is_recording:
            budget.note(reading, at_an_edge)
        else:
            budget.note_before(reading, step_seconds)
        stalls = isinstance(self.tracer, Profiler)
        if not at_an_edge and now - self._measured > _HEADROOM_SECONDS:
            self._measured = now
            budget.note_headroom(headroom.measure())
            if self.tracer.phase == READY and (refusal := self._refusal(stalls)):  # the job's own peak has shown since
                self.cut(refusal)
        if self.is_recording and (why := budget.end(step_seconds, stalls)):
            if why != ENOUGH:
                self.cut(why)
            elif not self._is_ending:
                self._cut = why
                self._end_the_trace()

    @property
    def has_traced(self) -> bool:
        return self._owner is not None

    @property
    def is_recording(self) -> bool:
        return self.tracer.phase == RECORDING

    def seconds_to_next_tick(self) -> float:
        order, now = self.order, time()
        usual = _WORKER_SAMPLE_SECONDS if order.only_samples else TICK_SECONDS
        moments = () if order.steps else (order.start - now, order.start + order.seconds - now)
        self._due = now + min([usual, *(moment for moment in moments if moment > 0)])
        return self._due - now

    def look_at_the_device(self) -> None:
        """Just before a tick. It alone runs without the probe's lock, which the job's steps and its exit need."""
        device = self._state.device
        if not (device and device.source and self.opened):
            return
        self._has_work = device.has_work(may_block=self._has_work is False)  # an idle stream is not full a tick later
        self._work_seen.add(self._has_work)
        for row in device.take_rows():
            self.journal.add_device_step(row)
        if self._landing and device.has_ended(self._landing[0]):
            self._landing = None

    def tick(self) -> None:
        """On the probe's own thread."""
        order, now = self.order, time()
        if self.opened is None and self.closed is None:
            if order.steps and not order.only_samples and orders.has_waited_too_long(order, now):
                self.end("no step")
            elif now >= order.start and (order.only_samples or not order.steps):
                self._open(now)
        if self.opened is not None and self.closed is None:
            if self._wanted == READY and not self._awaits_a_step(now):
                self._want(RECORDING)
            self._watch(now)
        if self._is_ending and not (self._landing and now < self._landing[1]):
            self._landing = None
            self._want(DONE)
        self._check_the_budget()  # after the sample, since reading a file lets the training thread move on
        if now - self._chosen > 0.5:
            self.choose_the_source()
        self.advance(is_safe=False)
        if self._is_overdue(now):
            if self._owner and stacks.has_ended(self._owner):
                self.tracer.phase, self._cut = DONE, "thread"  # torch.profiler's events have gone with their thread
            self._state.interrupt_the_main_thread()
        if self.closed is not None and self.tracer.phase == DONE and not self._has_more_to_see(now):
            self.finish()

    def _has_more_to_see(self, now: float) -> bool:
        stalls = self._state.stalls
        follows_a_stall = stalls.is_stalled and not self._cut and now < stalls.stepped_at + _STALL_SECONDS
        return follows_a_stall or self._landing is not None

    def _watch(self, now: float) -> None:
        assert self.opened
        if now >= self._next_sample:  # first, before anything lets the training thread move on
            self.journal.add_sample(self._state.training_thread, self._due, self._has_work)
            self._next_sample = now + (now - self.opened) / _SAMPLES_BEFORE_THINNING
        if self._is_over(now):
            self._close(now)
        if now - self._written > _WRITE_SECONDS:
            self._written = now
            self.journal.write(opened=self.opened)

    def _is_over(self, now: float) -> bool:
        edges: Sequence[float] = self._edges
        if self._source and (seconds := self._source.queued_seconds):
            if isinstance(self.tracer, XlaProfiler) and self.is_recording:
                edges = list(filter(self.tracer.has_seen, edges))
            edges = orders.ended(edges, seconds, now)
        return orders.is_over(self.order, edges, self._step_seconds, self._state.last_sign(self.order.start), now)

    def _is_overdue(self, now: float) -> bool:
        """Whether torch.profiler has waited too long for the end of a step, where it is best started and stopped."""
        if isinstance(self.tracer, Daemon) or self.tracer.phase >= self._wanted:
            return False
        if isinstance(self.tracer, XlaProfiler):
            return self.is_recording and now > self._wanted_since + _PARKING_SECONDS
        longest = min(3 * (self._step_seconds or 1), self.order.seconds / 2, 5)
        timeout = 0 if self._source is None or self._cut else longest
        return now - self._wanted_since >= timeout

    def choose_the_source(self) -> None:
        """The job may begin to step, or go on to another phase, while the capture waits or runs."""
        self._chosen = time()
        source = self._state.step_source()
        if source is not self._source and self.closed is None and not (self.order.steps and self._edges):
            if not (
                source
                and self._source
                and source.kind == self._source.kind
                and abs(source.step - self._source.step) <= 1
            ):
                self._first_step = 0
            self._source, self._edges = source, []
            self.journal.forget_steps()

    def stepped(self, source: Source, is_safe: bool) -> None:
        """On the thread that has just ended a step of this source."""
        order, now = self.order, source.last
        if source.step == 1:
            self.choose_the_source()
        if source is not self._source:
            if self._wanted == DONE and self._cut:
                self.advance(is_safe)
            return
        is_waiting = self.opened is None and self.closed is None
        if order.steps and is_waiting and orders.opens(order, self._first_step, source.step, now):
            self._open(now)
        if self.opened is not None and self.closed is None:
            self._want(RECORDING)
            self.advance(is_safe)
            self._edges.append(now)
            self.journal.add_step(source.step, now)
            exchanges.stepped()
            self._owes_a_mark = True
            self._mark()
            self._check_the_budget(at_an_edge=True)
            if (order.steps or now >= order.start + order.seconds) and self._is_over(now):
                self._close(now)
        elif self.is_recording:
            self._owes_a_mark = True
            self._mark()
        self.advance(is_safe)
        if not is_safe and isinstance(self.tracer, Profiler) and self.tracer.phase < self._wanted:
            self._state.interrupt_the_main_thread()  # it is inside the backward pass, and can act just after it

    def _mark(self) -> None:
        """An empty range in the trace, by which any later analysis finds the true steps. XLA's shows them anyway."""
        if isinstance(self.tracer, XlaProfiler):
            return
        if self._owes_a_mark and self.is_recording and self._source and not self._is_ending:
            self._owes_a_mark = False
            name = f"Rankscope.step#{self._source.kind}-{self._source.order}"
            with self._kineto.torch.autograd.profiler.record_function(name):
                pass

    def _want(self, phase: int) -> None:
        if phase > self._wanted:
            self._wanted, self._wanted_since = phase, time()

    def _awaits_a_step(self, now: float) -> bool:
        """With a tight budget, a trace by time begins at the end of a step, unless none comes."""
        step_seconds = self._step_seconds or 0
        is_tight = self._budget.is_tight(step_seconds, stalls=isinstance(self.tracer, Profiler))
        return is_tight and now < self.order.start + min(1.5 * step_seconds, self.order.seconds / 2)

    def _open(self, now: float) -> None:
        self.opened = now
        self.journal.watch(True)
        exchanges.watch(True)

    def _close(self, now: float) -> None:
        self.closed = now
        if self._owner is None and not self.order.only_samples:
            is_xla_s = isinstance(self.tracer, XlaProfiler) and self.tracer.job_is_profiling
            self._cut = self._cut or ("jax's own" if is_xla_s else "busy" if self._kineto.job_is_profiling else "late")
        self._end_the_trace()
        self.journal.watch(False)
        exchanges.watch(False)

    def _end_the_trace(self) -> None:
        """Kineto drops the kernels that end after the stop. torch.profiler waits for them itself."""
        device, source = self._state.device, self._source
        if device and source and device.source is source and self._edges:
            self._landing, self._is_ending = (source.step, time() + _LANDING_SECONDS), True
        if not (self._is_ending and self.is_recording and isinstance(self.tracer, Daemon)):
            self._want(DONE)

    def cut(self, why: str) -> None:
        """End the trace. The probe's own evidence goes on."""
        if self._wanted != DONE:
            self._cut = why
            self._want(DONE)

    def end(self, why: str) -> None:
        self.cut(why)
        if self.closed is None:
            self._close(time())
        self._landing = None

    def ends_at_a_fork(self, may_train: bool) -> bool:
        """No switch stops a child's memory events. And the child of a process that does not train may be a rank."""
        if isinstance(self.tracer, XlaProfiler):  # a forked child cannot use XLA
            return False
        is_inherited = isinstance(self.tracer, Daemon) or self._owner == get_ident()
        return is_inherited and ("memory" in self.order.options or not may_train)

    def make_way(self) -> None:
        """For the job's own profiler. A trace that has not begun may still do so once that has stopped."""
        if self._owner is not None:
            self.cut("profiler")
        elif isinstance(self.tracer, Daemon):
            self.tracer.advance(DONE, is_safe=False)
            self._because = "the job was using torch.profiler itself"

    def advance(self, is_safe: bool) -> None:
        """`is_safe` says that torch.profiler could start or stop on this thread, at this moment."""
        tracer = self.tracer
        is_stopping = isinstance(tracer, Daemon) and self.is_recording and self._wanted == DONE
        if is_stopping and get_ident() == self._own_thread and time() < self._wanted_since + _PARKING_SECONDS:
            # Kineto frees its events on a thread of its own, and an operator that is being recorded at that moment
            # writes into freed memory. So the job's thread stops the trace, and waits meanwhile.
            return self._state.interrupt_the_main_thread()
        if isinstance(tracer, XlaProfiler):  # which any thread may start
            is_its_turn = self._cut in ("exit", "profiler") and get_ident() != self._own_thread
            tracer.advance(self._wanted, is_safe and (is_its_turn or get_ident() == self._state.training_thread))
        else:
            tracer.advance(self._wanted, is_safe and get_ident() == (self._owner or self._state.training_thread))
        if self._owner is None and isinstance(tracer, Daemon):
            is_late = self.order.steps or time() > self._ordered + _POLL_SECONDS
            if tracer.phase == PREPARING and self._wanted == RECORDING and is_late:
                tracer.advance(DONE, is_safe=False)
            if tracer.phase == DONE and self._wanted != DONE:
                self._because = self._because or self._kineto.retired
                with tolerating(OSError):
                    os.unlink(self._trace)
                self.tracer = Profiler(self._kineto, self._trace, self.order.options, self._state.accelerator)
                if refusal := self._refusal(stalls=True):
                    self.cut(refusal)
                self.advance(is_safe)
        if self._owner is None and self.is_recording:
            self._owner = get_ident()
            if is_safe and self.order.steps and len(self._edges) == 1:
                self._mark()

    def finish(self) -> None:
        if not self.is_finished:
            self.is_finished = True
            self._kineto.cupti.note_the_end(time())
            self.journal.watch(False)
            exchanges.watch(False)
            stalls, was_idle = self._state.stalls, self._work_seen - {None} == {False}
            while marks.blocking_calls:
                self.journal.add_blocking_call(*marks.blocking_calls.popitem())
            for stall in stalls.stalls(time()):
                self.journal.add_stall(stall)
            self.journal.finish(
                lastStep=stalls.step,
                usualSeconds=stalls.usual_seconds,
                queuedSeconds=self._source.queued_seconds if self._source else 0,
                opened=self.opened,
                closed=self.closed,
                stepSource=self._source and self._source.kind,
                method=self.tracer.name if self.has_traced else None,
                because=self._because,
                cut=self._cut,
                usesAccelerator=bool(torch_facts.accelerator_in_use(self._kineto.torch)),
                hasSends=sends.were_made,
                exchanges=exchanges.take(),
                work=self._state.work.since(self.opened or time()),
                leftCupti=self.has_traced and self._kineto.cupti.is_attached,
                noKernels=self._kineto.cupti_errors.cause(was_idle) if self.has_traced else None,
            )
