"""The small pictures in tables: sparklines and bars. Places are percentages of the picture."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, groupby
from statistics import median

from rankscope.api.watch import StepSeries
from rankscope.records.analysis import Change, Comparison
from rankscope.records.phases import PARTS

_MAX_OVER_USUAL = 2.5  # a pause must not flatten the rest
_HEADROOM = 1.15


@dataclass(frozen=True)
class Piece:
    name: str
    x: float
    width: float


def ledger_bar(parts: Mapping[str, float]) -> list[Piece]:
    known = {part: parts[part] for part in (*PARTS, *parts) if parts.get(part, 0) > 0}
    widths = [100 * amount / sum(known.values()) for amount in known.values()]
    return [
        Piece(part, round(x, 2), width)
        for part, x, width in zip(known, accumulate([0.0, *widths]), widths, strict=False)
    ]


def sparkline(series: StepSeries | None) -> list[str]:
    """The points of each stretch in which steps are known. Its foot is 0, so that noise looks like noise."""
    steps = [step for _, step in series.points] if series else []
    if not (known := list(filter(None, steps))):
        return []
    top = _HEADROOM * min(max(known), _MAX_OVER_USUAL * median(known))

    def ends(at: int, step: int) -> str:
        y = round(100 * max(0, 1 - step / top))
        return f"{100 * at / len(steps):.1f},{y} {100 * (at + 1) / len(steps):.1f},{y}"

    stretches = groupby(enumerate(steps), key=lambda point: bool(point[1]))
    return [" ".join(ends(at, step or 0) for at, step in points) for is_known, points in stretches if is_known]


@dataclass(frozen=True)
class Pair:
    change: Change
    before: float  # of the longer step
    after: float


def phase_pairs(comparison: Comparison) -> list[Pair]:
    """The whole step first."""
    longest = max(comparison.step.before_us or 0, comparison.step.after_us or 0) or 1
    return [
        Pair(
            change, round(100 * (change.before_us or 0) / longest, 2), round(100 * (change.after_us or 0) / longest, 2)
        )
        for change in (comparison.step, *comparison.phases)
        if change.before_us or change.after_us
    ]
