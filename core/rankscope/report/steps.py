"""Step times through the window."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, median_low

from rankscope.records.analysis import Rank


@dataclass(frozen=True)
class Spread:
    least: float
    middle: float
    most: float


def step_spreads(ranks: Sequence[Rank]) -> list[Spread]:
    """The ranks' first steps, their second, and so on, as far as half of the ranks go."""
    series = [list(rank.digest.step_times) for rank in ranks if rank.digest.step_times]
    length = median_low(map(len, series)) if series else 0
    steps = ([times[at] for times in series if at < len(times)] for at in range(length))
    return [Spread(min(times), median(times), max(times)) for times in steps]
