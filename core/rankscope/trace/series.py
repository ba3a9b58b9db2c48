"""A run of consecutive steps, small enough for a digest, by which the ranks are compared step by step."""

from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from rankscope.records.summary import SERIES_STEPS, SERIES_TYPE, Series, Step, Summary

_TRANSFER_STEPS = 12
_MAX_GROUPS = 3
_LARGEST = 60_000  # a 16-bit float holds no more


def _longest_run(steps: list[Step]) -> slice:
    """Steps may be left out of a summary, as are those that lost their kernels."""
    breaks = [
        at
        for at, (step, following) in enumerate(pairwise(steps), 1)
        if following.start - step.start > 1.1 * step.phases.total + 10
    ]
    first, last = max(pairwise([0, *breaks, len(steps)]), key=lambda run: run[1] - run[0])
    return slice(first, min(last, first + SERIES_STEPS))


def series_of(summary: Summary) -> Series | None:
    if not summary.steps:
        return None
    run = _longest_run(summary.steps)
    rows = np.array([step.phases.values for step in summary.steps[run]])
    unit = max(1, int(np.ceil(rows.max() / _LARGEST)))
    return Series(
        summary.steps[run.start].start,
        unit,
        (rows / unit).astype(SERIES_TYPE).tobytes(),
        [replace(group, us=group.us[run][:_TRANSFER_STEPS]) for group in summary.transfers[:_MAX_GROUPS]],
    )
