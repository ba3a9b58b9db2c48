"""Single events, for the questions that totals cannot answer. Of a very long trace, only the first part is kept."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rankscope.trace.intervals import Floats, Intervals
from rankscope.trace.kinds import Kind
from rankscope.trace.names import Names, Need
from rankscope.trace.shapes import Shapes

Mask = NDArray[np.bool_]

_MAX = 100_000  # events of one table
_SLOW_CALL_US = 30  # a quicker launch has waited for nothing
_SHORTEST_US = 5  # of an operator or a Python call that is kept


class Spans(NamedTuple):
    """Events, by columns."""

    starts: Floats
    ends: Floats
    names: NDArray[np.intp]
    threads: NDArray[np.intp]
    correlations: Floats
    amounts: Floats  # a copy's bytes, a collective's call, or a product's shapes

    @property
    def size(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> Floats:
        return self.ends - self.starts

    def at(self, which: NDArray[Any]) -> "Spans":
        which = which.nonzero()[0] if which.dtype == bool else which
        return Spans._make(column[which] for column in self)

    @classmethod
    def joined(cls, *parts: "Spans") -> "Spans":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def union(self, which: Mask | None = None) -> Intervals:
        if which is None:
            return Intervals.of(self.starts.copy(), self.ends.copy())
        return Intervals.of(self.starts[which], self.ends[which])

    def named(self, labels: list[str], test: Callable[[str], object]) -> Mask:
        """Whether each passes a test, which is tried once for each name."""
        passes = np.zeros(len(labels), bool)
        used = np.bincount(self.names).nonzero()[0].tolist()
        passes[used] = [bool(test(labels[number])) for number in used]
        return passes[self.names]


_NONE = Spans(np.empty(0), np.empty(0), np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0), np.empty(0))


class Earliest:
    """A bounded table. It has every event that starts before `horizon`, in whatever order they come."""

    def __init__(self) -> None:
        self.horizon = np.inf
        self._parts = [_NONE]

    def add(self, spans: Spans) -> None:
        if self.horizon < np.inf:
            spans = spans.at(spans.starts < self.horizon)
        if spans.size:
            self._parts.append(spans)
        if sum(part.size for part in self._parts) > _MAX:
            whole = self.take()
            self.horizon = float(whole.starts[_MAX * 3 // 4])
            self._parts = [whole.at(whole.starts < self.horizon)]

    def take(self) -> Spans:
        """The events so far, in the order of their starts, which this then forgets."""
        whole, self._parts = Spans.joined(*self._parts), [_NONE]
        return whole.at(whole.starts.argsort(kind="stable"))


class Details:
    def __init__(self) -> None:
        self.device, self.calls, self.operators = Earliest(), Earliest(), Earliest()
        self.annotations, self.python = Earliest(), Earliest()
        self.wrappers = Earliest()  # operators and ranges that hold others
        self.shapes = Shapes()
        self.launching_threads: set[int] = set()

    @property
    def horizon(self) -> float:
        """Up to here, all that bears on the device is known."""
        return min(self.device.horizon, self.calls.horizon, self.operators.horizon)

    def add(self, kind: Kind, spans: Spans, names: Names) -> None:
        if kind >= Kind.KERNEL:
            self.device.add(spans)
        elif kind in (Kind.SYNC, Kind.ALLOCATION):
            self.calls.add(spans)
        elif kind is Kind.LAUNCH:
            self.calls.add(spans.at(spans.lengths >= _SLOW_CALL_US))
            self.launching_threads.update((np.bincount(spans.threads) >= spans.size / 10).nonzero()[0].tolist())
        elif kind is Kind.WORK:
            is_product = np.frombuffer(names.needs, np.uint8)[spans.names] == Need.SHAPES
            self.operators.add(spans.at(is_product | (spans.lengths >= _SHORTEST_US)))
        elif kind in (Kind.ANNOTATION, Kind.DATA, Kind.OPTIMIZER_STEP):
            self.annotations.add(spans)
        elif kind in (Kind.WRAPPER, Kind.BACKWARD, Kind.OPTIMIZER, Kind.FORWARD_MARK):
            self.wrappers.add(spans.at(spans.lengths >= _SHORTEST_US))
        elif kind is Kind.PYTHON:
            self.python.add(spans.at(spans.lengths >= _SHORTEST_US))
