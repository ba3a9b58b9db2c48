"""Why the device idles.

A gap whose next kernel was launched before it began is not the host's doing. In any other gap the queue is empty, and
each moment of it goes to what the host was doing then, with one exception. A host that had not blocked, as it does in a
synchronisation, would be further ahead by the time for which it blocked, and its queue would have covered that much of
the gaps that follow. So that much of them is the blocking call's.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from rankscope import thresholds
from rankscope.records.summary import Idle, Phases
from rankscope.trace.details import Mask, Spans
from rankscope.trace.intervals import NOTHING, Floats, Intervals
from rankscope.trace.kinds import Kind
from rankscope.trace.timeline import Timeline, Trait

_SAME_COPY_US = 100  # a blocking .to() is a copy, and at once a synchronisation
_DATA, _OPTIMIZER, _OUTSIDE = 0, 3, 5  # columns of Phases


class Why(IntEnum):
    """The columns of Idle."""

    HOST = 0
    BETWEEN_OPERATORS = 1
    LAUNCHES = 2
    DATA_LOADING = 3
    SYNCHRONIZATION = 4
    COPIES = 5
    ALLOCATOR = 6
    QUEUED = 7
    OTHER = 8


_BLOCKING = (Why.SYNCHRONIZATION, Why.COPIES, Why.ALLOCATOR)


@dataclass(frozen=True)
class Idling:
    by_cause: Floats  # in a mean step: a row of Phases for each Why
    calls: dict[Why, Spans]  # that block the host
    paces: Mask  # for each of the device's events, whether the step would be shorter if it were

    @property
    def idle(self) -> Idle:
        return Idle(*(round(us) for us in self.by_cause.sum(axis=1).tolist()))

    def starved_in(self, phase: str) -> Floats:
        """A row of Phases with only the time in which the host is too slow to launch that phase's work."""
        row, column = np.zeros(6), Phases.__struct_fields__.index(phase)
        row[column] = self.by_cause[Why.LAUNCHES, column]
        return row


def explain(timeline: Timeline, optimizer_is_unfused: bool, queues_launches: bool = False) -> Idling:
    """An unfused optimizer keeps the idle time inside it, which fusing removes more easily than anything else."""
    window, host, device = timeline.window, timeline.host, timeline.device
    # The gap before each event, and one after the last. Most are empty.
    since = np.append(-np.inf, np.maximum.accumulate(device.ends))
    until, launched = np.append(device.starts, np.inf), np.append(timeline.launched, np.inf)
    is_short = until - since <= thresholds.QUEUED_GAP_US
    is_starved = (until > since) & np.where(np.isnan(launched), ~is_short, launched > since)

    if queues_launches:  # the device cannot have what is still in the host's queue
        is_starved |= ~is_short
        launched = until

    calls, slow_launches = _blocking_calls(timeline)
    blocked = {why: spans.union() for why, spans in calls.items()}
    gaps = Intervals(since[until > since], until[until > since])
    is_held = is_starved & (
        until > launched + thresholds.LAUNCH_LATENCY_US
    )  # launched in the gap, and still it does not start
    held = Intervals(launched[is_held] + thresholds.LAUNCH_LATENCY_US, until[is_held])
    middles, lengths = _pieces(
        gaps, [window.time, held, slow_launches, *blocked.values(), *dict(host.in_order).values()]
    )
    inside = window.time.holds_sorted(middles)
    middles, lengths = middles[inside], lengths[inside]
    gap = until.searchsorted(middles)
    phase = np.full(len(middles), _OUTSIDE)
    for column, during in reversed(host.in_order):
        phase[during.holds_sorted(middles)] = column

    is_launching = slow_launches.holds_sorted(middles)
    is_hosts = (is_starved[gap] & ~held.holds_sorted(middles)) | (is_launching & ~is_short[gap])
    is_outside = (phase == _OUTSIDE) & ~is_launching
    stretch = _stretches(is_outside, gap, lengths)
    why = np.where(is_short[gap], Why.QUEUED.value, Why.OTHER.value)
    why[is_hosts] = Why.LAUNCHES
    why[is_hosts & is_outside] = Why.BETWEEN_OPERATORS
    # With no operators in the trace, there is no telling what the host does for so long.
    why[is_hosts & (stretch > thresholds.BETWEEN_OPERATORS_US)] = (
        Why.HOST if host.forward or host.backward else Why.OTHER
    )
    why[is_hosts & (phase == _DATA)] = Why.DATA_LOADING
    why[is_hosts & (phase != _DATA) & blocked[Why.SYNCHRONIZATION].holds_sorted(middles)] = Why.SYNCHRONIZATION
    why[(is_hosts | ~is_short[gap]) & blocked[Why.COPIES].holds_sorted(middles)] = Why.COPIES
    why[is_hosts & blocked[Why.ALLOCATOR].holds_sorted(middles)] = Why.ALLOCATOR

    pause = np.bincount(gap, lengths * (why == Why.HOST.value), len(until))[gap]
    may_be_hidden = is_hosts & ((why <= Why.LAUNCHES.value) | (why == Why.OTHER.value))
    may_be_hidden &= ~is_outside | (pause < thresholds.PYTHON_AFTER_A_SYNC * window.step_us)
    if optimizer_is_unfused:
        may_be_hidden &= phase != _OPTIMIZER
    at, by_cause = may_be_hidden.nonzero()[0], np.zeros((len(Why), 6))
    busy = timeline.busy
    waits = {
        cause: busy.before(intervals.ends) - busy.before(intervals.starts)
        for cause, intervals in blocked.items()
        if intervals
    }
    for cause in sorted(waits, key=lambda cause: -waits[cause].sum()):
        hidden = _hidden(middles[at], lengths[at], blocked[cause].ends, waits[cause], window.step_us)
        by_cause[cause] = np.bincount(phase[at], hidden, 6)
        lengths[at] -= hidden
    by_cause += np.bincount(why * 6 + phase, lengths, by_cause.size).reshape(-1, 6)
    by_cause /= max(1, window.steps)

    paces = np.ones(device.size, bool)
    if by_cause[: Why.DATA_LOADING + 1].sum() >= thresholds.PYTHON_AFTER_A_SYNC * window.step_us:
        # The host sets the pace. Quicker kernels only lengthen the next gap, unless the host is waiting for them.
        last = np.append(is_starved[1:-1], True)
        is_awaited = (blocked[Why.SYNCHRONIZATION] | blocked[Why.COPIES] | blocked[Why.ALLOCATOR]).holds(
            since[1:][last]
        )
        paces = is_awaited[np.append(0, last[:-1].cumsum())]
    return Idling(by_cause, calls, paces)


def _blocking_calls(timeline: Timeline) -> tuple[dict[Why, Spans], Intervals]:
    """Those that block the host, by the cause of it, and the time in other slow launches."""
    calls, device = timeline.calls, timeline.device
    if not calls.size:
        return dict.fromkeys(_BLOCKING, calls), NOTHING
    kinds = np.frombuffer(timeline.names.kinds, np.int8)[calls.names]

    def makes(copies: Mask) -> Mask:
        return np.isin(calls.correlations, device.correlations[copies]) & (calls.correlations > 0)

    is_sync, is_allocation = kinds == Kind.SYNC.value, kinds == Kind.ALLOCATION.value
    copies_much = makes(timeline.is_large_pageable_copy)
    copies_much[1:] |= copies_much[:-1] & is_sync[1:] & (calls.starts[1:] - calls.ends[:-1] <= _SAME_COPY_US)
    # A copy to pageable memory returns only when it is done, whatever the call's name says.
    reads = timeline.has(Trait.PAGEABLE) & device.named(timeline.names.labels, lambda name: "DtoH" in name)
    is_sync |= makes(reads) | calls.named(timeline.names.labels, lambda name: "Memcpy" in name and "Async" not in name)
    chosen = {Why.SYNCHRONIZATION: is_sync & ~copies_much, Why.COPIES: copies_much, Why.ALLOCATOR: is_allocation}
    others = calls.union(~(is_sync | copies_much | is_allocation))
    return {why: calls.at(which) for why, which in chosen.items()}, others


def _pieces(gaps: Intervals, sets: list[Intervals]) -> tuple[Floats, Floats]:
    """The middles and lengths of the gaps' pieces, when they are cut at the edges of all the sets."""
    first, last = sets[0].starts[0], sets[0].ends[-1]
    cuts = [gaps.starts.clip(first, last), gaps.ends.clip(first, last)]
    for edges in (edges for intervals in sets if intervals for edges in (intervals.starts, intervals.ends)):
        edges = edges[edges.searchsorted(first) : edges.searchsorted(last, side="right")]
        cuts.append(edges[gaps.holds_sorted(edges)])
    ordered = np.sort(np.concatenate(cuts))
    middles, lengths = (ordered[1:] + ordered[:-1]) / 2, ordered[1:] - ordered[:-1]
    is_idle = (lengths > 1e-3) & gaps.holds_sorted(middles)
    return middles[is_idle], lengths[is_idle]


def _stretches(is_outside: Mask, gap: NDArray[np.intp], lengths: Floats) -> Floats:
    """For each piece outside any operator, the length of the unbroken run of such pieces that it lies in."""
    begins = np.ones(len(gap), bool)
    begins[1:] = ~is_outside[:-1] | (gap[1:] != gap[:-1])
    run = begins.cumsum()
    return np.asarray(np.bincount(run, lengths * is_outside)[run] * is_outside)


def _hidden(middles: Floats, lengths: Floats, returned: Floats, waits: Floats, step_us: float) -> Floats:
    """How much of each piece the queue would have covered, had the calls that `returned` not waited."""
    last = returned.searchsorted(middles) - 1
    # The launch queue is bounded, so a lead does not last for ever.
    lengths = lengths * ((last >= 0) & (middles - returned[last] <= step_us))
    lead, idle = np.where(last >= 0, waits.cumsum()[last], 0), lengths.cumsum()
    covered = idle + np.minimum(0, np.minimum.accumulate(lead - idle))
    return np.asarray(np.diff(covered, prepend=0).clip(0, lengths))
