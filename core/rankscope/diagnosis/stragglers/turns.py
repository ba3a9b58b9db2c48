"""Ranks that take turns being late. Each then waits on most steps, and none is slower than the others on average."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rankscope import thresholds
from rankscope.diagnosis import replay
from rankscope.diagnosis.lineup import Lineup
from rankscope.records.analysis import Cause, Rank
from rankscope.records.summary import Phases
from rankscope.trace.intervals import Floats

_MAX_TURNS = 200  # more would overflow the arithmetic, and change no answer


@dataclass(frozen=True)
class Turns:
    peers: list[Rank]
    late: Phases  # the mean step of the rank that is last
    others: Phases  # of a typical one of the rest
    least_wait_us: float  # of the rank that comes last to the collectives
    lost_us: float  # of a mean step
    late_steps: int  # those that hold the loss
    late_ranks: int  # that are last in one of them
    passes_agree: float  # the correlation of the ranks' forward and backward times, from step to step
    above_the_mean: float  # the share of the loss that goes if the same work is shared out evenly


def find(lineup: Lineup, peer_sets: list[list[Rank]], micro_batches: float) -> Turns | None:
    """Of the peers that lose most by it. In a pipeline, a long sequence delays every stage, so all are fixed."""
    found = [_among(lineup, peers, lineup.work) for peers in peer_sets if len(peers) > 1]
    worst = max(found, key=lambda turns: turns.lost_us, default=None)
    if not worst or micro_batches == 1:
        return worst
    fixed = lineup.work.copy()
    for turns in found:
        rows = lineup.rows(turns.peers)
        fixed[rows] = np.minimum(fixed[rows], np.sort(fixed[rows], axis=0)[(len(rows) - 2) // 2])
    by_the_slowest = min(replay.gain_us(lineup.work, fixed), worst.lost_us)
    by_all = sum(turns.lost_us for turns in found)  # the first micro-batch passes through every stage in turn
    return replace(worst, lost_us=by_the_slowest + (by_all - by_the_slowest) / micro_batches)


def on_the_host(lineup: Lineup, peers: list[Rank]) -> Turns:
    """By the time outside any operator alone. Where computing is erratic, it hides whose turn it is."""
    return _among(lineup, peers, lineup.spent(Cause.HOST))


def _among(lineup: Lineup, peers: list[Rank], work: Floats) -> Turns:
    rows, steps = lineup.rows(peers), np.arange(lineup.steps)
    phases, work = lineup.phases[rows], work[rows]
    order = np.argsort(work, axis=0, kind="stable")
    last, typical = order[-1], order[(len(peers) - 2) // 2]
    late, others = (Phases(*phases[which, steps].mean(axis=0).tolist()) for which in (last, typical))
    lateness = work[last, steps] - work[typical, steps]
    # More work delays nobody unless the others wait that much longer.
    # After a pause at a step's end, they do so in the next one.
    waits = np.sort(lineup.waiting[rows], axis=0).mean(axis=1)
    lost = min(float(lateness.mean()), float(waits[len(peers) // 2] - waits[0]))
    is_late = lateness > lateness.max() / 4
    # In a crowd, the jitter of the many ranks that are on time would drown the one that is late.
    telling = phases[[last, typical], steps] if len(peers) >= thresholds.CROWD else phases
    forward, backward = (telling[:, :, at] - telling[:, :, at].mean(axis=0) for at in (1, 2))
    spread = math.sqrt((forward**2).sum() * (backward**2).sum())
    agreement = float((forward * backward).sum() / spread) if spread else 0.0
    above = min(1, float((work[last, steps] - work.mean(axis=0)).sum() / lateness.sum())) if lateness.any() else 1
    late_steps, late_ranks = int(is_late.sum()), len(set(last[is_late]))
    return Turns(peers, late, others, float(waits[0]), lost, late_steps, late_ranks, agreement, above)


def are_late_by_chance(lineup: Lineup, peers: list[Rank], suspects: list[Rank], work: Floats) -> bool:
    """When the long sequence falls to a random rank, a short window gives some ranks more than their share.

    The worst suspect comes first. `work` is each rank's work, or its time in that suspect's cause, step by step.
    """
    rows, suspected = lineup.rows(peers), lineup.rows(suspects)
    lateness = work - np.quantile(work[rows], 0.25, axis=0, method="lower")
    own = lateness[suspected[0]]
    if own.max() <= 0:
        return False
    is_late = lateness > np.average(own, weights=own.clip(min=0)) / 2
    times, own_times = int(is_late[rows].sum()), int(is_late[suspected[0]].sum())
    if (
        is_late[suspected].sum() > thresholds.NOT_BY_TURNS * times
        or own_times >= thresholds.NOT_BY_TURNS * lineup.steps
    ):
        return False
    times, own_times = min(times, _MAX_TURNS), round(own_times * min(1, _MAX_TURNS / times))
    each = 1 / len(peers)
    as_often = sum(math.comb(times, k) * each**k * (1 - each) ** (times - k) for k in range(own_times, times + 1))
    return as_often * len(peers) > thresholds.LATE_BY_CHANCE
