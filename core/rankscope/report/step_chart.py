"""A job's step times before, during and after an incident."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import ceil, floor, log10
from statistics import median

from rankscope.messages import phrases
from rankscope.messages.labels import in_a_sentence, label
from rankscope.records.pulses import Steps
from rankscope.report.units import duration

LEFT, WIDTH, HEIGHT = 80, 990, 200
_TICKS = 5


@dataclass(frozen=True)
class Bar:
    x: float
    width: float
    height: float
    shade: str
    title: str


@dataclass(frozen=True)
class StepChart:
    intro: str
    bars: list[Bar]
    span: tuple[float, float]  # the incident's x and width
    times: list[tuple[float, str]]  # each x and its label
    levels: list[tuple[float, str]]  # each height and its label
    figures: list[tuple[str, str]]  # a step before, during and after, as far as there are steps


def _clock(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%H:%M:%S}"


def step_chart(
    steps: Sequence[Steps],
    kind: str,
    start: float,
    end: float | None,
    resolution: str | None,
    now: float,
    known: Mapping[str, int | None],
) -> StepChart:
    """`known` has the microseconds that the incident itself gives for "before" and "during"."""
    until = now if end is None else end
    first, last = (
        min([start, *(other.start for other in steps[:1])]),
        max([until, start + 1, *(other.end for other in steps[-1:])]),
    )
    parts: dict[str, list[Steps]] = {"before": [], "during": [], "after": []}
    for span in steps:
        middle = span.end - span.seconds / 2
        parts["before" if middle < start else "during" if middle <= until else "after"].append(span)
    # A pause must not flatten the rest, so it is cut off at the top.
    usual = [_usual(part) for part in parts.values() if len(part) > 2]
    top = min(max((other.seconds / other.count for other in steps), default=1), 3 * max(usual, default=1e9)) * 1.05

    def x_of(moment: float) -> float:
        return round(LEFT + WIDTH * (moment - first) / (last - first), 1)

    bars = [
        Bar(
            x_of(steps.start),
            max(0.5, round(x_of(steps.end) - x_of(steps.start), 1)),
            round(HEIGHT * min(1, steps.seconds / steps.count / top), 1),
            "phase3" if steps.is_captured else "more3" if name == "during" else "step",
            f"{_clock(steps.end)}: {duration(1e6 * steps.seconds / steps.count)}",
        )
        for name, part in parts.items()
        for steps in part
    ]
    plain = {name: [steps for steps in part if not steps.is_captured] for name, part in parts.items()}
    ending = (
        "It goes on."
        if end is None
        else f"It ended at {_clock(end)}{f' ({in_a_sentence(resolution)})' if resolution else ''}."
    )
    return StepChart(
        f"{label(kind)} from {datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M:%S} UTC. {ending}",
        bars,
        (x_of(start), max(2, round(x_of(until) - x_of(start), 1))),
        [(x_of(at), _clock(at)) for tick in range(_TICKS) for at in [first + (last - first) * (tick + 0.5) / _TICKS]],
        [(HEIGHT * level / top, phrases.duration(1e6 * level)) for level in _round_levels(top)] if steps else [],
        [(name, phrases.duration(known.get(name) or 1e6 * _usual(part))) for name, part in plain.items() if part],
    )


def _usual(part: Sequence[Steps]) -> float:
    """A mean would also hold the checkpoints."""
    return median(steps.seconds / steps.count for steps in part)


def _round_levels(top: float) -> list[float]:
    unit = 10 ** floor(log10(top / 4))
    gap = next(times * unit for times in (1, 2, 5, 10) if times * unit >= top / 4)
    return [gap * place for place in range(1, ceil(top / gap))]
