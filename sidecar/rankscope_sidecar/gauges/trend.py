"""Whether an amount grows steadily, over any span from seconds to weeks. No I/O, and no clock.

A window is cut into five parts, and each part counts with its lowest reading. So a spike or a sawtooth within a part
does not show, and a single jump is one rise of the four that are needed.
"""

from array import array
from bisect import bisect_left
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from rankscope import thresholds
from rankscope.records.growth import WINDOW_SECONDS

_PARTS = 5
_POINTS_IN_AN_AGE = 24  # readings are merged while they span less than their age over this
_THIN_EVERY = 32
_HELD_READINGS = 3


class Trend(NamedTuple):
    window: int
    since: float
    grown: float
    per_second: float


class Series:
    """A few hundred points, however long it runs."""

    def __init__(self) -> None:
        self._times, self._values = array("d"), array("d")
        self._highs = array("d")  # the most that was held for several readings in a row
        self._added = 0

    def __len__(self) -> int:
        return len(self._times)

    @property
    def latest(self) -> float:
        return self._values[-1]

    def add(self, at: float, value: float) -> None:
        self._times.append(at)
        self._values.append(value)
        self._highs.append(median(self._values[-_HELD_READINGS:]))
        self._added += 1
        if self._added % _THIN_EVERY == 0:
            self._thin(at)

    def _thin(self, now: float) -> None:
        """Each stretch keeps its lowest. Stretches lie on a fixed grid, so that no point creeps along with the time."""
        lowest: dict[tuple[int, float], tuple[float, float]] = {}
        highs: dict[tuple[int, float], float] = {}
        for at, value, high in zip(self._times, self._values, self._highs, strict=True):
            if now - at <= WINDOW_SECONDS[-1]:
                power = int((now - at) / _POINTS_IN_AN_AGE).bit_length()
                stretch = power, at // (1 << power - 1) if power else at
                lowest[stretch] = min(lowest.get(stretch, (value, at)), (value, at))
                highs[stretch] = max(highs.get(stretch, high), high)
        points = sorted((at, value, highs[stretch]) for stretch, (value, at) in lowest.items())
        self._times, self._values, self._highs = (array("d", column) for column in zip(*points, strict=True))

    def _floor(self, start: float, end: float) -> tuple[float, float] | None:
        """The lowest reading in that time, and when it was first read."""
        first = bisect_left(self._times, start)
        if not (values := self._values[first : bisect_left(self._times, end)]):
            return None
        return self._times[first + values.index(lowest := min(values))], lowest

    def _windows(self) -> list[list[tuple[float, float]]]:
        """The floors of each window's parts; none if more than one is empty. The last is as long as the series."""
        found, end = [], self._times[-1] + 1e-3
        for seconds in WINDOW_SECONDS:
            if end - self._times[0] < WINDOW_SECONDS[0]:
                break
            start = max(end - seconds, self._times[0])
            edges = [start + (end - start) * part / _PARTS for part in range(_PARTS + 1)]
            floors = [floor for part in pairwise(edges) if (floor := self._floor(*part))]
            found.append(floors if len(floors) >= _PARTS - 1 else [])
            if start == self._times[0]:
                break
        return found

    def rates(self) -> list[float]:
        """A second, in each window, however unevenly."""
        windows = self._windows()
        return [max(0, (row[-1][1] - row[0][1]) / (row[-1][0] - row[0][0])) if row else 0 for row in windows]

    def trend(self, least: float) -> Trend | None:
        """The longest in which it has gained `least`, unless it has lately grown much faster."""
        found = None
        for window, floors in reversed(list(enumerate(self._windows()))):
            if floors and (trend := self._steady(window, floors, least)):
                is_faster = found and trend.per_second > thresholds.FASTER_GROWTH * found.per_second
                found = trend if found is None or is_faster else found
        return found

    def _steady(self, window: int, floors: list[tuple[float, float]], least: float) -> Trend | None:
        (since, first), (last_at, last), now = floors[0], floors[-1], self._times[-1]
        rates = [(after - before) / (at - then) for (then, before), (at, after) in pairwise(floors)]
        rate = median(rates)
        if rate <= 0 or rate * (now - since) < least or min(rates) < thresholds.STEADY_GROWTH * rate:
            return None
        is_levelling = rates[-1] < thresholds.LEVELLING * min(rates[:2]) or (
            self.latest - last < thresholds.LEVELLING * rate * (now - last_at)
        )
        if is_levelling or self._has_come_down(since, first, least):
            return None
        # The latest reading may be a spike's, and the growth may have begun inside the first part.
        grown = min(self.latest, last + rate * (now - last_at)) - first
        began = max(since, floors[1][0] - (floors[1][1] - first) / rate)
        return Trend(window, began, grown, rate)

    def _has_come_down(self, since: float, first: float, least: float) -> bool:
        """As a sawtooth has whose teeth are longer than the window. Under a leak, a longer window shows that."""
        highs = self._highs[: bisect_left(self._times, since)]
        if not highs or (peak := max(highs)) <= first + least:
            return False
        had_time_for_a_tooth = since - self._times[0] >= (self._times[-1] - since) / 2
        return had_time_for_a_tooth and self.latest - peak < (self.latest - first) / 2
