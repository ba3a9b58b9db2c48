"""The job's steps as its device makes them. The host only queues the work, and may be many steps ahead."""

from __future__ import annotations

from collections import deque
from time import time
from typing import Any

from . import mark_budget, torch_facts
from .accelerator import Accelerator
from .device_events import DeviceEvents
from .device_steps import BATCH, COLLECTIVE, END, KINDS, OPTIMIZER, REQUEST, Passed, figures
from .steps import Source
from .unpatched import get_ident

_ALL = frozenset(KINDS)
_MAX_MARKS = 128  # of one kind in a timed step, which may hold a whole evaluation
_UNTIMED_SECONDS = 3.0  # at most, however much slower the steps have become
_IDLE_SHARE = 0.05  # of a step. A device that may idle for less has no loss to find.
_MAX_ROWS = 64
_REPLAY, _REPLAYS_TO_A_MARK = "replay", 16


class DeviceLine:
    def __init__(self, torch: Any, accelerator: Accelerator) -> None:
        self.events = DeviceEvents(torch, accelerator)
        self.source: Source | None = None  # whose steps are marked
        self.times_every_step = False
        self.training_thread = 0
        self.step_seconds: float | None = None
        self.latest: tuple[int, float] | None = None  # the last step that was seen to end, and when, by the host
        self._rows: deque[list[Any]] = deque(maxlen=_MAX_ROWS)  # of the timed steps
        self._idle_steps: deque[bool] = deque([False] * 5, maxlen=5)  # of the latest timed ones
        self.moved_at = 0.0  # when the device was last seen to get on, while its host stood still
        self._torch = torch
        self._step = 0  # that the host is in
        self._counts: dict[str, int] = {}  # in that step
        self._replays = 0
        self._in_every_step: frozenset[str] = frozenset()
        self.kinds = self._in_every_step  # of the marks that this step gets
        self._last_kind = END
        self._next_timed = 0  # follows this step
        self._is_timed = False
        self._overdue_at = self._followed_at = 0.0
        self._has_a_loader = False
        self._whole: set[int] = set()  # timed steps that lack no mark
        self._marks: list[Passed] = []  # since the end of the last step that the device has passed
        self._ends: deque[tuple[int, float]] = deque(maxlen=12)  # by the device's clock
        self._looked_in: tuple[int, ...] = ()

    def follow(self, source: Source | None) -> None:
        if source is not self.source:
            self.source, self.latest, self.step_seconds = source, None, None
            self.kinds, self._is_timed, self._next_timed = frozenset(), False, 0
            self._followed_at = time()
            self._ends.clear()
            self._whole.clear()

    # The hooks.

    def mark(self, kind: str) -> None:
        """Only for one of `kinds`. A hook asks first, since a call with cold caches costs microseconds."""
        if get_ident() != self.training_thread and not torch_facts.is_in_backward(self._torch):
            return
        number = self._counts[kind] = self._counts.get(kind, 0) + 1
        if not self._is_timed:
            self.events.record((kind, self._step, number), False)
            return
        # The first collective shows who is late, and one inside the optimizer that this may wait for others.
        is_telling = kind != COLLECTIVE or number == 1 or self._last_kind == OPTIMIZER or kind in self._in_every_step
        self._last_kind = kind
        if is_telling and (number > _MAX_MARKS or not self.events.record((kind, self._step, number), True)):
            self.kinds, self._is_timed = self._in_every_step, False

    def replays(self) -> None:
        """A graph with no step in it, as of decoding. The host may queue minutes of those, and then wait."""
        self._replays += 1
        if self._replays % _REPLAYS_TO_A_MARK == 0 and get_ident() == self.training_thread:
            self.events.record((_REPLAY, self._step, self._replays), False)

    def stepped(self, step: int) -> None:
        now = time()
        is_due = step >= self._next_timed or now > self._overdue_at or self.times_every_step
        if is_due or self._is_timed:
            self._end_or_begin_a_timed_step(step, is_due, now)
        elif END in self.kinds:
            self.events.record((END, step, 1), False)
        self._step, self._counts, self._replays = step + 1, {}, 0

    def _end_or_begin_a_timed_step(self, step: int, begins: bool, now: float) -> None:
        is_marked, seconds = self.events.record((END, step, 1), True), self.step_seconds
        if self._is_timed and is_marked and step == self._step:
            self._whole.add(step)
            self._has_a_loader = BATCH in self._counts
            self._in_every_step = mark_budget.in_every_step({**self._counts, END: 1}, seconds or 0)
        if begins:
            self._read(from_outside=False)
            self._next_timed = mark_budget.next_timed(step + 1, seconds) - 1 if seconds else 0
            self._overdue_at = now + _UNTIMED_SECONDS
        self._is_timed = begins and is_marked
        self.kinds, self._last_kind = _ALL if self._is_timed else self._in_every_step, END

    def _read(self, from_outside: bool) -> None:
        with self.events.asking(from_outside) as may_ask:
            for (kind, step, _), passed in self.events.take_the_passed(from_outside) if may_ask else ():
                self._marks.append(passed)
                if kind == END:
                    self._ended(step, passed)

    def _ended(self, step: int, end: Passed) -> None:
        marks, self._marks, offset = self._marks, [end], self.events.clock.offset
        if end.host < self._followed_at:  # its number is another source's
            return
        if step in self._whole:
            self._whole.remove(step)
            self._rows.append(row := figures(marks, offset))
            self._idle_steps.append(row[-1] < (1 - _IDLE_SHARE) * row[0])
        self._ends.append((step, end.device))
        ends = list(self._ends)
        gaps = sorted((at - then) / (later - one) for (one, then), (later, at) in zip(ends, ends[1:]) if later > one)
        self.step_seconds = max(gaps[len(gaps) // 2], 1e-6) if len(gaps) > 1 else None
        self.latest = step, end.device + offset

    # For the probe's own thread. It asks the device only while the host stands still, in a capture, or if it may idle.

    @property
    def may_idle(self) -> bool:
        return sum(self._idle_steps.copy()) > 2

    def has_work(self, may_block: bool = False) -> bool | None:
        """Whether the device has kernels to run. None if that is unknown."""
        events, found = self.events, None
        pending, place = len(events.pending), (self._step, *list(self._counts.values()))
        with events.asking(from_outside=True) as may_ask:
            if may_ask:
                self._read(from_outside=True)
                found = events.has_work(may_block)
        if place == self._looked_in and len(events.pending) < pending:
            self.moved_at = time()
        self._looked_in = place
        awaits_its_batch = self._has_a_loader and self._is_timed and self._last_kind in (END, REQUEST)
        return False if found is None and may_ask and awaits_its_batch else found

    def take_rows(self) -> list[list[Any]]:
        return [self._rows.popleft() for _ in range(len(self._rows))]

    def has_ended(self, step: int) -> bool:
        """Whether no mark of that step was still to be passed, when the device was last asked."""
        waiting = self.events.pending.copy()
        return self.events.has_failed or not waiting or waiting[0][0][1] > step

    def whereabouts(self) -> dict[str, Any] | None:
        """For a job that hangs."""
        has_work, found = self.has_work(), None
        with self.events.asking(from_outside=True) as may_ask:
            if may_ask:
                waiting = self.events.places_not_passed()
                found = {"hasWork": has_work, "reached": dict(self.events.reached), "next": next(iter(waiting), None)}
                found["isMarked"] = bool(self.source and self._in_every_step)
        return found
