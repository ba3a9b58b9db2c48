"""Which rank is later than its peers, and by how much. No I/O.

The ranks' arrivals at the places where they wait for one another tell it, round after round. Where those show nothing,
their waits in the stack samples may.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from math import log2
from statistics import fmean, median_low

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.diagnosis import late_device
from rankscope.records.analysis import Cause
from rankscope.records.gpu import GpuId
from rankscope.records.pulses import Arrival
from rankscope.records.step_marks import MARKS, OPTIMIZER, StepMarks
from rankscope.watch.waits import Waits

_MAX_SUSPECTS = 16
_UNHEARD_SECONDS = 25.0  # for which a late rank stays so without another arrival

_Blame = tuple[Cause | None, GpuId | None]


@dataclass(frozen=True)
class Late:
    rank: int
    seconds: float
    since: float
    cause: Cause | None = None  # by the marks on its device
    gpu: GpuId | None = None  # if that is the cause


class Lateness:
    def __init__(self) -> None:
        self._round: dict[int, list[Arrival]] = defaultdict(list)
        self._began: float | None = None
        self._streaks: dict[int, tuple[int, float]] = {}  # each rank's rounds, and when the first began
        self._on_time: dict[int, tuple[int, float]] = {}  # the same for ranks that are followed
        self._late: dict[int, float] = {}  # by how many seconds, in the last round
        self._found: dict[int, tuple[float, _Blame, float]] = {}  # the same, however many, with why and when
        self.waits = Waits()
        self.behind: list[Late] = []  # the latest first, however many they are
        self.ever_late: set[int] = set()
        self._behind_streaks: dict[int, tuple[int, float]] = {}
        self._compared: tuple[float, dict[int, float]] | None = None  # until it is taken
        self._compared_at = 0.0
        self._has_rounds = False  # then its waits, which are of the last minutes, say nothing of a time between them

    def interrupt(self) -> None:
        self._round.clear()
        self._began = None

    def add(self, arrivals: Iterable[Arrival], now: float) -> None:
        for arrival in arrivals:
            self._began = self._began or now
            if len(found := self._round[arrival.rank]) < 32:
                found.append(arrival)

    @property
    def suspects(self) -> set[int]:
        """The few ranks that were late, but not yet in enough rounds."""
        found = {rank for rank, (rounds, _) in self._streaks.items() if rounds < thresholds.LATE_ROUNDS}
        return found if len(found) <= _MAX_SUSPECTS else set()

    def back_on_time(self, rank: int) -> float | None:
        """Since when, for the rank that `judge` was told to follow."""
        rounds, since = self._on_time.get(rank, (0, 0))
        return since if rounds >= thresholds.LATE_ROUNDS and not self.waits.share_behind(rank) else None

    def seconds_of(self, rank: int, step_seconds: float) -> float:
        """By how much a rank that was found late is so now. Its arrivals are more exact than its samples."""
        return self._late.get(rank) or self.waits.share_behind(rank) * step_seconds

    def judge(
        self,
        ranks: int,
        step_seconds: float,
        min_share: float,
        followed: int | None,
        now: float,
        excused: Mapping[int, float] = {},
    ) -> list[Late]:
        """The latest first. `excused` has seconds by which a rank may be later."""
        by_waits = [Late(*found) for found in self.waits.late(step_seconds, min_share, now)]
        late = self._by_arrivals(ranks, step_seconds, min_share, followed, now, excused) or by_waits
        is_due = not self._has_rounds and now - self._compared_at >= thresholds.ROUND_SECONDS
        if self._compared or (is_due and self.waits.are_compared):
            since, shares = self._compared or (now - thresholds.ROUND_SECONDS, {})
            self._compared = since, shares or {rank.rank: rank.seconds / step_seconds for rank in by_waits}
            self._compared_at = now
        return late

    def take_compared(self) -> tuple[float, dict[int, float]] | None:
        """If a round has just ended: when it began, and by what share of a step each late rank was late."""
        compared, self._compared = self._compared, None
        return compared

    def _by_arrivals(
        self,
        ranks: int,
        step_seconds: float,
        min_share: float,
        followed: int | None,
        now: float,
        excused: Mapping[int, float],
    ) -> list[Late]:
        """It is empty until a round is over."""
        began, seen = self._began, len(self._round)
        quorum = min(thresholds.ROUND_QUORUM * ranks, thresholds.ROUND_RANKS)
        if began is None or now - began < thresholds.ROUND_SECONDS or (seen < quorum and now - began < 60):
            return []
        by_rank = dict(self._round)
        self.interrupt()
        on_the_way, in_optimizers = _delays(by_rank, set(MARKS) - {OPTIMIZER}), _delays(by_rank, [OPTIMIZER])
        delays = {rank: _together(on_the_way.get(rank), in_optimizers.get(rank)) for rank in on_the_way | in_optimizers}
        least = max(min_share * step_seconds, thresholds.LATE_SECONDS)
        # A slow optimizer ends its rank's step late, and so its peers seem to take longer to the other marks.
        late = _beyond(delays, least, excused)
        late = {rank: late[rank] for rank in _beyond(in_optimizers, least, excused)} or late
        causes = _causes(by_rank, late, step_seconds) if late else {}
        self.ever_late.update(late)
        are_few = len(late) <= max(1, thresholds.MAX_LATE_RANKS * seen)
        self._found = {
            rank: found
            for rank, found in self._found.items()
            if rank not in by_rank and now - found[2] < _UNHEARD_SECONDS
        } | {rank: (seconds, causes.get(rank, (None, None)), now) for rank, seconds in late.items()}
        late = {rank: found[0] for rank, found in self._found.items()}
        causes = {rank: found[1] for rank, found in self._found.items()}
        if delays:
            self._has_rounds = True
            steps = sum(arrival.steps for arrival in next(iter(by_rank.values())))
            self._compared = (
                min(began, now - steps * step_seconds),
                {rank: seconds / step_seconds for rank, seconds in late.items()},
            )
        self._behind_streaks = _longer(self._behind_streaks, late, by_rank, began)
        self.behind = _lasting(late, causes, self._behind_streaks, thresholds.LATE_ROUNDS_IN_A_SLOWDOWN)
        self._late = late = late if are_few else {}
        self._streaks = _longer(self._streaks, late, by_rank, began)
        on_time = [] if followed is None else [followed]
        if followed in by_rank and not (followed in delays and delays[followed][0] < least / 2):
            on_time = []
        self._on_time = _longer(self._on_time, on_time, by_rank, began)
        return _lasting(late, causes, self._streaks, thresholds.LATE_ROUNDS)


def _together(*delays: tuple[float, bool] | None) -> tuple[float, bool]:
    """Those that stand out from the noise add up."""
    known = [delay for delay in delays if delay]
    clear = [seconds for seconds, is_clear in known if is_clear]
    return (sum(clear), True) if clear else max(known)


def _causes(by_rank: dict[int, list[Arrival]], late: Iterable[int], step_seconds: float) -> dict[int, _Blame]:
    marks = {rank: own for rank, arrivals in by_rank.items() if (own := _of_a_device(arrivals[-1], step_seconds))}
    usual = late_device.typical(list(marks.values())) if marks else None
    causes = {rank: late_device.cause_of(marks[rank], usual) for rank in late if usual and rank in marks}
    return {rank: (cause, by_rank[rank][-1].gpu if cause is Cause.COMPUTE else None) for rank, cause in causes.items()}


def _of_a_device(arrival: Arrival, step_seconds: float) -> StepMarks | None:
    if not (device := arrival.device) or min(len(arrival.leads), len(device.idle)) < len(MARKS):
        return None
    batch, backward, collective, optimizer, gradients = (
        lead.seconds if lead else None for lead in arrival.leads[: len(MARKS)]
    )
    idle = tuple(device.idle)
    return StepMarks(step_seconds, batch, backward, collective, optimizer, device.loading, gradients, idle, device.busy)


def _lasting(
    late: dict[int, float], causes: dict[int, _Blame], streaks: dict[int, tuple[int, float]], min_rounds: int
) -> list[Late]:
    lasting = ((rank, since) for rank, (rounds, since) in streaks.items() if rounds >= min_rounds)
    found = [Late(rank, late[rank], since, *causes.get(rank, ())) for rank, since in lasting]
    return sorted(found, key=lambda late: -late.seconds)


def _beyond(delays: dict[int, tuple[float, bool]], least: float, excused: Mapping[int, float]) -> dict[int, float]:
    return {
        rank: seconds
        for rank, (seconds, is_clear) in delays.items()
        if is_clear and seconds >= least + excused.get(rank, 0)
    }


def _longer(
    streaks: dict[int, tuple[int, float]], ranks: Iterable[int], heard: Container[int], began: float
) -> dict[int, tuple[int, float]]:
    """A round that lacks a rank neither adds to its streak nor ends it."""
    known = ((rank, *streaks.get(rank, (0, began))) for rank in ranks if rank in heard or rank in streaks)
    return {rank: (rounds + (rank in heard), since) for rank, rounds, since in known}


def _delays(by_rank: dict[int, list[Arrival]], marks: Iterable[int]) -> dict[int, tuple[float, bool]]:
    """Each rank's at its worst mark, and whether that stands out from the noise.

    A rank that waits in `recv` is late only by what it adds itself, and only as far as its peers then wait for it.
    """
    delays: dict[int, tuple[float, bool]] = {}
    has_sends = any(arrivals[-1].own_leads for arrivals in by_rank.values())
    own = {rank: list(map(_without_sends, arrivals)) for rank, arrivals in by_rank.items()} if has_sends else {}
    for mark in marks:
        found = _delays_at(by_rank, mark)
        if own:
            added = _delays_at(own, mark)
            found = {rank: (min(found[rank][0], added[rank][0]), added[rank][1]) for rank in added if rank in found}
        for rank, delay in found.items():
            if rank not in delays or delay[::-1] > delays[rank][::-1]:
                delays[rank] = delay
    return delays


def _without_sends(arrival: Arrival) -> Arrival:
    return replace(arrival, leads=arrival.own_leads or arrival.leads)


def _delays_at(by_rank: dict[int, list[Arrival]], mark: int) -> dict[int, tuple[float, bool]]:
    """The noise grows with the number of ranks."""
    leads = {rank: found for rank, arrivals in by_rank.items() if (found := _mean_lead(arrivals, mark))}
    if len(leads) < max(2, thresholds.ROUND_QUORUM * len(by_rank)):
        return {}
    usual = median_low(seconds for seconds, _ in leads.values())
    noise = (fmean(variance for _, variance in leads.values()) * (1 + 2 / len(leads))) ** 0.5
    least = (thresholds.LATE_ABOVE_NOISE + log2(len(by_rank)) / 8) * noise
    return {rank: (seconds - usual, seconds - usual > least) for rank, (seconds, _) in leads.items()}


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
