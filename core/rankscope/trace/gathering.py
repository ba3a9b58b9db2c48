"""One pass over a trace's events, which keeps only what a summary needs: sets of time, totals, and rare events."""

import struct
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rankscope.trace.details import Details, Spans
from rankscope.trace.events import Args, Begin, Call, Instant, Reading, Span, call_named, whole
from rankscope.trace.intervals import Collecting, Floats
from rankscope.trace.kinds import Kind
from rankscope.trace.names import Names, Need
from rankscope.trace.recursion import Recursion

MAX_NAMES = 20_000  # further names are counted together
_BLOCK = 40_000  # events
_MAX_THREADS = 64
_MAX_MARKS = 200_000  # of each rare kind
_MAX_INTERVALS = 200_000  # of one kind on one thread


_Names = partial(Names, MAX_NAMES)


class _Threads:
    """Numbers each thread as it is first seen. Those beyond the most share one number."""

    def __init__(self) -> None:
        self._known: dict[object, int] = {}

    def numbers(self, spans: list[Span]) -> list[int]:
        known = self._known
        try:
            return [known[span.tid] for span in spans]
        except KeyError:
            tids = [span.tid for span in spans]
        for tid in dict.fromkeys(tids):
            if len(known) < _MAX_THREADS:
                known.setdefault(tid, len(known))
        return [known.get(tid, _MAX_THREADS) for tid in tids]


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


class _Correlation(msgspec.Struct, gc=False):
    correlation: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None


class _Size(msgspec.Struct, gc=False):
    bytes: float = 0


_ARGS, _CORRELATIONS, _SIZES = Reading(Args), Reading(_Correlation), Reading(_Size)
_Read = tuple[NDArray[Any], ...]  # names, threads, starts, lengths, correlations and amounts
_INSTANTS = frozenset([Instant, *Instant.__subclasses__()])
_UNTIMED = (Kind.WINDOW, Kind.SYNC, Kind.ALLOCATION, Kind.ANNOTATION, Kind.PYTHON)  # they may outlast the work
_SETS = (
    Kind.WORK,
    Kind.WRAPPER,
    Kind.BACKWARD,
    Kind.FORWARD_MARK,
    Kind.DATA,
    Kind.OPTIMIZER,
    Kind.COLLECTIVE_CALL,
    Kind.COLLECTIVE_WAIT,
)
_STEP_MARKS = (Kind.STEP_END, Kind.PROFILER_STEP, Kind.OPTIMIZER_STEP)
_MARKS = (*_STEP_MARKS, Kind.DATA, Kind.FORWARD_MARK, Kind.WINDOW)


@dataclass
class Gathered:
    """Times count from `origin`, so that they keep their fractions when they are added up."""

    origin: float | None = None
    first: float = np.inf
    last: float = -np.inf
    events: int = 0
    names: Names = field(default_factory=_Names)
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
    first_kernels: Columns = field(default_factory=lambda: Columns(3))  # name, correlation, start; before any operator
    _recursion: Recursion = field(default_factory=Recursion)
    details: Details = field(default_factory=Details)
    kernel_phases: Columns | None = None  # a column of Phases for each kernel, if kernels tell that themselves
    queues_launches: bool = False  # True if a launch only reaches a queue on the host, which another thread works off
    process: int | None = None
    has_spans: bool = False  # of any category, in one event or in two
    _pending: list[_Read] = field(default_factory=list)
    _pending_events: int = 0

    @property
    def has_operators(self) -> bool:
        return any(kind is Kind.WORK for kind, _ in self.host)

    def read(self, batch: list[Any]) -> None:
        """Takes what is needed of a list of ANY_EVENT while it is in the cache."""
        self.events += len(batch)
        spans = [event for event in batch if type(event) is Span]
        if len(spans) < len(batch) and not _INSTANTS.isdisjoint(map(type, batch)):
            for event in batch:
                if type(event) in _INSTANTS and event.name == "[memory]":
                    self._note_memory(event.args)
        self.has_spans = self.has_spans or bool(spans) or Begin in map(type, batch)
        if not spans:
            return
        names = _column("q", self.names.numbers(spans))
        correlations, amounts = np.zeros((2, len(spans)))
        needs = np.frombuffer(self.names.needs, np.uint8)[names]
        needed = np.bitwise_or.reduce(needs).item()

        def those(need: int) -> tuple[NDArray[np.intp], list[Span]]:
            at = (needs & need > 0).nonzero()[0]
            return at, [spans[index] for index in at.tolist()]

        if needed & Need.CORRELATION:
            at, found = those(Need.CORRELATION)
            read_here = _column("q", [args.correlation or -1 for args in _CORRELATIONS.of(found)])
            correlations[at] = np.fmod(read_here, 2**53)  # a float holds no more
        for need, read in ((Need.SIZE, _sizes), (Need.SHAPES, self.details.shapes.numbers), (Need.CALL, self._calls)):
            if needed & need:
                at, found = those(need)
                amounts[at] = read(found)
        if needed & Need.PROCESS and len(self.stepping_processes) < _MAX_THREADS:
            self.stepping_processes.update(span.pid for span in those(Need.PROCESS)[1])
        if self.process is None and spans[0].cat in ("cpu_op", "user_annotation") and isinstance(spans[0].pid, int):
            self.process = whole(spans[0].pid)
        starts, lengths = _column("d", [span.ts for span in spans]), _column("d", [span.dur for span in spans])
        threads = np.frombuffer(bytearray(self._threads.numbers(spans)), np.uint8)
        self._queue((names, threads, starts, lengths, correlations, amounts))

    def add(
        self,
        names: NDArray[np.intp] | int,
        starts: Floats,
        ends: Floats,
        threads: NDArray[np.intp] | int = 0,
        correlations: ArrayLike = -1,
        amounts: ArrayLike = 0,
    ) -> None:
        """Events by columns, from a reader that has numbered their `names`. One value may stand for a whole column.

        An amount is a copy's bytes, a collective's `number_of`, or a kernel's column of Phases.
        """
        self.events += len(starts)
        threads = np.minimum(threads, _MAX_THREADS)
        columns = np.broadcast_arrays(names, threads, starts, ends - starts, correlations, amounts)
        kinds = np.intp, np.uint8, float, float, float, float
        for at in range(0, len(starts), _BLOCK):
            self._queue(tuple(map(np.asarray, (column[at : at + _BLOCK] for column in columns), kinds)))

    def _queue(self, read: _Read) -> None:
        self._pending.append(read)
        self._pending_events += len(read[0])
        if self._pending_events >= _BLOCK:
            self.settle()

    def settle(self) -> None:
        """Many batches are worked on together, since most of numpy's cost for a small one is that of the calls."""
        if not self._pending:
            return
        names, threads, starts, lengths, correlations, amounts = map(np.concatenate, zip(*self._pending, strict=True))
        self._pending, self._pending_events, threads = [], 0, threads.astype(np.intp)
        kinds = np.frombuffer(self.names.kinds, np.int8)[names]
        sane = (lengths >= 0) & (lengths < 1e12) & (np.abs(starts) < 1e17)
        if (doubtful := ~sane | (starts == 0) & (lengths == 0)).any():
            on_device = doubtful & (kinds >= Kind.KERNEL.value)
            self.impossible += int(on_device.sum())
            names[~sane | on_device] = kinds[~sane | on_device] = lengths[~sane] = 0
        if not len(known := names.nonzero()[0]):
            return
        if self.origin is None:
            self.origin = float(np.floor(starts[known[0]]))
        starts -= self.origin
        ends = starts + lengths
        if len(at := ((kinds == Kind.WORK.value) | (kinds == Kind.WRAPPER.value)).nonzero()[0]):
            lengths[at[self._recursion.nested(names[at] * (_MAX_THREADS + 1) + threads[at], starts[at], ends[at])]] = 0
        self._tally(names[known], lengths[known])

        for kind in map(Kind, np.bincount(kinds[known]).nonzero()[0].tolist()):
            at = (kinds == kind.value).nonzero()[0]
            self._keep(kind, Spans(starts[at], ends[at], names[at], threads[at], correlations[at], amounts[at]))

    def _keep(self, kind: Kind, spans: Spans) -> None:
        starts, ends, names, threads, correlations, amounts = spans
        if kind not in _UNTIMED:
            self.first, self.last = min(self.first, starts.min()), max(self.last, ends.max())
        if kind in _SETS:
            for thread in np.bincount(threads).nonzero()[0].tolist():
                on = threads == thread
                self.host.setdefault((kind, thread), Collecting(_MAX_INTERVALS)).add(starts[on], ends[on])
        if kind in _MARKS and len(self.marks[kind]) < _MAX_MARKS:
            self.marks[kind].extend(starts, ends, names, threads)
        is_a_kernel = kind in (Kind.KERNEL, Kind.COLLECTIVE_KERNEL)
        if is_a_kernel and not self.has_operators and len(self.first_kernels) < _MAX_MARKS:
            self.first_kernels.extend(names, correlations, starts)
        if kind is Kind.LAUNCH:
            self.launches.extend(correlations, starts)
        elif kind in (Kind.KERNEL, Kind.COPY):
            self.device[kind].extend(starts, ends, correlations)
            if kind is Kind.KERNEL and self.kernel_phases is not None:
                self.kernel_phases.extend(amounts)
        elif kind in (Kind.COLLECTIVE_KERNEL, Kind.HOST_COLLECTIVE, Kind.COLLECTIVE_CALL):
            told = np.frombuffer(self.names.needs, np.uint8)[names] & Need.CALL > 0
            self.collectives[kind].extend(starts[told], ends[told], correlations[told], amounts[told])
        self.details.add(kind, spans, self.names)

    def _tally(self, names: NDArray[np.intp], lengths: Floats) -> None:
        size = len(self.names.labels)
        counts, totals = (np.bincount(names, weights, size).astype(float) for weights in (None, lengths))
        counts[: len(self.counts)] += self.counts
        totals[: len(self.totals)] += self.totals
        self.counts, self.totals = counts, totals

    def _calls(self, spans: list[Span]) -> list[int]:
        return [self.number_of(call_named(span.name, args)) for span, args in zip(spans, _ARGS.of(spans), strict=True)]

    def number_of(self, call: Call) -> int:
        if call not in self.calls and len(self.calls) >= MAX_NAMES:  # as when every all-to-all has its own size
            call = Call(call.name, call.group) if len(self.calls) < 2 * MAX_NAMES else Call("")
        return self.calls.setdefault(call, len(self.calls))

    def _note_memory(self, args: Args | None) -> None:
        if args and len(self.memory) < 64:
            device = "cpu" if not args.device_type else f"gpu {whole(args.device_id)}"
            allocated, reserved = self.memory.get(device, (0, 0))
            self.memory[device] = max(allocated, whole(args.allocated)), max(reserved, whole(args.reserved))


def _column(code: str, values: list[Any]) -> NDArray[Any]:
    """This is several times quicker than numpy's own ways to read a list."""
    return np.frombuffer(struct.Struct(f"{len(values)}{code}").pack(*values), code)


def _sizes(spans: list[Span]) -> list[int]:
    return [whole(args.bytes) for args in _SIZES.of(spans)]
