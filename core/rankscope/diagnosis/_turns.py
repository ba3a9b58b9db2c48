"""Ranks that take turns being late. Each then waits on most steps, and none is slower than the others on average."""

import math
from dataclasses import dataclass

import numpy as np

from rankscope.diagnosis import _replay
from rankscope.diagnosis._lineup import Lineup
from rankscope.diagnosis.model import Rank
from rankscope.summary import Phases

_BY_CHANCE = 0.01  # how likely it must be that some rank is late that often, for it to count as chance
_MOST_TURNS = 200  # more would overflow the arithmetic, and change no answer


@dataclass(frozen=True)
class Turns:
    peers: list[Rank]
    late: Phases  # the mean step of the rank that is last
    others: Phases  # of a typical one of the rest
    lost_us: float  # of a mean step
    late_steps: int  # those that hold the loss
    late_ranks: int  # that are last in one of them
    passes_agree: float  # the correlation of the ranks' forward and backward times, from step to step


def find(lineup: Lineup, peers: list[Rank], micro_batches: float) -> Turns:
    rows, steps = lineup.rows(peers), np.arange(lineup.steps)
    phases = lineup.phases[rows]
    order = np.argsort(lineup.work[rows], axis=0, kind="stable")
    late, typical = phases[order[-1], steps], phases[order[(len(peers) - 2) // 2], steps]
    last, others = (Phases(*table.mean(axis=0).tolist()) for table in (late, typical))

    mended = lineup.work.copy()
    mended[rows] = np.minimum(mended[rows], lineup.work[rows[order[(len(peers) - 2) // 2]], steps])
    # More work delays nobody unless the others wait that much longer.
    lost = min(_replay.gain_us(lineup.work, mended, micro_batches, rows), others.collectives - last.collectives)
    lateness = lineup.work[rows].max(axis=0) - mended[rows].max(axis=0)
    is_late = lateness > lateness.max() / 4
    forward, backward = (phases[:, :, at] - phases[:, :, at].mean(axis=0) for at in (1, 2))
    spread = math.sqrt((forward**2).sum() * (backward**2).sum())
    agreement = float((forward * backward).sum() / spread) if spread else 0.0
    return Turns(peers, last, others, max(0.0, lost), int(is_late.sum()), len(set(order[-1][is_late])), agreement)


def are_late_by_chance(lineup: Lineup, peers: list[Rank], suspects: list[Rank]) -> bool:
    """When the long sequence falls to a random rank, a short window gives some ranks more than their share.

    The worst suspect comes first.
    """
    rows, suspected = lineup.rows(peers), lineup.rows(suspects)
    lateness = lineup.work - np.quantile(lineup.work[rows], 0.25, axis=0, method="lower")
    own = lateness[suspected[0]]
    if own.max() <= 0:
        return False
    is_late = lateness > np.average(own, weights=own.clip(min=0)) / 2
    times, own_times = int(is_late[rows].sum()), int(is_late[suspected[0]].sum())
    if is_late[suspected].sum() > 0.8 * times or own_times >= 0.8 * lineup.steps:
        return False
    times, own_times = min(times, _MOST_TURNS), round(own_times * min(1, _MOST_TURNS / times))
    each = 1 / len(peers)
    as_often = sum(math.comb(times, k) * each**k * (1 - each) ** (times - k) for k in range(own_times, times + 1))
    return as_often * len(peers) > _BY_CHANCE
