"""A process may drive several devices. It is one rank, and the device that works longest stands for it."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from rankscope import thresholds

T = TypeVar("T")


@dataclass(frozen=True)
class Load:
    """What a device did, apart from its collectives."""

    operations: int
    us: float
    has_collectives: bool


def busiest(loads: Mapping[T, Load]) -> tuple[T, float]:
    """With the share of its work that the others lack. That is 0 unless they run the same program, and wait for it."""
    chosen = max(loads, key=lambda device: loads[device].us)
    own = loads[chosen]
    others = [
        load.us / load.operations * own.operations
        for device, load in loads.items()
        if device != chosen and load.has_collectives
        if abs(load.operations - own.operations) < thresholds.LIKE_DEVICES * own.operations
    ]
    return chosen, round(max(0.0, 1 - median(others) / own.us), 4) if others and own.us else 0
