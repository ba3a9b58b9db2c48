"""Notes when the garbage collector starts and stops, without running any Python code inside it.

A signal that came during a collection would have its handler run in a callback of ours, where Python discards what the
handler raises: a job would survive its SIGTERM. So the callbacks are made of built-in functions alone.
"""

from __future__ import annotations

import gc
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import repeat
from time import time
from typing import Any, Iterator

_MAX_ENTRIES = 100_000


class CollectionLog:
    def __init__(self) -> None:
        self._entries: deque[tuple[str, float, Any]] = deque(maxlen=_MAX_ENTRIES)
        self._began = 0.0
        details: dict[str, Any] = {}

        def noting(phase: str) -> property:
            entries = zip(repeat(phase), iter(time, None), map(details.get, repeat(phase)))
            return property(partial(next, map(self._entries.append, entries)))

        # The collector calls each with the phase and its details, so the second reads the attribute `start` or `stop`.
        phases = type("Phases", (), {phase: noting(phase) for phase in ("start", "stop")})()
        self._callbacks: list[Any] = [details.__setitem__, partial(getattr, phases)]

    def watch(self, wanted: bool) -> None:
        for callback in self._callbacks:
            with suppress(ValueError):
                gc.callbacks.remove(callback)
        if wanted:
            gc.callbacks.extend(self._callbacks)

    def take(self) -> Iterator[tuple[float, float, int]]:
        """The start, the end and the generation of each collection since the last call."""
        for _ in range(len(self._entries)):
            phase, at, details = self._entries.popleft()
            if phase == "stop" and self._began and details:
                yield self._began, at, details["generation"]
            self._began = at if phase == "start" else 0.0
