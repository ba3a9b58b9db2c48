"""Ranks by steps, coloured by how much longer each works than the others that do the same."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rankscope.diagnosis.lineup import line_up
from rankscope.diagnosis.peers import peer_sets
from rankscope.records.analysis import Rank
from rankscope.records.summary import PHASE_NAMES, Phases, phase_names
from rankscope.report.heatmap import LEVELS

_MAX_ROWS = 32


@dataclass(frozen=True)
class StepCell:
    rank: int
    late_us: float
    phase: str  # that has most of it
    shade: str  # a class of the style sheet


@dataclass(frozen=True)
class StepRow:
    label: str
    cells: list[StepCell]


def step_map(ranks: Sequence[Rank], means: Mapping[int, Phases]) -> list[StepRow]:
    """Empty where the steps cannot be lined up. In a large job, a row shows the latest of several ranks."""
    if len(ranks) < 2 or (lineup := line_up(ranks, means)).steps < 2:
        return []
    sets = peer_sets(list(ranks))
    excess = lineup.phases.copy()
    excess[:, :, PHASE_NAMES.index("collectives")] = 0
    # A stage with one rank has no peers, and is set against the other stages.
    for rows in map(lineup.rows, sets if all(len(peers) > 1 for peers in sets) else [ranks]):
        typical = np.argsort(lineup.work[rows], axis=0, kind="stable")[(len(rows) - 1) // 2]
        excess[rows] -= excess[rows[typical], np.arange(lineup.steps)]
    late, height = excess.sum(axis=2), -(-len(ranks) // _MAX_ROWS)

    def cell(row: int, step: int) -> StepCell:
        level = bisect_right(LEVELS, late[row, step] / lineup.step_us)
        phase = phase_names(ranks[row].digest.has_phases)[int(excess[row, step].argmax())]
        return StepCell(ranks[row].number, max(0.0, late[row, step]), phase, f"more{level}" if level else "even")

    found = []
    for first in range(0, len(ranks), height):
        block = ranks[first : first + height]
        label = f"rank {block[0].number}" if len(block) == 1 else f"ranks {block[0].number} to {block[-1].number}"
        latest = first + late[first : first + height].argmax(axis=0)
        found.append(StepRow(label, [cell(row, step) for step, row in enumerate(latest.tolist())]))
    return found
