"""Our side of a comparison."""

import time
from pathlib import Path

from rankscope.records.summary import Summary
from rankscope.trace import summarise

REPEATS = 3


def ours(path: Path) -> tuple[list[Summary], float]:
    """With every kernel in its totals, and the CPU seconds of the quickest reading."""
    summarise.TOP, seconds = 10**6, []
    for _ in range(REPEATS):
        began = time.process_time()
        with path.open("rb") as file:
            found = summarise.summaries(file)
        seconds.append(time.process_time() - began)
    return found, min(seconds)


def worst_difference(pairs: dict[str, tuple[float, float]]) -> float:
    """As a share of the other tool's figure. With no figure at all, nothing agrees."""
    return max((abs(own - theirs) / (theirs or 1) for own, theirs in pairs.values()), default=1)
