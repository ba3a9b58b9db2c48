"""What fixing a loss would gain: the steps are played again without it.

A step lasts as long as the rank that works longest in it, plus what even that rank waits. So taking work from a rank
gains only until another rank becomes the last.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rankscope.diagnosis.lineup import Lineup, Rows
from rankscope.trace.intervals import Floats

_MAX_PEERS = 256  # are looked at, to tell what is usual


def gain_us(work: Floats, fixed: Floats, micro_batches: float = np.inf, own: Rows | None = None) -> float:
    """Of a mean step. Both tables are by rank and step.

    A pipeline's first micro-batch passes through every stage in turn. So for that one, the stage whose rows are `own`
    gains even if another stage is slower.
    """
    gain = float((work.max(axis=0) - fixed.max(axis=0)).mean())
    if own is not None:
        gain += (gain_us(work[own], fixed[own]) - gain) / micro_batches
    return max(0.0, gain)


def split(delays: Floats) -> Floats:
    """Each row's own part of delays that run side by side. The parts of a column add up to its longest delay.

    A moment in which several are late is split evenly among them.
    """
    order = np.argsort(delays, axis=0, kind="stable")
    beyond_the_shorter = np.diff(np.take_along_axis(delays, order, axis=0), axis=0, prepend=0)
    sharers = np.arange(len(delays), 0, -1)[:, None]
    own = np.empty_like(delays)
    np.put_along_axis(own, order, (beyond_the_shorter / sharers).cumsum(axis=0), axis=0)
    return own


def split_evenly(delays: Sequence[float]) -> list[float]:
    """The same for delays that are equal in every step."""
    return list(split(np.array(delays, float)[:, None])[:, 0].tolist())


def like_its_peers(lineup: Lineup, rows: Rows, peers: Rows) -> Lineup:
    """The ranks in `rows` keep their ups and downs: in each phase, their longest step becomes the peers' longest."""
    usual = np.median(np.sort(lineup.phases[peers[:: len(peers) // _MAX_PEERS | 1]], axis=1), axis=0)
    places = np.argsort(np.argsort(lineup.phases[rows], axis=1, kind="stable"), axis=1)
    phases = lineup.phases.copy()
    phases[rows] = np.take_along_axis(usual[None], places, axis=1)
    return replace(lineup, phases=phases)


def micro_batches(lineup: Lineup, stages: Sequence[Rows], transfers_us: Sequence[float]) -> float:
    """As measured: the slowest stage waits for one micro-batch to pass through each of the others.

    `transfers_us` is the time that each stage spends in the collectives of its own groups.
    """
    work = [float(lineup.work[rows].max(axis=0).mean()) for rows in stages]
    slowest = work.index(max(work))
    waiting = float(lineup.waiting[stages[slowest]].min(axis=0).mean())
    bubble = max(waiting - transfers_us[slowest], waiting / 2)  # computation may hide some of the transfers
    return max(2.0, (sum(work) - max(work)) / bubble) if bubble else np.inf
