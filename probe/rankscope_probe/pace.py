"""Each step of a watched job, and how far into it the job reached each mark. The probe's own thread works it out.

A rank that is late takes longer from the end of one step to a mark than its peers do. That needs only its own clock.
"""

from __future__ import annotations

from bisect import bisect_right
from time import monotonic
from typing import Any, Collection, Sequence

from . import marks, steps
from .steps import Source

_LEASE_SECONDS = 120.0  # without word from the sidecar, the hooks come out again


class Pace:
    def __init__(self, torch: Any) -> None:
        self.is_watched = False
        self._torch = torch
        self._until = self._told = 0.0

    def watch(self, wanted: bool) -> None:
        self._until = monotonic() + _LEASE_SECONDS
        if wanted != self.is_watched:
            self.is_watched = wanted
            marks.watch(self._torch, wanted)

    def new_steps(self, source: Source, sources: Collection[Source]) -> list[list[float | None]]:
        """Of each since the last call: its seconds, and those to its first batch, backward pass and collective."""
        if self.is_watched and monotonic() > self._until:
            self.watch(False)
        if not self.is_watched or source.last == self._told:
            return []
        ends, told = list(source.times), self._told
        self._told = ends[-1]
        batches = sorted(at for one in sources if one.kind == steps.LOADER for at in list(one.times))
        reached = (batches if source.kind != steps.LOADER else [], list(marks.backwards), list(marks.collectives))
        return [
            [round(end - start, 5), *(_first(times, start, end) for times in reached)]
            for start, end in zip(ends, ends[1:])
            if end > told
        ]


def _first(times: Sequence[float], start: float, end: float) -> float | None:
    """None also if the first may have been pushed out of `times`."""
    at = bisect_right(times, start)
    return round(times[at] - start, 5) if 0 < at < len(times) and times[at] <= end else None
