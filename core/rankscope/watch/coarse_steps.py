"""Fewer and longer runs of steps, for a controller with thousands of jobs. No I/O."""

from collections.abc import Iterable, Iterator

from rankscope import thresholds
from rankscope.records.pulses import Steps


def coarse(steps: Iterable[Steps], seconds: float) -> Iterator[Steps]:
    """Like steps in a row are joined until they last that long. A pause, a restart and a capture's edges stay."""
    run: Steps | None = None
    for later in steps:
        if run and run.seconds < seconds and _follows(run, later):
            run = Steps(later.end, run.seconds + later.seconds, run.count + later.count, run.is_captured, work=run.work)
            continue
        if run:
            yield run
        run = later
    if run:
        yield run


def _follows(run: Steps, later: Steps) -> bool:
    ratio = later.seconds * run.count / (later.count * run.seconds)
    return (
        not (run.is_first or later.is_first)
        and (run.is_captured, run.work) == (later.is_captured, later.work)
        and abs(later.end - later.seconds - run.end) < 0.01
        and 1 / (1 + thresholds.PAUSE) < ratio < 1 + thresholds.PAUSE
    )
