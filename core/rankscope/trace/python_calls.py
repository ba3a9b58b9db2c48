"""From a trace's Python events to the functions of the user's own code in which the training thread spends its time."""

import re
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rankscope.records.frame import Frame, Place
from rankscope.stacks.frames import ACTIVITIES, COLLECTING, OTHER, Owner, owner_of
from rankscope.trace.details import Spans
from rankscope.trace.intervals import Floats
from rankscope.trace.kinds import COLLECT
from rankscope.trace.window import Window

_MAX_PLACES = 5
_MIN_SHARE = 0.02
_ROUNDING_US = 0.002  # by which a call may seem to outlast the start of the next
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
    def _changes(self) -> tuple[Floats, NDArray[np.intp]]:
        """When the innermost frame changes, and its name from then on: 0 if there is none."""
        calls = self._calls.at(self._is_own[self._calls.names])
        calls = calls.at(np.lexsort((-calls.ends, calls.starts)))
        times = np.concatenate((calls.starts, calls.ends - _ROUNDING_US))
        order = times.argsort(kind="stable")
        opens = order < calls.size
        depths = np.where(opens, 1, -1).cumsum()
        # After a return, the thread is in the call that was last opened at the depth to which it returns.
        by_depth = depths.argsort(kind="stable")
        opener = np.empty(len(order), np.intp)
        opener[by_depth] = by_depth[np.maximum.accumulate(np.where(opens[by_depth], np.arange(len(order)), 0))]
        names = np.where(depths > 0, np.tile(calls.names, 2)[order[opener]], 0)
        return np.append(-np.inf, times[order]), np.append(0, names)

    def _names_at(self, times: Floats) -> NDArray[np.intp]:
        changes, names = self._changes
        return names[changes.searchsorted(times, side="right") - 1]

    def commonest(self, times: Floats, weights: Floats) -> Frame | None:
        """The frame at which most of the weight lies."""
        name = int(np.bincount(self._names_at(times), weights, 1).argmax())
        return self._frames[name].clipped() if name else None

    def places(self, window: Window) -> list[Place]:
        calls, during = self._calls, []
        for _, files, functions in _ACTIVITIES:
            fits = np.zeros(len(self._is_own), bool)
            for number, frame in self._frames.items():
                fits[number] = files.search(frame.file) or (self._is_own[number] and functions.search(frame.function))
            during.append(calls.union(fits[calls.names]))
        sets = [window.time, *during]
        cuts = np.unique(np.concatenate([self._changes[0][1:], *(s.starts for s in sets), *(s.ends for s in sets)]))
        middles = (cuts[1:] + cuts[:-1]) / 2
        activities = np.full(len(middles), len(_ACTIVITIES) - 1)
        for at in reversed(range(len(during))):
            activities[during[at].holds(middles)] = at
        names = self._names_at(middles) * window.holds(middles)
        shares = np.bincount(names * len(_ACTIVITIES) + activities, np.diff(cuts) * (names > 0)) / window.time.length
        return [
            self._frames[key // len(_ACTIVITIES)].clipped().as_place(_ACTIVITIES[key % len(_ACTIVITIES)][0], share)
            for key in (-shares).argsort(kind="stable")[:_MAX_PLACES].tolist()
            if (share := min(1.0, round(float(shares[key]), 3))) >= _MIN_SHARE
        ]
