"""What a trace may cost the job in memory and in time, and when it has to end. No I/O.

A trace's cost is the memory that it will take while it is written, which is many times that of its events. Torch does
not tell how many events it holds, and the job's own tensors come and go. So the events are taken at their most: all
that the process has above its smallest size, as far as it has had the CPU time to record so much.
"""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from .headroom import Headroom
from .orders import EDGES_FOR_AN_ANSWER, Order

MEMORY, DISK, TIME, ENOUGH = "memory", "disk", "time", "enough"  # why a trace ends before its window does

_MIB = 1 << 20
# The rest is for the job's own ups and downs, and on the machine also for other jobs.
_SHARE_OF_THE_CGROUP, _SHARE_OF_THE_MACHINE = 2 / 3, 1 / 3
# Torch takes up to 8.5 times its operators' memory to write them, and the file is cached. A Python call is kept in so
# few bytes that it takes 62 times.
_COST_OF_A_BYTE, _COST_OF_A_BYTE_WITH_STACKS = 10, 64
_COST_OF_A_WRITTEN_BYTE = 6  # at least
# In a second of operators, or of Python calls, that do nothing: twice what was measured.
_FASTEST_COST, _FASTEST_COST_WITH_STACKS = 4000 * _MIB, 9000 * _MIB
_MIN_COST = 64 * _MIB  # for which a trace is begun
_MIN_COST_ON_A_GPU = 512 * _MIB  # CUPTI and its buffers come before the first event
_MIN_DELAY_SECONDS = 1.0  # an automatic capture may delay a step by this, or by one step
# For each MiB of cost, on a slow machine: to record it, and for torch.profiler to write it on the training thread.
_RECORDING_SECONDS, _WRITING_SECONDS = 0.001, 0.015
_LEAP_SECONDS = 0.02  # between two readings
_BACKWARD_PASS = 3  # times the events of the forward pass. Nothing can stop a trace inside it.


class Reading(NamedTuple):
    at: float
    size: int  # of the process, in bytes
    cpu_seconds: float  # that it has used


class Budget:
    def __init__(self, order: Order, headroom: Headroom) -> None:
        self.trimmed = 0  # from the heap before the trace. The job may take it back.
        self._order = order
        has_stacks = "stacks" in order.options
        self._per_byte = _COST_OF_A_BYTE_WITH_STACKS if has_stacks else _COST_OF_A_BYTE
        self._fastest = _FASTEST_COST_WITH_STACKS if has_stacks else _FASTEST_COST
        self._room = float("inf")  # for the cost
        self._before: deque[Reading] = deque()
        self._last = self._first_edge = self._edge = Reading(0, 0, 0)
        self._smallest = 0  # size of the job itself
        self._edges = 0
        # These are all costs.
        self._cost = self._at_the_edge = self._largest_step = self._largest_leap = 0.0
        self._least_in_this_step = self._least_in_the_last_step = 0.0
        self.note_headroom(headroom)

    def note_headroom(self, headroom: Headroom) -> None:
        """All ranks of a container draw on its headroom at once, and all of the run's pods on their node's."""
        order = self._order
        on_the_machine = _SHARE_OF_THE_MACHINE * headroom.on_the_machine / order.pods_on_the_node
        self._room = min(self._room, min(_SHARE_OF_THE_CGROUP * headroom.in_the_cgroup, on_the_machine) / order.sharers)

    def note_before(self, reading: Reading, step_seconds: float) -> None:
        """The job's smallest size is that of the last two steps before the trace."""
        self._before.append(reading)
        while self._before[0].at < reading.at - max(2 * step_seconds, 0.5):
            self._before.popleft()

    def refusal(self, step_seconds: float, unstoppable_seconds: float, stalls: bool, on_a_gpu: bool) -> str | None:
        """Why no trace may begin. `stalls` says that the training thread would write it."""
        unstoppable = self._fastest * unstoppable_seconds
        if self._room < max(unstoppable, _MIN_COST_ON_A_GPU if on_a_gpu else _MIN_COST):
            return MEMORY
        return TIME if self._writable(step_seconds, stalls) < unstoppable else None

    def is_tight(self, step_seconds: float, stalls: bool) -> bool:
        """Whether one backward pass could take all of it. The trace must then begin with a step."""
        return min(self._room, self._writable(step_seconds, stalls)) < self._fastest * step_seconds

    def note(self, reading: Reading, at_an_edge: bool) -> None:
        """During the trace."""
        if self._before:
            self._smallest = min(earlier.size for earlier in self._before)
            self._last = self._edge = self._before[-1]
            self._before.clear()
        if reading.size < self._smallest:  # the job has freed memory, and the events that it surely had are still there
            self._smallest = reading.size - int(self._least_in_the_last_step / self._per_byte)
        most = self._cost + self._fastest * (reading.cpu_seconds - self._last.cpu_seconds)
        cost = min(self._per_byte * (reading.size - self._smallest), most)
        self._largest_leap = max(self._largest_leap, min(cost - self._cost, self._fastest * _LEAP_SECONDS))
        self._last, self._cost, self._least_in_this_step = reading, cost, min(self._least_in_this_step, cost)
        if at_an_edge:
            self._edges += 1
            if self._edges == 1:
                self._first_edge = reading
            else:
                self._largest_step = max(self._largest_step, cost - self._at_the_edge)
            self._least_in_the_last_step, self._least_in_this_step = self._least_in_this_step, cost
            self._edge, self._at_the_edge = reading, cost

    def end(self, step_seconds: float, stalls: bool) -> str | None:
        """Why the trace has to end now."""
        in_this_step = max(0.0, self._cost - self._at_the_edge)
        ahead = self._largest_step if self._edges > 1 else _BACKWARD_PASS * in_this_step
        cost = self._cost + max(min(ahead, self._fastest * (step_seconds or 1)), self._largest_leap)
        if cost > self._room:
            return MEMORY
        if cost > _COST_OF_A_WRITTEN_BYTE * self._order.disk_bytes / self._order.sharers:
            return DISK
        overdue = self._last.at - self._edge.at - step_seconds
        holds_it_up = min(overdue, _RECORDING_SECONDS * in_this_step / _MIB) > self._delay(step_seconds) / 3
        if cost > self._writable(step_seconds, stalls) or holds_it_up:
            return TIME
        # No harm comes of going on, so here the events are taken at their least.
        events = self._edge.size - self._first_edge.size - self.trimmed if self._edges >= EDGES_FOR_AN_ANSWER else 0
        return ENOUGH if 0 < self._order.enough_bytes < events else None

    def _delay(self, step_seconds: float) -> float:
        return max(_MIN_DELAY_SECONDS, step_seconds) if self._order.is_automatic else float("inf")

    def _writable(self, step_seconds: float, stalls: bool) -> float:
        return _MIB * self._delay(step_seconds) / _WRITING_SECONDS if stalls else float("inf")
