"""Stalls that come too seldom for a window to measure. The probes remember them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from rankscope.records.probe_evidence import Stalls, StepFigures

_MIN_SHARE = 0.03
_TIMES_IN_A_WINDOW = 3  # with that many, the traces tell more


@dataclass(frozen=True)
class Recurring:
    stalls: Stalls  # of the rank that loses most
    ranks: list[int | None]  # that one first


def find(probes: Mapping[int | None, StepFigures]) -> list[Recurring]:
    by_function = defaultdict(list)
    for rank, figures in probes.items():
        for stalls in figures.stalls:
            if stalls.place.share >= _MIN_SHARE and stalls.every * _TIMES_IN_A_WINDOW > figures.steps:
                by_function[stalls.place.function, stalls.place.file].append((stalls, rank))
    ordered = (sorted(found, key=lambda pair: -pair[0].place.share) for found in by_function.values())
    return [Recurring(found[0][0], [rank for _, rank in found]) for found in ordered]
