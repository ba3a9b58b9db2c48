"""One pass over a trace's events, which keeps only what a summary needs: sets of time, totals, and rare events."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankscope.trace._recursion import Recursion
from rankscope.trace.events import Args, Call, Event, call_of, whole
from rankscope.trace.intervals import Collecting, Floats
from rankscope.trace.kinds import Kind, kind_of

MAX_NAMES = 20_000  # further names are counted together
_MAX_NAME_LENGTH = 4000
_MAX_THREADS = 64
_MAX_MARKS = 200_000  # of each rare kind
_MAX_INTERVALS = 200_000  # of one kind on one thread


class _Names(dict[tuple[str, str], int]):
    """Numbers each category and name as it is first seen."""

    def __init__(self) -> None:
        self.labels: list[str] = [""]
        self.kinds = array("b", [Kind.IGNORED])
        self._others: dict[Kind, int] = {}

    def __missing__(self, key: tuple[str, str]) -> int:
        kind = kind_of(*key)
        has_room = len(self) < MAX_NAMES and len(key[1]) <= _MAX_NAME_LENGTH
        if kind is Kind.IGNORED:
            number = 0
        elif has_room or kind not in self._others:
            number = len(self.labels)
            self.labels.append(key[1][:300] if has_room else "(other names)")
            self.kinds.append(kind)
            if not has_room:
                self._others[kind] = number
        else:
            number = self._others[kind]
        if has_room:
            self[key] = number
        return number


class _Threads(dict[object, int]):
    def __missing__(self, tid: object) -> int:
        return self.setdefault(tid, len(self)) if len(self) < _MAX_THREADS else _MAX_THREADS


class Columns:
    """A table of floats that grows by rows and is read by columns."""

    def __init__(self, width: int) -> None:
        self._columns = [array("d") for _ in range(width)]

    def __len__(self) -> int:
        return len(self._columns[0])

    def extend(self, *values: NDArray[Any]) -> None:
        for column, more in zip(self._columns, values, strict=True):
            column.frombytes(more.astype(np.float64, copy=False).tobytes())

    def take(self) -> list[Floats]:
        columns, self._columns = self._columns, [array("d") for _ in self._columns]
        return [np.frombuffer(column) for column in columns]


def _by_kind(width: int) -> dict[Kind, Columns]:
    return defaultdict(lambda: Columns(width))


_KEY, _TS, _DUR, _TID = attrgetter("cat", "name"), attrgetter("ts"), attrgetter("dur"), attrgetter("tid")
_SETS = (Kind.WORK, Kind.WRAPPER, Kind.BACKWARD, Kind.FORWARD_MARK, Kind.DATA, Kind.OPTIMIZER, Kind.COLLECTIVE_CALL)
_STEP_MARKS = (Kind.STEP_END, Kind.PROFILER_STEP, Kind.OPTIMIZER_STEP)
_MARKS = (*_STEP_MARKS, Kind.DATA, Kind.FORWARD_MARK, Kind.WINDOW)


@dataclass
class Gathered:
    """Times count from `origin`, so that they keep their fractions when they are added up."""

    origin: float | None = None
    first: float = np.inf
    last: float = -np.inf
    events: int = 0
    names: _Names = field(default_factory=_Names)
    counts: Floats = field(default_factory=lambda: np.zeros(0))
    totals: Floats = field(default_factory=lambda: np.zeros(0))
    host: dict[tuple[Kind, int], Collecting] = field(default_factory=dict)  # by kind and thread
    marks: dict[Kind, Columns] = field(default_factory=lambda: _by_kind(4))  # start, end, name, thread
    launches: Columns = field(default_factory=lambda: Columns(2))  # correlation, time
    device: dict[Kind, Columns] = field(default_factory=lambda: _by_kind(3))  # start, end, correlation
    calls: dict[Call, int] = field(default_factory=dict)
    collectives: dict[Kind, Columns] = field(default_factory=lambda: _by_kind(4))  # the same, and call
    memory: dict[str, tuple[int, int]] = field(default_factory=dict)
    _threads: _Threads = field(default_factory=_Threads)
    impossible: int = 0  # device events with no time, or a negative length
    stepping_processes: set[object] = field(default_factory=set)
    first_kernels: Columns = field(default_factory=lambda: Columns(2))  # name, correlation; until an operator is seen
    _recursion: Recursion = field(default_factory=Recursion)

    def add(self, batch: list[Event]) -> None:
        self.events += len(batch)
        events = [event for event in batch if event.ph == "X"]
        for event in [event for event in batch if event.name == "[memory]"]:
            self._note_memory(event.args)
        size = len(events)
        names = np.fromiter(map(self.names.__getitem__, map(_KEY, events)), np.intp, size)
        starts, lengths = (np.fromiter(map(get, events), np.float64, size) for get in (_TS, _DUR))
        sane = (lengths >= 0) & (lengths < 1e12) & (np.abs(starts) < 1e17)
        if (doubtful := ~sane | (starts == 0) & (lengths == 0)).any():
            on_device = doubtful & (np.frombuffer(self.names.kinds, np.int8)[names] >= Kind.KERNEL.value)
            self.impossible += int(on_device.sum())
            names[~sane | on_device] = 0
        if not len(known := np.flatnonzero(names)):
            return
        if self.origin is None:
            self.origin = float(np.floor(starts[known[0]]))
        starts -= self.origin
        ends = starts + lengths
        kinds = np.frombuffer(self.names.kinds, np.int8)[names]
        timed = known[kinds[known] != Kind.WINDOW.value]
        if len(timed):
            self.first, self.last = min(self.first, starts[timed].min()), max(self.last, ends[timed].max())
        threads = np.fromiter(map(self._threads.__getitem__, map(_TID, events)), np.intp, size)
        if len(at := np.flatnonzero((kinds == Kind.WORK.value) | (kinds == Kind.WRAPPER.value))):
            lengths[at[self._recursion.nested(names[at] * (_MAX_THREADS + 1) + threads[at], starts[at], ends[at])]] = 0
        self._tally(names[known], lengths[known])

        for kind in map(Kind, np.flatnonzero(np.bincount(kinds)).tolist()):
            at = np.flatnonzero(kinds == kind.value)
            if kind in _SETS:
                for thread in np.flatnonzero(np.bincount(threads[at])).tolist():
                    on = at[threads[at] == thread]
                    self.host.setdefault((kind, thread), Collecting(_MAX_INTERVALS)).add(starts[on], ends[on])
            if kind in _MARKS and len(self.marks[kind]) < _MAX_MARKS:
                self.marks[kind].extend(starts[at], ends[at], names[at], threads[at])
            if kind in _STEP_MARKS and len(self.stepping_processes) < _MAX_THREADS:
                self.stepping_processes.update(events[index].pid for index in at.tolist())
            if kind in (Kind.KERNEL, Kind.COLLECTIVE_KERNEL) and not self.host and len(self.first_kernels) < _MAX_MARKS:
                self.first_kernels.extend(names[at], _correlations(events, at))
            if kind is Kind.LAUNCH:
                self.launches.extend(_correlations(events, at), starts[at])
            elif kind in (Kind.KERNEL, Kind.COPY):
                self.device[kind].extend(starts[at], ends[at], _correlations(events, at))
            elif kind in (Kind.COLLECTIVE_KERNEL, Kind.HOST_COLLECTIVE, Kind.COLLECTIVE_CALL):
                if kind is Kind.COLLECTIVE_CALL:  # only the annotations say what a kernel without arguments was for
                    at = at[[events[index].name.startswith("nccl:") for index in at.tolist()]]
                calls = np.array([self._number(call_of(events[index])) for index in at.tolist()])
                self.collectives[kind].extend(starts[at], ends[at], _correlations(events, at), calls)

    def _tally(self, names: NDArray[np.intp], lengths: Floats) -> None:
        size = len(self.names.labels)
        counts, totals = (np.bincount(names, weights, size).astype(float) for weights in (None, lengths))
        counts[: len(self.counts)] += self.counts
        totals[: len(self.totals)] += self.totals
        self.counts, self.totals = counts, totals

    def _number(self, call: Call) -> int:
        if call not in self.calls and len(self.calls) >= MAX_NAMES:  # as when every all-to-all has its own size
            call = Call(call.name, call.group) if len(self.calls) < 2 * MAX_NAMES else Call("")
        return self.calls.setdefault(call, len(self.calls))

    def _note_memory(self, args: Args | None) -> None:
        if args and len(self.memory) < 64:
            device = "cpu" if not args.device_type else f"gpu {whole(args.device_id)}"
            allocated, reserved = self.memory.get(device, (0, 0))
            self.memory[device] = max(allocated, whole(args.allocated)), max(reserved, whole(args.reserved))


def _correlations(events: list[Event], at: NDArray[np.intp]) -> Floats:
    """-1 where there is none."""
    arguments = [events[index].args for index in at.tolist()]
    return np.array([args.correlation % 2**53 if args and args.correlation else -1 for args in arguments], np.float64)
