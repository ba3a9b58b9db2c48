"""Each step of a watched job, and how far into it the job reached each mark. The probe's own thread works it out.

A rank that is late takes longer from the end of one step to a mark than its peers do. That needs only its own clock.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from itertools import islice, repeat, starmap
from time import monotonic
from typing import Any, Collection, Sequence

from . import hooks, marks, sends, steps
from .device_steps import short
from .state import State
from .steps import Source

_LEASE_SECONDS = 120.0  # without word from the sidecar, the hooks come out again


class _Log:
    """Takes the times that a hook has noted. To copy them all each second would be most of the thread's work."""

    def __init__(self, noted: deque[float]) -> None:
        self._noted = noted
        self._times: list[float] = []

    def take(self, since: float) -> list[float]:
        noted = self._noted
        earlier = [] if len(noted) == noted.maxlen else self._times  # some in between may have been pushed out
        self._times = _since(since, [*earlier, *starmap(noted.popleft, repeat((), len(noted)))])
        return self._times


class Pace:
    def __init__(self, state: State) -> None:
        self.is_watched = False
        self._state = state
        self._until = self._told = 0.0
        noted = marks.backwards, marks.collectives, hooks.optimizers, hooks.batch_requests, marks.gradients
        self._logs = list(map(_Log, noted))
        self._sends = _Log(sends.starts), _Log(sends.ends)

    def watch(self, wanted: bool) -> None:
        self._until, self.is_watched = monotonic() + _LEASE_SECONDS, wanted

    def set_the_hooks(self, source: Source | None, is_captured: bool) -> None:
        """A capture on a device needs the marks too, since its trace may lack the kernels."""
        state = self._state
        self.is_watched = self.is_watched and monotonic() < self._until
        wanted = not state.error and (self.is_watched or (is_captured and state.device is not None))
        if wanted != state.is_marked:
            state.is_marked = hooks.wants_an_optimizer = wanted
            if state.torch:
                marks.watch(state.torch, wanted)
        if state.device and state.device.events.has_failed:  # the host's times are better than none
            state.device = None
        if device := state.device:
            device.training_thread, device.times_every_step = state.training_thread, is_captured
            device.follow(source if wanted else None)
        hooks.device = device if wanted else None

    def new_steps(self, source: Source, sources: Collection[Source]) -> list[list[Any]]:
        """Of each since the last call, a row of the sidecar's StepMarks. Of a device, only those that were timed."""
        if device := self._state.device:
            return [] if device.times_every_step else device.take_rows()
        if not self.is_watched or source.last == self._told:
            return []
        ends = _since(self._told, source.times.copy())
        since, self._told = ends[0], ends[-1]
        batches = sorted(
            at for source in sources if source.kind == steps.LOADER for at in _since(since, source.times.copy())
        )
        backwards, collectives, optimizers, requests, gradients = (log.take(since) for log in self._logs)
        reached = (batches if source.kind != steps.LOADER else [], backwards, collectives)
        rows: list[list[Any]] = [
            [
                short(end - start),
                *(_first(times, start, end) for times in reached),
                _last(optimizers, reached[1:], start, end),
                _waited(requests, batches, start, end),
                _latest(gradients, start, end) if gradients else None,
            ]
            for start, end in zip(ends, ends[1:])
        ]
        if sends.were_made and sends.are_all_timed:
            calls, returns = (log.take(since) for log in self._sends)
            for row, start in zip(rows, ends):
                leads = *row[1:4], None, row[6]
                row += (), None, [_in_calls(calls, returns, start, lead or 0) for lead in leads]
        return rows


def _in_calls(calls: Sequence[float], returns: Sequence[float], start: float, lead: float) -> float:
    """The seconds of the blocking calls that began and ended in that lead."""
    began = calls[bisect_right(calls, start) : bisect_right(calls, start + lead)]
    ended = returns[bisect_right(returns, began[0]) : bisect_right(returns, start + lead)] if began else ()
    return short(sum(max(0, end - call) for call, end in zip(began, ended)))


def _since(moment: float, times: Sequence[float]) -> list[float]:
    """With the last one before it, which shows that none is missing."""
    return list(islice(times, max(0, bisect_right(times, moment) - 1), None))


def _first(times: Sequence[float], start: float, end: float) -> float | None:
    """None also if the first may have been pushed out of `times`."""
    at = bisect_right(times, start)
    return short(times[at] - start) if 0 < at < len(times) and times[at] <= end else None


def _latest(times: Sequence[float], start: float, end: float) -> float | None:
    at = bisect_right(times, end)
    return short(times[at - 1] - start) if at and times[at - 1] > start else None


def _waited(requests: Sequence[float], batches: Sequence[float], start: float, end: float) -> float | None:
    """For the batches that came in the step. A loader inside another's dataset is counted once."""
    if not requests or requests[0] > start:
        return None
    waited, since = 0.0, start
    for came in batches[bisect_right(batches, start) : bisect_right(batches, end)]:
        waited, since = waited + came - max(requests[bisect_right(requests, came) - 1], since), came
    return short(waited)


def _last(starts: Sequence[float], waits: Sequence[Sequence[float]], start: float, end: float) -> float | None:
    """The length of the step's last optimizer. None if it may have waited for other ranks, as in a closure."""
    began = starts[at - 1] if (at := bisect_right(starts, end)) else start
    may_have_waited = any(bisect_right(times, began) != bisect_right(times, end) for times in waits)
    return None if began <= start or may_have_waited else short(end - began)
