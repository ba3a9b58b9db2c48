"""What a trace may cost the job in memory and in time, and when it has to end. No I/O.

Torch does not tell how many events it holds, so they are measured as the growth of the process. A trace's cost is the
memory that it will take while it is written, which is many times that.
"""

from __future__ import annotations

from collections import deque

from .headroom import Headroom
from .orders import EDGES_FOR_AN_ANSWER, Order

MEMORY, TIME, ENOUGH = "memory", "time", "enough"  # why a trace ends before its window does

_MIB = 1 << 20
_SHARE_OF_HEADROOM = 2 / 3  # the rest is for the job's own ups and downs
_RANKS_ON_A_MACHINE = 8  # at least: other pods of the node may be captured in the same window
# Torch takes up to 8.5 times its operators' memory to write them, and the file is cached. A Python call is kept in so
# few bytes that it takes 62 times.
_COST_OF_A_BYTE, _COST_OF_A_BYTE_WITH_STACKS = 10, 64
_FASTEST_COST = 2500 * _MIB  # a second, in a loop of operators that do nothing
_LEAST_COST = 64 * _MIB  # for which a trace is begun
_LEAST_COST_ON_A_GPU = 512 * _MIB  # CUPTI and its buffers come before the first event
_LEAST_DELAY_SECONDS = 1.0  # an automatic capture may delay a step by this, or by one step
# For each MiB of cost, on a slow machine. The daemon only slows the operators, and torch.profiler also stalls to write.
_DELAY_SECONDS, _DELAY_SECONDS_WITH_A_STALL = 0.001, 0.015
_MOST_OVERHEAD = 3  # times its own length, that recording adds to a step
_BACKWARD_PASS = 3  # times the events of the forward pass. Nothing can stop a trace inside it.


class Budget:
    def __init__(self, order: Order, headroom: Headroom) -> None:
        self.trimmed = 0  # from the heap before the trace. The job may take it back.
        self._order = order
        self._per_byte = _COST_OF_A_BYTE_WITH_STACKS if "stacks" in order.options else _COST_OF_A_BYTE
        self._room = float("inf")  # for the cost
        self._before: deque[tuple[float, int]] = deque()  # when, and the size of the process
        self._usual = 0  # the largest of those
        self._edges: list[int] = []  # the size at the first end of a step in the trace, and at the latest
        self._steps = self._largest_step = 0
        self._grown = 0
        self._largest_leap = 0  # between two looks
        self.note_headroom(headroom)

    def note_headroom(self, headroom: Headroom) -> None:
        """All ranks of a container draw on its headroom at once."""
        ranks = self._order.sharers
        own = min(headroom.in_the_cgroup / ranks, headroom.on_the_machine / max(ranks, _RANKS_ON_A_MACHINE))
        self._room = min(self._room, _SHARE_OF_HEADROOM * (own + self._grown))

    def note_usual_size(self, size: int, step_seconds: float, now: float) -> None:
        """Before the trace. A step's own tensors come and go, so the peak of the last two steps counts."""
        self._before.append((now, size))
        while self._before[0][0] < now - max(2 * step_seconds, 0.5):
            self._before.popleft()

    def refusal(self, step_seconds: float, unstoppable_seconds: float, stalls: bool, on_a_gpu: bool) -> str | None:
        """Why no trace may begin. `stalls` says that the training thread would write it."""
        unstoppable = _FASTEST_COST * unstoppable_seconds
        if self._room < max(unstoppable, _LEAST_COST_ON_A_GPU if on_a_gpu else _LEAST_COST):
            return MEMORY
        return TIME if self._affordable(step_seconds, stalls) < unstoppable else None

    def is_tight(self, step_seconds: float, stalls: bool) -> bool:
        """Whether one backward pass could take all of it. The trace must then begin with a step."""
        return min(self._room, self._affordable(step_seconds, stalls)) < _FASTEST_COST * step_seconds

    def note_size(self, size: int, at_an_edge: bool) -> None:
        """During the trace. At the ends of steps the job's own size is the same, and so the events show best there."""
        if self._before:
            self._usual = max(size for _, size in self._before)
            self._before.clear()
        grown = max(self._grown, size - self._usual)
        if at_an_edge:
            self._steps += 1
            self._largest_step = max(self._largest_step, size - self._edges[-1]) if self._edges else 0
            self._edges = [*self._edges[:1], size]
            grown = max(grown, size - self._edges[0])
        self._largest_leap, self._grown = max(self._largest_leap, grown - self._grown), grown

    def end(self, step_seconds: float, stalls: bool) -> str | None:
        """Why the trace has to end now."""
        step = self._largest_step if self._steps > 1 else _BACKWARD_PASS * self._grown
        cost = self._per_byte * (self._grown + max(step, self._largest_leap))
        if cost > self._room:
            return MEMORY
        if (cost if stalls else self._per_byte * step) > self._affordable(step_seconds, stalls):
            return TIME
        # No harm comes of going on, so what may be the job's own growth does not count here.
        surely_events = self._edges[-1] - self._edges[0] - self.trimmed if self._steps >= EDGES_FOR_AN_ANSWER else 0
        return ENOUGH if 0 < self._order.enough_bytes < surely_events else None

    def _affordable(self, step_seconds: float, stalls: bool) -> float:
        """The cost of a trace that the training thread writes, or else that of one step's events."""
        delay = max(_LEAST_DELAY_SECONDS, step_seconds)
        if not self._order.is_automatic or (not stalls and 0 < _MOST_OVERHEAD * step_seconds < delay):
            return float("inf")
        return _MIB * delay / (_DELAY_SECONDS_WITH_A_STALL if stalls else _DELAY_SECONDS)
