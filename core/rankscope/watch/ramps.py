"""Whether a step has become longer only because it trains on more. No I/O."""

import math
from collections import deque

from rankscope import thresholds
from rankscope.records.pulses import Steps

_BAND = math.log(1.03)  # steps within it count as equally long
_LATEST = 16
_REMEMBERED_STEPS = 200


class Ramps:
    """What steps of each length have trained on. There are few lengths, however long the job runs."""

    def __init__(self) -> None:
        self._by_length: dict[int, tuple[float, float]] = {}  # the mean work, and of how many steps
        self._latest = deque[Steps](maxlen=_LATEST)

    def add(self, steps: Steps) -> None:
        if steps.work:
            band = round(math.log(steps.seconds / steps.count) / _BAND)
            mean, count = self._by_length.get(band, (0, 0))
            count = min(count, _REMEMBERED_STEPS) + 1
            self._by_length[band] = mean + (steps.work - mean) / count, count
            self._latest.append(steps)

    def explains(self, start: float, before: float, during: float, least: float) -> bool:
        """`before` and `during` are a step's seconds. `least` is the share of throughput whose loss counts."""
        centre = math.log(before) / _BAND
        near = sorted(self._by_length, key=lambda band: abs(band - centre))[:3]
        known = [self._by_length[band] for band in near if band * _BAND < math.log(before * during) / 2]
        if not (known and (latest := [steps for steps in self._latest if steps.end > start])):
            return False
        then = sum(mean * count for mean, count in known) / sum(count for _, count in known)
        latest = latest[len(latest) // 2 :]  # a batch is looked at only now and then, so the first may be stale
        growth = sum(steps.work or 0 for steps in latest) / len(latest) / then
        return growth >= 1 + thresholds.OTHER_BATCH and during / before < growth * (1 + least)
