"""Which rank its peers wait for, by their stack samples. No I/O.

Under tensor parallelism, FSDP or experts, ranks meet inside each layer, so they reach the marks of a step together.
The slow rank is then the one that is never seen to wait.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import log2
from statistics import median_high

from rankscope import thresholds
from rankscope.records.phases import Sampled


@dataclass(slots=True)
class _Tally:
    since: float
    heard_at: float = 0
    samples: float = 0
    waits: float = 0

    @property
    def share(self) -> float:
        return self.waits / self.samples


class Waits:
    def __init__(self) -> None:
        self._ranks: dict[int, _Tally] = {}
        self._judged_at = 0.0
        self._gaps: dict[int, float] = {}  # by how much of a step each rank waits less than its peers
        self._clear: list[int] = []

    def add(self, sampled: Iterable[Sampled], now: float) -> None:
        for told in sampled:
            if told.waits is not None and told.samples:
                tally = self._ranks.setdefault(told.rank, _Tally(now))
                kept = min(1, max(0, thresholds.WAIT_SAMPLES_KEPT - told.samples) / (tally.samples or 1))
                tally.samples = tally.samples * kept + told.samples
                tally.waits = tally.waits * kept + min(told.waits, told.samples)
                tally.heard_at = now

    def forget(self) -> None:
        self._ranks, self._gaps, self._clear = {}, {}, []

    def late(self, step_seconds: float, min_share: float, now: float) -> list[tuple[int, float, float]]:
        """Each rank with its seconds of a step, and since when. The latest first."""
        if now - self._judged_at >= thresholds.ROUND_SECONDS:
            self._judged_at = now
            self._judge(max(min_share, thresholds.WAITS_LESS), now)
        found = ((rank, self._gaps[rank] * step_seconds, self._ranks[rank].since) for rank in self._clear)
        return [(rank, seconds, since) for rank, seconds, since in found if seconds >= thresholds.LATE_SECONDS]

    @property
    def are_compared(self) -> bool:
        return bool(self._gaps)

    def share_behind(self, rank: int) -> float:
        """Of a step, for a rank that was found late. It takes less to stay late than to be found so."""
        gap = self._gaps.get(rank, 0)
        return gap if gap >= thresholds.WAITS_LESS / 2 else 0

    def _judge(self, least: float, now: float) -> None:
        self._ranks = {
            rank: tally for rank, tally in self._ranks.items() if now - tally.heard_at < thresholds.JOB_SILENT_SECONDS
        }
        tallies = {rank: tally for rank, tally in self._ranks.items() if tally.samples >= thresholds.WAIT_SAMPLES}
        self._gaps, self._clear = {}, []
        if len(tallies) < 2:
            return
        usual = median_high(tally.share for tally in tallies.values())
        deviations = thresholds.WAITS_ABOVE_NOISE + log2(len(tallies)) / 4
        for rank, tally in tallies.items():
            gap = self._gaps[rank] = usual - tally.share
            mean = usual - gap / 2
            noise = (max(0, mean * (1 - mean)) / tally.samples * (1 + 1 / (len(tallies) - 1))) ** 0.5
            if gap >= max(least, deviations * noise):
                self._clear.append(rank)
            elif gap < least / 2:
                tally.since = max(tally.since, now - thresholds.WAIT_SAMPLES_KEPT)
        is_one_of_few = len(self._clear) <= max(1, thresholds.MAX_LATE_RANKS * len(tallies))
        self._clear = sorted(self._clear, key=lambda rank: -self._gaps[rank]) if is_one_of_few else []
