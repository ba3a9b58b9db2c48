"""Which rank reaches the places where ranks wait for one another later than its peers, round after round. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import log2
from statistics import fmean, median_low

from rankscope import thresholds
from rankscope.records.pulses import Arrival

_MARKS, _OPTIMIZER = range(4), 3


@dataclass(frozen=True)
class Late:
    rank: int
    seconds: float
    since: float


class Lateness:
    def __init__(self) -> None:
        self._round: dict[int, list[Arrival]] = defaultdict(list)
        self._began: float | None = None
        self._streaks: dict[int, tuple[int, float]] = {}  # each rank's rounds, and when the first began
        self._on_time: dict[int, tuple[int, float]] = {}  # the same for ranks that are followed
        self.late: dict[int, float] = {}  # by how many seconds, in the last round
        self.behind: list[Late] = []  # the latest first, however many they are
        self.ever_late: set[int] = set()
        self._behind_streaks: dict[int, tuple[int, float]] = {}

    def interrupt(self) -> None:
        self._round.clear()
        self._began = None

    def add(self, arrivals: Iterable[Arrival], now: float) -> None:
        for arrival in arrivals:
            self._began = self._began or now
            if len(found := self._round[arrival.rank]) < 32:
                found.append(arrival)

    def back_on_time(self, rank: int) -> float | None:
        """Since when, for the rank that `judge` was told to follow."""
        rounds, since = self._on_time.get(rank, (0, 0))
        return since if rounds >= thresholds.LATE_ROUNDS else None

    def judge(
        self, ranks: int, min_seconds: float, followed: int | None, now: float, excused: Mapping[int, float] = {}
    ) -> list[Late]:
        """The latest first. It is empty until a round is over. `excused` has seconds by which a rank may be later."""
        began, seen = self._began, len(self._round)
        if (
            began is None
            or now - began < thresholds.ROUND_SECONDS
            or (seen < thresholds.ROUND_QUORUM * ranks and now - began < 60)
        ):
            return []
        delays = _delays(self._round, _MARKS)
        in_optimizers = _delays(self._round, [_OPTIMIZER])
        self.interrupt()
        least = max(min_seconds, thresholds.LATE_SECONDS)
        # A slow optimizer ends its rank's step late, and so its peers seem to take longer to the other marks.
        late = _beyond(in_optimizers, least, excused) or _beyond(delays, least, excused)
        self.ever_late.update(late)
        self._behind_streaks = {rank: _longer(self._behind_streaks, rank, began) for rank in late}
        self.behind = _lasting(late, self._behind_streaks, thresholds.LATE_ROUNDS_IN_A_SLOWDOWN)
        late = late if len(late) <= max(1, thresholds.MAX_LATE_RANKS * seen) else {}
        self.late = late
        self._streaks = {rank: _longer(self._streaks, rank, began) for rank in late}
        is_on_time = followed is not None and followed in delays and delays[followed][0] < least / 2
        self._on_time = (
            {followed: _longer(self._on_time, followed, began)} if followed is not None and is_on_time else {}
        )
        return _lasting(late, self._streaks, thresholds.LATE_ROUNDS)


def _lasting(late: dict[int, float], streaks: dict[int, tuple[int, float]], min_rounds: int) -> list[Late]:
    found = [Late(rank, late[rank], since) for rank, (rounds, since) in streaks.items() if rounds >= min_rounds]
    return sorted(found, key=lambda late: -late.seconds)


def _beyond(delays: dict[int, tuple[float, bool]], least: float, excused: Mapping[int, float]) -> dict[int, float]:
    return {
        rank: seconds
        for rank, (seconds, is_clear) in delays.items()
        if is_clear and seconds >= least + excused.get(rank, 0)
    }


def _longer(streaks: dict[int, tuple[int, float]], rank: int, began: float) -> tuple[int, float]:
    rounds, since = streaks.get(rank, (0, began))
    return rounds + 1, since


def _delays(by_rank: dict[int, list[Arrival]], marks: Iterable[int]) -> dict[int, tuple[float, bool]]:
    """Each rank's at its worst mark, and whether that stands out from the noise, which grows with their number."""
    delays: dict[int, tuple[float, bool]] = {}
    deviations = thresholds.LATE_ABOVE_NOISE + log2(len(by_rank)) / 8
    for mark in marks:
        leads = {rank: found for rank, arrivals in by_rank.items() if (found := _mean_lead(arrivals, mark))}
        if len(leads) < max(2, thresholds.ROUND_QUORUM * len(by_rank)):
            continue
        usual = median_low(seconds for seconds, _ in leads.values())
        noise = (fmean(variance for _, variance in leads.values()) * (1 + 2 / len(leads))) ** 0.5
        for rank, (seconds, _) in leads.items():
            delay = seconds - usual, seconds - usual > deviations * noise
            if rank not in delays or delay[::-1] > delays[rank][::-1]:
                delays[rank] = delay
    return delays


def _mean_lead(arrivals: list[Arrival], mark: int) -> tuple[float, float] | None:
    """With its variance. That of a trimmed mean is larger than its steps' variance over their number."""
    steps, seconds, variance = 0, 0.0, 0.0
    for arrival in arrivals:
        if mark >= len(arrival.leads) or (lead := arrival.leads[mark]) is None:
            return None
        steps += arrival.steps
        seconds += arrival.steps * lead.seconds
        variance += arrival.steps * lead.variance
    return seconds / steps, variance / steps**2 / 0.8**2
