"""Divide a mean step among the kernels, and again among the operators, so that no moment counts twice."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankscope.records.summary import IDLE, IN_COLLECTIVES, IN_NO_OPERATOR, LEFT_OUT, OwnTime
from rankscope.trace.details import Spans
from rankscope.trace.intervals import Floats, Intervals
from rankscope.trace.kinds import Kind
from rankscope.trace.names import Names, short_name
from rankscope.trace.nesting import Innermost
from rankscope.trace.ranges import without_numbers
from rankscope.trace.window import Window

_OF_THE_ENGINE = "autograd::engine::evaluate_function: "
_KEPT = 60
_HIDE_THE_NEXT = (Kind.KERNEL, Kind.COPY, Kind.COLLECTIVE_KERNEL)


def shared_out(device: Spans, kinds: NDArray[np.int8], window: Window) -> Floats:
    """Each event's part of the window. Kernels that run together split their time, and hide copies and collectives."""
    times = np.concatenate((device.starts, device.ends))
    order = times.argsort(kind="stable")
    free = np.diff(window.time.before(times[order]), append=window.time.length)  # from each moment to the next
    turns, kind_at = np.where(order < device.size, 1, -1), np.tile(kinds, 2)[order]
    earned = np.empty(len(times))  # by an event of that kind that had run from the start
    for kind in _HIDE_THE_NEXT:
        if len(own := (kind_at == kind.value).nonzero()[0]):
            # These events come and go only at their own moments, so the free time is added up between those.
            running = turns[own].cumsum()
            each = np.add.reduceat(free, own) * (running > 0) / running.clip(min=1)
            earned[order[own]] = each.cumsum() - each
            free[own[0] :] *= (running == 0).repeat(np.diff(own, append=len(free)))
    return earned[device.size :] - earned[: device.size]


def of_kernels(device: Spans, own_us: Floats, names: Names, window: Window) -> list[OwnTime]:
    idle_us = window.time.length - own_us.sum()
    return _longest(np.bincount(device.names, own_us), {IDLE: idle_us}, lambda at: short_name(names.labels[at]), window)


def of_operators(
    calls: Spans, taken: Intervals, launched: Floats, own_us: Floats, names: Names, window: Window
) -> list[OwnTime]:
    """The innermost of the `calls` has the device's work that it launches, and its own time that is not `taken`.

    What is taken, and is none of that work, is spent in collectives. Work whose launch is not known belongs to nobody.
    """
    innermost, size = Innermost.of(calls), len(names.labels)
    free = (window.time - taken).between(np.append(innermost.times, np.inf))
    in_collectives = window.time.length - free.sum() - own_us.sum()
    is_known = np.isfinite(launched)
    totals = np.bincount(innermost.names, free, size)
    totals += np.bincount(innermost.at(launched[is_known]), own_us[is_known], size)
    beside, totals[0] = {IN_NO_OPERATOR: totals[0], IN_COLLECTIVES: in_collectives}, 0

    def name(at: int) -> str:
        label = names.labels[at]
        is_a_range = names.kinds[at] == Kind.ANNOTATION
        return short_name(without_numbers(label) if is_a_range else label.removeprefix(_OF_THE_ENGINE))

    return _longest(totals, beside, name, window)


def _longest(
    totals: NDArray[Any], beside: dict[str, float], name: Callable[[int], str], window: Window
) -> list[OwnTime]:
    found = defaultdict(float, beside)
    used = totals.nonzero()[0]
    used = used[(-totals[used]).argsort(kind="stable")][: 2 * _KEPT]  # several names may share a short one
    for at, total in zip(used.tolist(), totals[used].tolist(), strict=True):
        found[name(at) or "(unnamed)"] += total
    rows = [OwnTime(name, us) for name, total in found.items() if (us := round(window.mean(total))) > 0]
    return first_of(sorted(rows, key=lambda row: -row.us), _KEPT)


def first_of(rows: list[OwnTime], most: int) -> list[OwnTime]:
    """If any are left out, a last row has the longest time among those."""
    named = [row for row in rows if row.name != LEFT_OUT]
    left_out = [row.us for row in named[most:]] + [row.us for row in rows if row.name == LEFT_OUT]
    return named[:most] + ([OwnTime(LEFT_OUT, max(left_out))] if left_out else [])
