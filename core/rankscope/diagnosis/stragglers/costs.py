"""What each straggler costs the job. Ranks that are late together share the cost, since the job waits only once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rankscope import thresholds
from rankscope.diagnosis import replay
from rankscope.diagnosis.lineup import COLUMNS, Lineup, Rows
from rankscope.diagnosis.stragglers.lateness import Straggler
from rankscope.records.analysis import Rank
from rankscope.trace.intervals import Floats

Suspects = tuple[list[Rank], list[Straggler]]  # a set of peers, and those of them that are slow


def with_costs(suspects: Sequence[Suspects], lineup: Lineup, fixed: Lineup, micro_batches: float) -> list[Straggler]:
    """The slowest first. `fixed` has the steps with no straggler in them."""
    if not (slow := [straggler for _, found in suspects for straggler in found]):
        return []
    by_stage = [_delays(found, lineup.rows(peers), lineup, fixed, micro_batches) for peers, found in suspects]
    of_the_job, of_a_stage = (np.concatenate(tables) for tables in zip(*by_stage, strict=True))
    # A pipeline's first micro-batch passes through every stage in turn, so the stages' own delays add up.
    stages = [of_a_stage] if micro_batches == 1 else [table for _, table in by_stage]
    own = replay.split(of_the_job) + np.concatenate(list(map(replay.split, stages)))
    costs = zip(slow, own.mean(axis=1).tolist(), (of_the_job + of_a_stage).mean(axis=1).tolist(), strict=True)
    found = [replace(straggler, share=share, share_alone=alone) for straggler, share, alone in costs]
    return sorted(found, key=lambda straggler: -straggler.share_alone)


def _delays(
    slow: list[Straggler], peers: Rows, lineup: Lineup, fixed: Lineup, micro_batches: float
) -> tuple[Floats, Floats]:
    """By straggler and step, as shares of a step: how long it holds up the whole job, and its own stage."""
    rows = lineup.rows(straggler.rank for straggler in slow)
    work, excess = lineup.work[rows].astype(float), (lineup.work[rows] - fixed.work[rows]).mean(axis=1)
    beyond = [(work - others.max(axis=0)).clip(min=0) for others in (fixed.work, fixed.work[peers])]
    # These steps may be only the start of the window. They show how much of its excess the job feels, and when.
    shares = np.array([straggler.share for straggler in slow])
    are_seen = excess >= shares * [straggler.own.total for straggler in slow] / 2
    of_the_job, of_its_stage = (
        np.where(are_seen[:, None], table, 1.0) * weight
        for table, weight in zip(beyond, (1 - 1 / micro_batches, 1 / micro_batches), strict=True)
    )
    gain = (of_the_job + of_its_stage).mean(axis=1)
    shares *= [_over_whole_beats(straggler, row, lineup, fixed) for straggler, row in zip(slow, rows, strict=True)]
    scale = (shares / np.where(are_seen, np.maximum(gain, excess), 1.0))[:, None]
    return of_the_job * scale, of_its_stage * scale


def _over_whole_beats(straggler: Straggler, row: int, lineup: Lineup, fixed: Lineup) -> float:
    """What corrects its share: of a checkpoint in every fourth step, a window of 18 holds four or five."""
    columns = COLUMNS.get(straggler.cause)
    if not columns or lineup.steps < straggler.rank.digest.steps - 1:
        return 1
    excess = (lineup.phases[row][:, columns] - fixed.phases[row][:, columns]).sum(axis=1)
    slow = np.flatnonzero(excess > excess.max() / 2)
    if len(slow) < thresholds.BEAT or len(beats := set(np.diff(slow).tolist())) > 1:
        return 1
    if max(slow[0], lineup.steps - 1 - slow[-1]) >= (beat := beats.pop()):  # it began or ended in the window
        return 1
    times: float = lineup.steps / (beat * len(slow))
    # With fewer of them the step is shorter too. The ledger sees to that only where its parts exceed the step.
    return times / min(1, 1 + (times - 1) * straggler.share)
