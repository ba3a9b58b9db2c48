"""What the job would gain if every batch were ready in time."""

from statistics import fmean

import numpy as np

from rankscope import thresholds
from rankscope.diagnosis import lines, replay
from rankscope.diagnosis.timings import Timings
from rankscope.records.analysis import Cause


def lost_us(timings: Timings, claimed_us: float = 0) -> float:
    """0 if it is not worth a finding. `claimed_us` is the loading that another finding has, such as its copies."""
    lineup, step = timings.fixed, timings.lineup.step_us
    loading = lineup.spent(Cause.DATA_LOADING)
    # In a pipeline only the first stage loads data, so each stage is looked at alone.
    rows = max(map(lineup.rows, timings.peer_sets), key=lambda rows: loading[rows].mean())
    at_once = np.quantile(loading[rows], 0.5, axis=0, method="lower").mean()
    # The steps that are lined up may be only the start of the window.
    later = fmean(timings.means[lineup.ranks[row].number].data_loading for row in rows)
    later -= float(timings.lineup.spent(Cause.DATA_LOADING)[rows].mean())
    if (
        at_once + later < thresholds.INPUT_AT_ONCE * step
        and loading[rows].mean() + later < thresholds.INPUT_BY_TURNS * step
        and not lines.workers_never_rest(timings.samples_of(lineup.ranks[row] for row in rows))
    ):
        return 0
    lost = replay.gain_us(lineup.work, lineup.work - loading, timings.micro_batches, rows) + later - claimed_us
    return min(lost, timings.step_us) if lost >= thresholds.INPUT_AT_ONCE * step else 0
