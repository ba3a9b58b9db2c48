"""The ranks' steps, side by side.

The nodes' clocks say which steps belong together. They may be wrong, but ranks that wait for one another take equally
long over each step, so the steps' lengths correct them. Where all steps are equally long, the waiting does.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankscope import thresholds
from rankscope.records.analysis import Cause, Rank
from rankscope.records.summary import SERIES_STEPS, SERIES_TYPE, Phases
from rankscope.trace.intervals import Floats

Rows = NDArray[np.intp]

COLUMNS = {
    Cause.DATA_LOADING: [0],
    Cause.COMPUTE: [1, 2],
    Cause.OPTIMIZER: [3],
    Cause.COMMUNICATION: [4],
    Cause.HOST: [5],
}
_WIDTH = len(Phases.__struct_fields__)
_LARGE_JOB = 4096  # ranks


@dataclass(frozen=True)
class Lineup:
    """Where the steps cannot be lined up, it has a single one: each rank's mean."""

    ranks: Sequence[Rank]
    phases: Floats  # by rank, step and phase
    firsts: Rows  # where in each rank's own series the first of these steps is; negative if it lacks that one

    @property
    def steps(self) -> int:
        return int(self.phases.shape[1])

    @cached_property
    def _row_of(self) -> dict[int, int]:
        return {rank.number: row for row, rank in enumerate(self.ranks)}

    def rows(self, ranks: Iterable[Rank]) -> Rows:
        return np.array([self._row_of[rank.number] for rank in ranks], np.intp)

    def spent(self, cause: Cause) -> Floats:
        """By rank and step, as are `work` and `waiting`."""
        return np.asarray(self.phases[:, :, COLUMNS[cause]].sum(axis=2))

    @cached_property
    def waiting(self) -> Floats:
        return self.spent(Cause.COMMUNICATION)

    @cached_property
    def work(self) -> Floats:
        return np.asarray(self.phases.sum(axis=2) - self.waiting)

    @cached_property
    def step_us(self) -> float:
        return float(self.phases.sum(axis=2).mean())


def line_up(ranks: Sequence[Rank], means: Mapping[int, Phases]) -> Lineup:
    usual = np.array([means[rank.number].values for rank in ranks], float_type(ranks))[:, None, :]
    own, starts = _read(ranks)
    totals = own.sum(axis=2)
    if (has_series := np.isfinite(totals[:, 0])).mean() >= thresholds.STEP_PRESENT:
        by_start = np.flatnonzero(has_series)[np.argsort(starts[has_series], kind="stable")]
        reference = by_start[len(by_start) // 2]
        firsts = _best(own, reference, _by_clocks(totals, starts, reference))
        phases = _shifted(own, firsts)
        del own
        common = np.flatnonzero(np.isfinite(phases[:, :, 0]).mean(axis=0) >= thresholds.STEP_PRESENT)
        if len(common) > 1:
            phases = phases[:, common[0] : common[-1] + 1]
            return Lineup(ranks, np.where(np.isfinite(phases), phases, usual), firsts + common[0])
    return Lineup(ranks, usual, np.zeros(len(ranks), np.intp))


def float_type(ranks: Sequence[Rank]) -> Any:
    """Single precision halves a large job's tables, and still has a step of ten seconds to the microsecond."""
    return np.float32 if len(ranks) > _LARGE_JOB else np.float64


def _read(ranks: Sequence[Rank]) -> tuple[Floats, Floats]:
    """Each rank's steps, up to the first that is missing or impossible; and when they start."""
    series, step_bytes = [rank.digest.series for rank in ranks], _WIDTH * np.dtype(SERIES_TYPE).itemsize
    longest = max((len(other.phases) for other in series if other), default=0) // step_bytes
    steps = min(SERIES_STEPS, 2 * longest + thresholds.MAX_CLOCK_SHIFT)  # room for any shift
    size, nan = steps * step_bytes, b"\xff"
    packed = b"".join((other.phases if other else b"")[:size].ljust(size, nan) for other in series)
    units, starts = np.array([(other.unit_us, other.start) if other else (0, 0) for other in series], float).T
    with np.errstate(invalid="ignore"):
        own = np.frombuffer(packed, SERIES_TYPE).reshape(len(ranks), steps, _WIDTH).astype(float_type(ranks))
        own *= units[:, None, None].astype(own.dtype)
        is_sound = (np.isfinite(own) & (own >= 0)).all(axis=2) & (own.sum(axis=2) > 0)
    own[~np.logical_and.accumulate(is_sound, axis=1)] = np.nan
    return own, starts


def _shifted(values: Floats, firsts: Rows) -> Floats:
    steps = values.shape[1]
    at = firsts[:, None] + np.arange(steps)
    found = values[np.arange(len(values))[:, None], at.clip(0, steps - 1)]
    found[(at < 0) | (at >= steps)] = np.nan
    return np.asarray(found)


def _by_clocks(totals: Floats, starts: Floats, reference: int) -> Rows:
    """For each rank, the number of its step that begins nearest to the reference's first."""

    def edges_passed(lengths: Floats, since: Floats) -> Rows:
        return np.asarray((np.cumsum(lengths, axis=-1) - lengths / 2 < since[:, None]).sum(axis=1), np.intp)

    early = starts[reference] - starts
    firsts = edges_passed(totals, early) - edges_passed(totals[reference], -early)
    # The windows opened together. So if two have nothing in common, it is a clock that is wrong.
    steps = np.isfinite(totals).sum(axis=1)
    return np.where((firsts < steps) & (-firsts < steps[reference]), firsts, 0)


def _by_lengths(totals: Floats, reference: int, firsts: Rows) -> Rows:
    def mismatch(rows: Rows, shift: int) -> Floats:
        gaps = np.abs(_shifted(totals[rows], firsts[rows] + shift) - totals[reference])
        overlap = np.isfinite(gaps).sum(axis=1)
        enough = max(thresholds.CLOCK_MIN_OVERLAP, np.isfinite(totals[reference]).sum() / 2) if shift else 1
        return np.where(overlap >= enough, np.nansum(gaps, axis=1) / overlap.clip(min=1), np.inf)

    by_clock = mismatch(np.arange(len(totals)), 0)
    doubtful = np.flatnonzero(
        by_clock > max(np.nanstd(totals[reference]) / 2, thresholds.STEPS_ALIKE * np.nanmean(totals[reference]))
    )
    shifts = np.array(sorted(range(-thresholds.MAX_CLOCK_SHIFT, thresholds.MAX_CLOCK_SHIFT + 1), key=abs)[1:])
    table = np.array([mismatch(doubtful, shift) for shift in shifts])
    is_better = table.min(axis=0) < by_clock[doubtful] / 3
    corrected = firsts.copy()
    corrected[doubtful[is_better]] += shifts[table.argmin(axis=0)[is_better]]
    return corrected


def _best(own: Floats, reference: int, by_clocks: Rows) -> Rows:
    """In a true step some rank is last, and waits little. That tells a wrong clock from steps that only look alike."""
    totals, together = own.sum(axis=2), np.zeros_like(by_clocks)
    margin = thresholds.STEPS_ALIKE * float(np.nanmean(totals))

    def gap(firsts: Rows) -> float:
        return float(np.nanmean(np.abs(_shifted(totals, firsts) - totals[reference])))

    def least_wait(firsts: Rows) -> float:
        return float(np.nanmean(np.fmin.reduce(_shifted(own[:, :, COLUMNS[Cause.COMMUNICATION][0]], firsts), axis=0)))

    best = _by_lengths(totals, reference, by_clocks)
    if (best != by_clocks).any() and least_wait(best) > least_wait(by_clocks) + margin:
        best = by_clocks
    if best.any() and gap(together) <= gap(best) + margin and least_wait(together) < least_wait(best) - 2 * margin:
        return together
    return best
