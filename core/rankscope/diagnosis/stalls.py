"""Stalls that come too seldom for a window to measure. The probes remember them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from statistics import median

from rankscope import thresholds
from rankscope.diagnosis import replay
from rankscope.diagnosis.lines import Line
from rankscope.records.analysis import Cause
from rankscope.records.probe_evidence import Stalls, StepFigures
from rankscope.stacks import frames

_CAUSES = {frames.INPUT: Cause.DATA_LOADING, frames.OPTIMIZER: Cause.OPTIMIZER}


@dataclass(frozen=True)
class Recurring:
    stalls: Stalls  # of the rank that loses most
    ranks: list[int | None]  # that one first
    steps_lost: float  # its own part, for each usual step
    is_shared: bool  # by most ranks

    @property
    def cause(self) -> Cause:
        return _CAUSES.get(self.stalls.place.activity, Cause.HOST)

    def in_a_trace_us(self, step_times: Sequence[float], steps: int) -> float:
        """What it adds to the window's mean step. Each of the times may be the mean of some neighbours."""
        usual = median(step_times)
        long = (us - usual for us in step_times if (us - usual) * steps / len(step_times) >= self.stalls.mean_us / 2)
        return min(sum(long) / len(step_times), _at_most_us(self.stalls, steps))

    def in_samples_us(self, figures: StepFigures) -> float:
        """The same where there is only the mean step."""
        usual = self.stalls.mean_us / (_steps_lost(self.stalls) * self.stalls.every)
        times = round(max(0.0, figures.step_us - usual) * figures.steps / (self.stalls.mean_us or 1))
        return min(times * self.stalls.mean_us / figures.steps, _at_most_us(self.stalls, figures.steps))


def _at_most_us(stalls: Stalls, steps: int) -> float:
    """In the mean step of a window."""
    return ceil(steps / stalls.every) * stalls.mean_us / steps


def _window_tells_more(stalls: Stalls, figures: StepFigures) -> bool:
    """The probe misses most short stalls, so one slow checkpoint of many would pass for a rare one."""
    if stalls.every * thresholds.STALLS_IN_A_WINDOW <= figures.steps:
        return True
    if not figures.steps or not Line(stalls.place).has_a_reason:  # any other line may also run in each step
        return False
    sampled = sum(place.share for place in figures.places if place.activity == stalls.place.activity)
    return sampled * figures.step_us > thresholds.STALLS_MISSED * _at_most_us(stalls, figures.steps)


def find(probes: Mapping[int | None, StepFigures]) -> list[Recurring]:
    by_function = defaultdict(list)
    for rank, figures in probes.items():
        for stalls in figures.stalls:
            if stalls.place.share >= thresholds.STALL and not _window_tells_more(stalls, figures):
                by_function[stalls.place.function, stalls.place.file].append((stalls, rank))
    ordered = (sorted(found, key=lambda pair: -pair[0].place.share) for found in by_function.values())
    found = [_recurring(pairs[0][0], [rank for _, rank in pairs], len(probes)) for pairs in ordered]
    # A rank that reads a result, or stands at a barrier of the job's own, may only be waiting for the checkpoint.
    named = [recurring.stalls for recurring in found if Line(recurring.stalls.place).has_a_reason]
    causes = [
        recurring
        for recurring in found
        if recurring.stalls in named or not any(abs(other.every - recurring.stalls.every) <= 1 for other in named)
    ]
    return [_own_part(recurring, causes) for recurring in causes]


def _recurring(stalls: Stalls, ranks: list[int | None], everyone: int) -> Recurring:
    return Recurring(stalls, ranks, _steps_lost(stalls), is_shared=ranks[0] is None or 2 * len(ranks) > everyone)


def _steps_lost(stalls: Stalls) -> float:
    return stalls.place.share / max(1 - stalls.place.share, 0.001)


def _own_part(recurring: Recurring, everyone: list[Recurring]) -> Recurring:
    """Other ranks' stalls on the same beat run beside it."""
    beside = [
        other.steps_lost
        for other in everyone
        if other.stalls.every == recurring.stalls.every and set(other.ranks).isdisjoint(recurring.ranks)
    ]
    return replace(recurring, steps_lost=replay.split_evenly([recurring.steps_lost, *beside])[0])
