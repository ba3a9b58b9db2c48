"""The device's side of a trace: its figures, and each step as the device spent it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rankscope import thresholds
from rankscope.records.summary import Device, Launches
from rankscope.trace.gathering import Gathered
from rankscope.trace.host import Host, split
from rankscope.trace.intervals import NOTHING, Floats, Intervals
from rankscope.trace.kinds import Kind

_SLICE = 100_000  # kernels at a time, so that temporary arrays stay small
_MAX_BEATS = 50


class LaunchTimes:
    def __init__(self, gathered: Gathered) -> None:
        self._correlations, self._times = gathered.launches.take()
        if (self._correlations[1:] < self._correlations[:-1]).any():
            order = np.argsort(self._correlations, kind="stable")
            self._correlations[:], self._times[:] = self._correlations[order], self._times[order]
        self._was_found = np.zeros(len(self._times), bool)

    def of(self, correlations: Floats, otherwise: Floats) -> Floats:
        if not len(self._times):
            return otherwise
        at = np.searchsorted(self._correlations, correlations).clip(max=len(self._times) - 1)
        is_found = (self._correlations[at] == correlations) & (correlations >= 0)
        self._was_found[at[is_found]] = True
        return np.where(is_found, self._times[at], otherwise)

    def came_before(self, correlations: Floats) -> NDArray[np.bool_]:
        """Whether each was launched before the window opened, as when the device runs behind its host."""
        first = np.searchsorted(self._correlations, 0)
        return (correlations > 0) & (correlations < (self._correlations[first] if first < len(self._times) else 0))

    def share_lost(self, edges: Floats) -> Floats:
        """Of each step's launches, those for which `of` has been shown nothing on the device."""
        if len(edges) < 2:
            return np.zeros(0)
        lost, launched = (np.histogram(times, edges)[0] for times in (self._times[~self._was_found], self._times))
        return np.asarray(lost / launched.clip(min=1))

    def are_cut_off(self, edges: Floats) -> NDArray[np.bool_]:
        """Whether the trace stopped before the device had ended each step.

        A step's last few kernels can hold all of its wait for other ranks. One launch alone may be of an empty copy.
        """
        last_seen = np.max(self._times, initial=-np.inf, where=self._was_found)
        return np.sort(self._times[self._times > last_seen]).searchsorted(edges[1:]) > 1


def steps_that_lost_kernels(is_whole: NDArray[np.bool_], edges: Floats, silent_us: float) -> int:
    """`silent_us` is the time from the last kernel to the trace's end.

    The last steps' kernels may simply have run after the window. But then the device was busy until it closed.
    """
    if is_whole.any() and silent_us <= thresholds.SILENT_DEVICE * np.diff(edges)[is_whole].max():
        is_whole = np.trim_zeros(is_whole, "b")
    return int((~is_whole).sum())


@dataclass(frozen=True)
class Attribution:
    """The device's work, by the step and phase that the host was in when it launched it."""

    work: Floats  # for kernels and for copies, a row of Phases for each step
    edges: Floats  # when the device had finished all that was launched before each of the host's edges


def edges_by_kernels(names: Floats, launched: Floats) -> Floats:
    """For a trace with no operators: the launches of the rarest kernel that comes at a steady beat."""
    names, launched = names[~np.isnan(launched)], launched[~np.isnan(launched)]
    kinds, counts = np.unique(names, return_counts=True)
    for count in np.unique(counts[counts >= 3]):
        beats = [np.sort(launched[names == kind]) for kind in kinds[counts == count][:_MAX_BEATS]]
        steady = [
            times
            for times in beats
            if np.diff(times).max() <= 3 * np.diff(times).min() and times[-1] - times[0] >= np.ptp(launched) / 2
        ]
        if steady:
            return np.asarray(np.nextafter(max(steady, key=lambda times: times[0]), np.inf))  # it ends its step
    return np.empty(0)


def attribute(host: Host, launches: LaunchTimes, work: list[list[Floats]], collectives: list[Floats]) -> Attribution:
    """Work with a fourth column has its own phases there."""
    size = len(host.edges)
    sums, latest = np.zeros((2, (size + 1) * 6)), np.full(size + 1, -np.inf)
    for kind, columns in enumerate((*work, collectives)):
        for offset in range(0, len(columns[0]), _SLICE):
            starts, ends, correlations = (column[offset : offset + _SLICE] for column in columns[:3])
            launched = launches.of(correlations, np.full(len(starts), np.nan))
            launched[launches.came_before(correlations)] = -np.inf
            unknown = np.isnan(launched)
            launched[unknown] = starts[unknown]
            step = np.searchsorted(host.edges, launched, side="right")
            np.maximum.at(latest, step[~unknown], ends[~unknown])
            if columns is not collectives:
                phase = np.ones(len(starts), np.intp)
                for column, within in ((2, host.backward), (3, host.optimizer), (0, host.data)):
                    phase[within.holds(launched)] = column
                if len(columns) > 3:
                    phase = columns[3][offset : offset + _SLICE].astype(np.intp)
                sums[kind] += np.bincount(step * 6 + phase, ends - starts, sums.shape[1])
    return Attribution(sums.reshape(2, -1, 6)[:, 1:size], np.maximum(host.edges, np.maximum.accumulate(latest)[:size]))


def read_device(
    host: Host, attribution: Attribution, work: dict[Kind, list[Floats]], comm: Intervals
) -> tuple[Device, Launches, Floats]:
    """Uses `work` up. The last value has a row of Phases for each step."""
    kernels = len(work[Kind.KERNEL][0])
    mean_kernel = float((work[Kind.KERNEL][1] - work[Kind.KERNEL][0]).mean()) if kernels else 0.0
    compute = Intervals.of(*work.pop(Kind.KERNEL)[:2])
    compute_us, overlap_us = compute.length, float(_within(compute, comm))
    working = compute | Intervals.of(*work.pop(Kind.COPY)[:2])
    edges = attribution.edges
    computing_by_step = compute.between(edges)
    del compute
    working_by_step = working.between(edges)
    busy = working | comm
    del working
    span, busy_us = float(busy.ends[-1] - busy.starts[0]), busy.length
    figures = Device(*(max(0, round(value, 3)) for value in (span, busy_us, compute_us, comm.length, overlap_us)))

    idle = np.concatenate([_idle(host, busy, edges[at : at + 17]) for at in range(0, max(1, len(edges) - 1), 16)])
    # Kernels on several streams overlap, so their sums only give the shares of the time that the device worked.
    launched = attribution.work + np.array([0, 1e-9, 0, 0, 0, 0])
    spent = np.array([computing_by_step, working_by_step - computing_by_step])  # a copy behind a kernel costs nothing
    rows = idle + (launched * (spent / launched.sum(axis=2))[:, :, None]).sum(axis=0)
    rows[:, 4] += busy.between(edges) - working_by_step
    starved = float(idle[:, 1:4].sum() / max(1, len(idle)))
    launches = Launches(
        kernels, round(mean_kernel, 3), len(busy) - 1, max(0, round(span - busy_us, 3)), round(starved, 3)
    )
    return figures, launches, rows.clip(min=0)


def _within(inner: Intervals, outer: Intervals) -> float:
    edges = np.column_stack((outer.starts, outer.ends)).ravel()
    return float(inner.between(edges)[::2].sum()) if outer else 0.0


def _idle(host: Host, busy: Intervals, edges: Floats) -> Floats:
    """A few steps at a time, since a union with all of the device's intervals would double their memory."""
    if len(edges) < 2:
        return np.zeros((0, 6))

    def near(intervals: Intervals) -> Intervals:
        first, last = np.searchsorted(intervals.ends, edges[0]), np.searchsorted(intervals.starts, edges[-1])
        return Intervals(intervals.starts[first:last], intervals.ends[first:last]) if intervals else NOTHING

    sets = (host.data, host.waiting, host.optimizer, host.backward, host.forward)
    data, waiting, optimizer, backward, forward = map(near, sets)
    return split(Host(data, waiting, optimizer, backward, forward, edges, None), edges, near(busy))
