"""From a trace's Python events to the functions of the user's own code in which the training thread spends its time."""

import re
from functools import cached_property

import numpy as np

from rankscope.records.frame import Frame, Place
from rankscope.stacks.frames import ACTIVITIES, COLLECTING, OTHER, Owner, owner_of
from rankscope.trace.details import Spans
from rankscope.trace.intervals import Floats
from rankscope.trace.kinds import COLLECT
from rankscope.trace.nesting import Innermost
from rankscope.trace.window import Window

_MAX_PLACES = 5
_MIN_SHARE = 0.02
_CALL = re.compile(r"(.*)\((\d{1,9})\): (.*)", re.DOTALL)
_NEVER = re.compile("(?!)")
_ACTIVITIES = [
    (COLLECTING, re.compile(rf"^({COLLECT}|Python GC)$"), _NEVER),
    *ACTIVITIES,
    (OTHER, _NEVER, _NEVER),
]


def _frame_of(name: str) -> Frame:
    found = _CALL.fullmatch(name)
    return Frame(found[3], found[1], int(found[2])) if found else Frame("", name, 0)


class Stacks:
    """The innermost frame of the user's own code at each moment, on the training thread."""

    def __init__(self, calls: Spans, labels: list[str], threads: frozenset[int]) -> None:
        self._frames = {number: _frame_of(labels[number]) for number in np.unique(calls.names).tolist()}
        owners = np.zeros(len(labels), np.int8)
        owners[list(self._frames)] = [
            owner_of(frame.file) if frame.function else Owner.BASE for frame in self._frames.values()
        ]
        if (trains := np.isin(calls.threads, list(threads))).any():
            calls = calls.at(trains)
        # A job may be an installed package itself. Then anything outside torch and Python is its own.
        self._is_own = owners >= max(Owner.PACKAGE, owners[calls.names].max())
        own = self._is_own[calls.names]
        covered = {
            thread: calls.union(own & (calls.threads == thread)).length for thread in np.unique(calls.threads).tolist()
        }
        self._calls = calls.at(calls.threads == max(covered, key=covered.__getitem__))

    @cached_property
    def _innermost(self) -> Innermost:
        return Innermost.of(self._calls.at(self._is_own[self._calls.names]))

    def commonest(self, times: Floats, weights: Floats) -> Frame | None:
        """The frame at which most of the weight lies."""
        name = int(np.bincount(self._innermost.at(times), weights, 1).argmax())
        return self._frames[name].clipped() if name else None

    def places(self, window: Window) -> list[Place]:
        calls, during = self._calls, []
        for _, files, functions in _ACTIVITIES:
            fits = np.zeros(len(self._is_own), bool)
            for number, frame in self._frames.items():
                fits[number] = files.search(frame.file) or (self._is_own[number] and functions.search(frame.function))
            during.append(calls.union(fits[calls.names]))
        sets = [window.time, *during]
        cuts = np.unique(
            np.concatenate([self._innermost.times[1:], *(s.starts for s in sets), *(s.ends for s in sets)])
        )
        middles = (cuts[1:] + cuts[:-1]) / 2
        activities = np.full(len(middles), len(_ACTIVITIES) - 1)
        for at in reversed(range(len(during))):
            activities[during[at].holds(middles)] = at
        names = self._innermost.at(middles) * window.holds(middles)
        shares = np.bincount(names * len(_ACTIVITIES) + activities, np.diff(cuts) * (names > 0)) / window.time.length
        return [
            self._frames[key // len(_ACTIVITIES)].clipped().as_place(_ACTIVITIES[key % len(_ACTIVITIES)][0], share)
            for key in (-shares).argsort(kind="stable")[:_MAX_PLACES].tolist()
            if (share := min(1.0, round(float(shares[key]), 3))) >= _MIN_SHARE
        ]
