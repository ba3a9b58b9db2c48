"""Ranks that take turns being late. Each then waits on most steps, and none is slower than the others on average.

In each step the last rank works most and waits only for the transfer. So the heaviest steps of all ranks together, as
many as one rank has, show the late rank of each step, without the ranks' steps being lined up.
"""

from dataclasses import dataclass

import numpy as np

from rankscope.diagnosis.model import Rank
from rankscope.summary import Phases


@dataclass(frozen=True)
class Turns:
    peers: list[Rank]
    late: Phases  # the mean step of the rank that is last
    usual: Phases  # of all ranks and steps
    late_ranks: int

    @property
    def others(self) -> Phases:
        """The mean step of the ranks that are not last."""
        size, pairs = len(self.peers), zip(self.usual.values, self.late.values, strict=True)
        return Phases(*((size * usual - late) / (size - 1) for usual, late in pairs))

    @property
    def lost_us(self) -> float:
        """More work delays nobody unless the others wait that much longer."""
        return max(0.0, min(self.late.work - self.others.work, self.others.collectives - self.late.collectives))


def find(peers: list[Rank]) -> Turns:
    bands = [(at, band.steps, *band.mean.values) for at, rank in enumerate(peers) for band in rank.digest.bands]
    table = np.array(bands, dtype=float)
    work = table[:, 2:].sum(axis=1) - table[:, 2 + Phases.__struct_fields__.index("collectives")]
    table = table[np.argsort(-work, kind="stable")]
    steps, rows = table[:, 1], table[:, 2:]
    heaviest = (steps.sum() / len(peers) - (steps.cumsum() - steps)).clip(0, steps)
    late, usual = (Phases(*np.average(rows, axis=0, weights=weights).tolist()) for weights in (heaviest, steps))
    return Turns(peers, late, usual, len(set(table[heaviest > 0, 0])))
