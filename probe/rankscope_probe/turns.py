"""How the probe's thread waits between its turns of work, so that it never collects the job's garbage.

Python collects on whichever thread allocates one object too many, and would run the job's finalizers there. So during a
turn the collector's threshold is out of reach. Between turns the thread runs only built-in iterators, which allocate
nothing that the collector counts, and which give it no frame to be seen in.
"""

from __future__ import annotations

import gc
import struct
from collections import deque
from itertools import chain, compress, starmap
from operator import itemgetter
from typing import Callable, Iterator

from . import native
from .unpatched import start_new_thread

Wait = Iterator[object]  # the thread waits by exhausting it

_RAISED = 10_000_019  # a threshold that no job would choose
_WORTH_RAISING = range(1, _RAISED // 2)  # with 0 the job has turned the collector off
_POLLIN = 1


class Turns:
    def __init__(self) -> None:
        self._threshold = deque(gc.get_threshold()[:1], maxlen=1)  # the job's own
        self._poll = native.libc().poll
        self._polled = b""

    def start(self, turn: Callable[[], Wait | None]) -> None:
        """The thread ends when `turn` returns None."""
        start_new_thread(deque, (chain(self._raising(), chain.from_iterable(iter(turn, None))), 0))

    def wait(self, descriptor: int, seconds: float) -> Wait:
        """Until there is something to read. With a descriptor of -1, for the whole time."""
        self._polled = struct.pack("ihh", descriptor, _POLLIN, 0)  # poll writes into it
        waiting = starmap(self._poll, [(self._polled, 1, int(seconds * 1000) + 1)])
        return chain(self._restoring(), waiting, self._raising())

    @property
    def has_news(self) -> bool:
        return any(self._polled[-2:])

    def restore_the_threshold(self) -> None:
        """For a thread that ends, and for a child that was forked during a turn."""
        deque(self._restoring(), 0)

    def _raising(self) -> Wait:
        noted = map(self._threshold.append, filter(_WORTH_RAISING.__contains__, _threshold()))
        return starmap(gc.set_threshold, map({None: (_RAISED,)}.__getitem__, noted))

    def _restoring(self) -> Wait:
        """Unless the job has set another meanwhile."""
        return starmap(gc.set_threshold, compress([tuple(self._threshold)], map(_RAISED.__eq__, _threshold())))


def _threshold() -> Iterator[int]:
    return map(itemgetter(0), starmap(gc.get_threshold, [()]))
