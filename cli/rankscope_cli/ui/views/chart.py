"""A job's step times, with its incidents. Places are percentages, so that the text keeps its size at any width."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from statistics import median

from rankscope.api.watch import Incident
from rankscope.client.fleet import FleetJob
from rankscope.report.units import duration

_HEADROOM = 1.15
_MAX_OVER_USUAL = 5  # a pause must not flatten the rest
_NARROWEST_BAND = 0.8
_CROWDED = 9.0  # two numbers that are closer would overlap on a phone
_ROWS = 3


@dataclass(frozen=True)
class Band:
    incident: Incident
    number: int
    x: float
    width: float
    row: int  # of its number


@dataclass(frozen=True)
class Chart:
    lines: list[str]  # the points of each stretch in which steps are known
    levels: list[tuple[float, str]]
    times: list[tuple[int, str]]
    bands: list[Band]
    summary: str


def step_chart(job: FleetJob, incidents: Sequence[Incident], now: datetime) -> Chart | None:
    """`incidents` are the latest first, and the earliest gets the number 1."""
    series = job.status.steps
    if series is None or not (known := [step for _, step in series.points if step]):
        return None
    first = series.points[0][0] - series.interval_seconds
    last = max(series.end.timestamp(), first + 1, 0 if job.is_stale(now.timestamp()) else now.timestamp())
    top = _HEADROOM * min(max(known), _MAX_OVER_USUAL * median(known))

    def x_of(moment: float) -> float:
        return round(100 * min(max((moment - first) / (last - first), 0), 1), 2)

    def ends(at: float, step: int) -> str:
        y = round(100 * max(0, 1 - step / top), 2)
        return f"{x_of(at - series.interval_seconds)},{y} {x_of(at)},{y}"

    stretches = groupby(series.points, key=lambda point: bool(point[1]))
    lines = [" ".join(ends(at, step or 0) for at, step in points) for is_known, points in stretches if is_known]
    bands: list[Band] = []
    for number, incident in enumerate(reversed(incidents), 1):
        if (end := incident.end.timestamp() if incident.end else last) >= first:
            x = min(x_of(incident.start.timestamp()), 100 - _NARROWEST_BAND)
            row = (bands[-1].row + 1) % _ROWS if bands and x - bands[-1].x < _CROWDED else 0
            bands.append(Band(incident, number, x, round(max(x_of(end) - x, _NARROWEST_BAND), 2), row))
    clock = "%H:%M" if last - first > 600 else "%H:%M:%S"
    times = [(x, datetime.fromtimestamp(first + (last - first) * x / 100).strftime(clock)) for x in (0, 50, 100)]
    summary = (
        f"Each point is the mean step of {series.interval_seconds} s. The latest is {duration(known[-1])}, and the "
        f"longest {duration(max(known))}{', which is cut off' if max(known) > top else ''}."
    )
    levels = [(100 * (1 - share), duration(top * share, top)) for share in (0, 0.5, 1)]
    return Chart(lines, levels, times, bands, summary)
