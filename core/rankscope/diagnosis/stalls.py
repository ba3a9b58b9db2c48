"""Stalls that come too seldom for a window to measure. The probes remember them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from rankscope import thresholds
from rankscope.diagnosis import replay
from rankscope.diagnosis.lines import Line
from rankscope.records.probe_evidence import Stalls, StepFigures


@dataclass(frozen=True)
class Recurring:
    stalls: Stalls  # of the rank that loses most
    ranks: list[int | None]  # that one first
    steps_lost: float  # its own part, for each usual step


def find(probes: Mapping[int | None, StepFigures]) -> list[Recurring]:
    by_function = defaultdict(list)
    for rank, figures in probes.items():
        for stalls in figures.stalls:
            if stalls.place.share >= thresholds.STALL and stalls.every * thresholds.STALLS_IN_A_WINDOW > figures.steps:
                by_function[stalls.place.function, stalls.place.file].append((stalls, rank))
    ordered = (sorted(found, key=lambda pair: -pair[0].place.share) for found in by_function.values())
    found = [Recurring(pairs[0][0], [rank for _, rank in pairs], _steps_lost(pairs[0][0])) for pairs in ordered]
    # A rank that reads a result, or stands at a barrier of the job's own, may only be waiting for the checkpoint.
    named = [recurring.stalls for recurring in found if Line(recurring.stalls.place).has_a_reason]
    causes = [
        recurring
        for recurring in found
        if recurring.stalls in named or not any(abs(other.every - recurring.stalls.every) <= 1 for other in named)
    ]
    return [_own_part(recurring, causes) for recurring in causes]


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
