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
    first_at: float
    heard_at: float
    samples: float
    share: float  # of those, in which it waited


class Waits:
    def __init__(self) -> None:
        self._ranks: dict[int, _Tally] = {}
        self._judged_at = 0.0
        self.are_compared = False
        # The ranks that wait notably less than their peers: by how much of a step, and since when.
        self._gaps: dict[int, tuple[float, float]] = {}
        self._clear: list[int] = []

    def add(self, sampled: Iterable[Sampled], now: float) -> None:
        for told in sampled:
            if told.waits is None or (samples := told.samples - told.in_pauses) <= 0:
                continue
            if (tally := self._ranks.get(told.rank)) is None:
                tally = self._ranks[told.rank] = _Tally(now, now, 0, 0)
            kept = min(tally.samples, max(0, thresholds.WAIT_SAMPLES_KEPT - samples))
            tally.share = (tally.share * kept + min(told.waits, samples)) / (kept + samples)
            tally.samples, tally.heard_at = kept + samples, now

    def forget(self) -> None:
        self._ranks, self._gaps, self._clear, self.are_compared = {}, {}, [], False

    def late(self, step_seconds: float, min_share: float, now: float) -> list[tuple[int, float, float]]:
        """Each rank with its seconds of a step, and since when. The latest first."""
        if now - self._judged_at >= thresholds.ROUND_SECONDS:
            self._judge(max(min_share, thresholds.WAITS_LESS), now)
            self._judged_at = now
        found = ((rank, self._gaps[rank][0] * step_seconds, self._gaps[rank][1]) for rank in self._clear)
        return [(rank, seconds, since) for rank, seconds, since in found if seconds >= thresholds.LATE_SECONDS]

    def share_behind(self, rank: int) -> float:
        """Of a step, for a rank that was found late. It takes less to stay late than to be found so."""
        return self._gaps[rank][0] if rank in self._gaps else 0

    def _judge(self, least: float, now: float) -> None:
        forgotten_at = now - thresholds.JOB_SILENT_SECONDS
        for rank in [rank for rank, tally in self._ranks.items() if tally.heard_at <= forgotten_at]:
            del self._ranks[rank]
        shares = [tally.share for tally in self._ranks.values() if tally.samples >= thresholds.WAIT_SAMPLES]
        earlier, self._gaps, self._clear = self._gaps, {}, []
        was_compared, self.are_compared = self.are_compared, len(shares) > 1
        if not self.are_compared or (usual := median_high(shares)) - min(shares) < thresholds.WAITS_LESS / 2:
            return
        deviations = thresholds.WAITS_ABOVE_NOISE + log2(len(shares)) / 4
        for rank, tally in self._ranks.items():
            if (gap := usual - tally.share) < thresholds.WAITS_LESS / 2 or tally.samples < thresholds.WAIT_SAMPLES:
                continue
            began = max(tally.first_at, self._judged_at - thresholds.WAIT_SAMPLES_KEPT if was_compared else 0)
            self._gaps[rank] = gap, earlier[rank][1] if rank in earlier and gap >= least / 2 else began
            mean = usual - gap / 2
            noise = (max(0, mean * (1 - mean)) / tally.samples * (1 + 1 / (len(shares) - 1))) ** 0.5
            if gap >= max(least, deviations * noise):
                self._clear.append(rank)
        is_one_of_few = len(self._clear) <= max(1, thresholds.MAX_LATE_RANKS * len(shares))
        self._clear = sorted(self._clear, key=lambda rank: -self._gaps[rank][0]) if is_one_of_few else []
