"""Which rank is later than its peers, and by how much. No I/O.

The ranks' arrivals at the places where they wait for one another tell it, round after round. Where those show nothing,
their waits in the stack samples may.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from rankscope import thresholds
from rankscope.records.analysis import Cause
from rankscope.records.gpu import GpuId
from rankscope.records.pulses import Arrival
from rankscope.records.step_marks import MARKS, OPTIMIZER
from rankscope.watch.rounds import Blame, Delays, Round
from rankscope.watch.waits import Waits

_MAX_SUSPECTS = 16
_UNHEARD_SECONDS = 25.0  # for which a late rank stays so without another arrival


@dataclass(frozen=True)
class Late:
    rank: int
    seconds: float
    since: float
    cause: Cause | None = None  # by the marks on its device
    gpu: GpuId | None = None  # if that is the cause


class Lateness:
    def __init__(self) -> None:
        self._round = Round()
        self._began: float | None = None
        self._heard_at = 0.0
        self._streaks: dict[int, tuple[int, float]] = {}  # each rank's rounds, and when the first began
        self._on_time: dict[int, tuple[int, float]] = {}  # the same for ranks that are followed
        self._late: dict[int, float] = {}  # by how many seconds, in the last round
        self._found: dict[int, tuple[float, Blame, float]] = {}  # the same, however many, with why and when
        self.waits = Waits()
        self.behind: list[Late] = []  # the latest first, however many they are
        self.ever_late: set[int] = set()
        self._behind_streaks: dict[int, tuple[int, float]] = {}
        self._compared: tuple[float, float, dict[int, float]] | None = None  # until it is taken
        self._compared_at = 0.0
        self._has_rounds = False  # then its waits, which are of the last minutes, say nothing of a time between them

    def interrupt(self) -> None:
        if self._began is not None:
            self._round, self._began = Round(), None

    def add(self, arrivals: Iterable[Arrival], now: float) -> None:
        if arrivals := list(arrivals):
            self._round.add(arrivals)
            self._began, self._heard_at = self._began or now, now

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
            since, until, shares = self._compared or (now - thresholds.ROUND_SECONDS, now, {})
            self._compared = since, until, shares or {rank.rank: rank.seconds / step_seconds for rank in by_waits}
            self._compared_at = now
        return late

    def take_compared(self) -> tuple[float, float, dict[int, float]] | None:
        """If a round has just ended: its start and end, and by what share of a step each late rank was late."""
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
        began, seen = self._began, len(self._round.heard)
        quorum = min(thresholds.ROUND_QUORUM * ranks, thresholds.ROUND_RANKS)
        if began is None or now - began < thresholds.ROUND_SECONDS or (seen < quorum and now - began < 60):
            return []
        ended, heard = self._round, self._round.heard
        self.interrupt()
        asked = set() if followed is None else {followed}
        on_the_way = ended.delays(set(MARKS) - {OPTIMIZER}, asked)
        in_optimizers = ended.delays([OPTIMIZER], asked)
        delays = {rank: _together(on_the_way.get(rank), in_optimizers.get(rank)) for rank in on_the_way | in_optimizers}
        least = max(min_share * step_seconds, thresholds.LATE_SECONDS)
        # A slow optimizer ends its rank's step late, and so its peers seem to take longer to the other marks.
        late = _beyond(delays, least, excused)
        late = {rank: late[rank] for rank in _beyond(in_optimizers, least, excused)} or late
        causes = ended.causes(late, step_seconds) if late else {}
        self.ever_late.update(late)
        are_few = len(late) <= max(1, thresholds.MAX_LATE_RANKS * seen)
        self._found = {
            rank: found
            for rank, found in self._found.items()
            if rank not in heard and now - found[2] < _UNHEARD_SECONDS
        } | {rank: (seconds, causes.get(rank, (None, None)), now) for rank, seconds in late.items()}
        late = {rank: found[0] for rank, found in self._found.items()}
        causes = {rank: found[1] for rank, found in self._found.items()}
        if delays:
            self._has_rounds = True
            end = now if seen >= quorum else self._heard_at  # it stayed open for a minute, perhaps with no step
            self._compared = (
                min(began, end - ended.steps * step_seconds),
                end,
                {rank: seconds / step_seconds for rank, seconds in late.items()},
            )
        self._behind_streaks = _longer(self._behind_streaks, late, heard, began)
        self.behind = _lasting(late, causes, self._behind_streaks, thresholds.LATE_ROUNDS_IN_A_SLOWDOWN)
        self._late = late = late if are_few else {}
        self._streaks = _longer(self._streaks, late, heard, began)
        on_time = [] if followed is None else [followed]
        if followed in heard and not (followed in delays and delays[followed][0] < least / 2):
            on_time = []
        self._on_time = _longer(self._on_time, on_time, heard, began)
        return _lasting(late, causes, self._streaks, thresholds.LATE_ROUNDS)


def _together(*delays: tuple[float, bool] | None) -> tuple[float, bool]:
    """Those that stand out from the noise add up."""
    known = [delay for delay in delays if delay]
    clear = [seconds for seconds, is_clear in known if is_clear]
    return (sum(clear), True) if clear else max(known)


def _lasting(
    late: dict[int, float], causes: dict[int, Blame], streaks: dict[int, tuple[int, float]], min_rounds: int
) -> list[Late]:
    lasting = ((rank, since) for rank, (rounds, since) in streaks.items() if rounds >= min_rounds)
    found = [Late(rank, late[rank], since, *causes.get(rank, ())) for rank, since in lasting]
    return sorted(found, key=lambda late: -late.seconds)


def _beyond(delays: Delays, least: float, excused: Mapping[int, float]) -> dict[int, float]:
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
