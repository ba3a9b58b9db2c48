"""What the job would gain if every batch were ready in time."""

from statistics import fmean

import numpy as np

from rankscope.diagnosis import replay
from rankscope.diagnosis.timings import Timings
from rankscope.records.analysis import Cause

INPUT_SHARE = 0.25  # of an average rank's step. With that much it counts even if the ranks take turns at it.
_MIN_SHARE = 0.07  # of a step, on most ranks at once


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
    if at_once + later < _MIN_SHARE * step and loading[rows].mean() + later < INPUT_SHARE * step:
        return 0
    lost = replay.gain_us(lineup.work, lineup.work - loading, timings.micro_batches, rows) + later - claimed_us
    return min(lost, timings.step_us) if lost >= _MIN_SHARE * step else 0
