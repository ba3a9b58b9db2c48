"""The job's ledger: each second of its life has one owner, so the parts add up to the wall time."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from rankscope import thresholds
from rankscope.records.frame import Frame
from rankscope.records.job_history import Stretch
from rankscope.records.phases import (
    CHECKPOINTING,
    COMPILING,
    FAILED,
    FINISHED,
    HUNG,
    MARKS,
    OTHER,
    PARTS,
    REDONE,
    RESTARTING,
    SAVED,
    STARTING,
    STEPPED,
    TRAINING,
)
from rankscope.run.decisions.status import moment
from rankscope.watch import stretches

BEGAN = "Began"  # a mark: a container or a rank starts
WASTED = "Wasted"  # steps that taught nothing. They are shown as Redone.
MAX_RESTARTS = 256

_OF_A_SETBACK = (HUNG, RESTARTING, STARTING, COMPILING, REDONE)
_ROUNDING_SECONDS = 2.0
_MAX_LINES = 4  # of each part
_MAX_STEP_LOSSES = 16
_WEEK_SECONDS, _FIRST_MONDAY = 7 * 86400, 4 * 86400

Spent = tuple[float, float]  # seconds, and GPU-seconds
_NOTHING = 0.0, 0.0


@dataclass(frozen=True)
class JobEvent:
    """A stretch of time in which the job was seen to do one thing. A mark counts at its end."""

    part: str
    start: float  # of a failure: when that process started, if that is known
    end: float
    line: Frame | None = None


class Setback(Struct, rename="camel", frozen=True):
    """A failure, and what it cost until the job trained again."""

    at: float
    spent: dict[str, Spent] = {}


class StepLoss(Struct, rename="camel", frozen=True):
    message: str
    line: Frame | None
    rank: int | None
    share: float  # of the steps in which it was last seen
    since: float  # when the step last changed
    seconds: float = 0
    finding: str = ""  # what tells it from a capture's others, and is the same in the next capture
    advice: str = ""  # a finding's own


def _plus(first: Spent, second: Spent, times: float = 1) -> Spent:
    return first[0] + times * second[0], first[1] + times * second[1]


def as_shown(by_part: Mapping[str, Spent]) -> dict[str, Spent]:
    shown = {**by_part, REDONE: _plus(by_part.get(REDONE, _NOTHING), by_part.get(WASTED, _NOTHING))}
    return {
        part: shown[part] for part in dict.fromkeys((*PARTS, *shown)) if part != WASTED and shown.get(part, _NOTHING)[0]
    }


class JobLedger(Struct, rename="camel"):
    """It is stored in job.json, so fields are only ever added."""

    since: float
    until: float = 0
    weeks: dict[str, dict[str, Spent]] = {}  # by ISO week and by part, the earliest week first
    lines: dict[str, list[tuple[Frame, float]]] = {}  # by part, with their seconds
    step_losses: list[StepLoss] = []
    unsaved: Spent = _NOTHING  # steps since the last checkpoint
    hung: Spent = _NOTHING  # since the last step
    saves: int = 0
    saved_seconds: float = 0  # of steps that those have saved
    failures: int = 0
    costly_failures: int = 0  # that threw steps away
    began_at: float = 0  # its latest attempt
    setbacks: list[Setback] = []  # the latest that it has started again after
    down: Setback | None = None  # until it trains again
    stretches: list[Stretch] = []

    def __post_init__(self) -> None:
        self.until = max(self.since, self.until)
        if not self.stretches:
            stretches.extend(self.stretches, self.since, self.until, self.seconds)

    @classmethod
    def of(cls, since: float, seconds: Mapping[str, float]) -> Self:
        ledger = cls(since, since + sum(seconds.values()))
        for part, spent in seconds.items():
            ledger.add(part, (spent, 0))
        stretches.extend(ledger.stretches, since, ledger.until, seconds)
        return ledger

    @property
    def spent(self) -> dict[str, Spent]:
        sums = defaultdict[str, Spent](lambda: _NOTHING)
        for week in self.weeks.values():
            for part, spent in week.items():
                sums[part] = _plus(sums[part], spent)
        return {part: spent for part, spent in sums.items() if spent[0] > 1e-6}

    @property
    def seconds(self) -> dict[str, float]:
        return {part: spent[0] for part, spent in self.spent.items()}

    @property
    def open_setback(self) -> Setback | None:
        """It has started again, and does not train yet."""
        if self.down is None or self.began_at <= self.down.at:
            return None
        return Setback(self.down.at, {part: spent for part, spent in self.down.spent.items() if part in _OF_A_SETBACK})

    def copy(self) -> Self:
        """Its other lists are only ever replaced."""
        weeks = {name: dict(week) for name, week in self.weeks.items()}
        return replace(self, weeks=weeks, lines=dict(self.lines), stretches=self.stretches[:])

    def add(self, part: str, spent: Spent) -> None:
        week = self.weeks.setdefault(f"{moment(self.until):%G-W%V}", {})
        week[part] = _plus(week.get(part, _NOTHING), spent)

    def give(self, part: str, line: Frame | None, until: float, gpus: float) -> None:
        """The time from where it has come to."""
        spent = until - self.until, (until - self.until) * gpus
        self.add(part, spent)
        stretches.extend(self.stretches, self.until, until, {part: spent[0]})
        self.until = until
        if line:
            seconds = dict(self.lines.get(part, ()))
            seconds[line] = seconds.get(line, 0) + spent[0]
            self.lines[part] = sorted(seconds.items(), key=lambda pair: -pair[1])[:_MAX_LINES]
        if part == TRAINING:
            self.unsaved, self.hung = _plus(self.unsaved, spent), _NOTHING
        if self.down:
            self._charge(part, spent)
            if self.down.spent.get(TRAINING, _NOTHING)[0] > thresholds.SURVIVES_SECONDS:
                self._recover()
        elif part == HUNG:
            self.hung = _plus(self.hung, spent)

    def mark(self, event: JobEvent) -> None:
        if event.part in (SAVED, FINISHED):
            if event.part == SAVED:  # each rank may write a file of its own, and not at the same moment
                usual = self.saved_seconds / self.saves if self.saves else 0
                self.saves += self.unsaved[0] > max(thresholds.SAME_CHECKPOINT_SECONDS * bool(self.saves), usual / 10)
                self.saved_seconds += self.unsaved[0]
            self.unsaved = _NOTHING
        elif event.part == FAILED:
            self._fail(event.end, born=event.start if event.start < event.end else self.began_at)
        elif event.part == BEGAN:
            self.began_at = event.end
            if idle := self.down and self.down.spent.get(OTHER):
                self._move(OTHER, RESTARTING, idle)
                self._charge(OTHER, idle, -1)
        elif event.part == STEPPED and self.open_setback:
            self.costly_failures += self.unsaved[0] > thresholds.SAME_CHECKPOINT_SECONDS
            self._move(TRAINING, REDONE, self.unsaved)
            self.unsaved = _NOTHING
            self._recover()

    def _fail(self, at: float, born: float) -> None:
        """The ranks of an attempt go one after another, and only the first counts."""
        last = self.down or (self.setbacks[-1] if self.setbacks else None)
        if last is None or born >= last.at:
            self._recover()
            self.down, self.hung = Setback(at, {HUNG: self.hung} if self.hung[0] else {}), _NOTHING

    def _recover(self) -> None:
        """A job that went on without the process has lost nothing."""
        if setback := self.open_setback:
            self.setbacks = [*self.setbacks, setback][-MAX_RESTARTS:]
            self.failures += 1
        self.down = None

    def _charge(self, part: str, spent: Spent, times: float = 1) -> None:
        if down := self.down:
            self.down = replace(down, spent=down.spent | {part: _plus(down.spent.get(part, _NOTHING), spent, times)})

    def _move(self, source: str, target: str, spent: Spent) -> None:
        """The latest seconds of one part turn out to be another's."""
        if not (left := spent[0]):
            return
        self._charge(target, spent)
        stretches.move(self.stretches, source, target, left)
        for week in reversed(self.weeks.values()):
            if share := min(left, week.get(source, _NOTHING)[0]) / spent[0]:
                week[source] = _plus(week[source], spent, -share)
                week[target] = _plus(week.get(target, _NOTHING), spent, share)
                left -= share * spent[0]

    def judge_steps(self, seconds: float, losses: Sequence[StepLoss]) -> None:
        """A loss may get its line, or its rank, only after it has begun."""
        for loss in losses:
            same = [known for known in self.step_losses if _is_the_same(known, loss)]
            whole = replace(loss, seconds=sum(known.seconds for known in same) + loss.share * seconds)
            others = (known for known in self.step_losses if known not in same)
            self.step_losses = sorted([whole, *others], key=lambda known: -known.seconds)[:_MAX_STEP_LOSSES]

    @property
    def stepped_seconds(self) -> float:
        return sum(self.seconds.get(part, 0) for part in (TRAINING, REDONE))


def _is_the_same(known: StepLoss, loss: StepLoss) -> bool:
    """What was known before a capture goes to the first of its findings that fits."""
    if known.finding and loss.finding:
        return known.finding == loss.finding
    places = [(each.rank, each.line and each.line.where) for each in (known, loss)]
    if known.finding:
        return places[0] == places[1] != (None, None)
    return places[0][1] == places[1][1] if known.line else known.since == loss.since


def account(
    earlier: JobLedger,
    events: Sequence[JobEvent],
    now: float,
    gpus_at: Callable[[float], float] = lambda _: 0,
    losses: Mapping[float, Sequence[StepLoss]] = {},
) -> JobLedger:
    """Give out the time up to `now` that has no owner yet. Where events overlap, the first in the list has it.

    `losses` has those inside the step, by when they began.
    """
    ledger, since, marks, lasting = earlier.copy(), earlier.until, defaultdict(list), []
    for event in events:
        if event.part not in (*MARKS, BEGAN):
            lasting += [event] if event.end > since and event.start < now else []
        elif since < event.end <= now:
            marks[event.end].append(event)
    mondays = range(
        ceil((since - _FIRST_MONDAY) / _WEEK_SECONDS) * _WEEK_SECONDS + _FIRST_MONDAY, int(now), _WEEK_SECONDS
    )
    edges = {at for event in lasting for at in (event.start, event.end) if since < at < now}
    edges.update(at for at in losses if since < at < now)
    for start, end in pairwise(sorted({since, max(since, now), *edges, *marks, *mondays})):
        owner = next((event for event in lasting if event.start <= start < event.end), JobEvent(OTHER, start, end))
        ledger.give(owner.part, owner.line, end, gpus_at(start))
        if owner.part == TRAINING and (began := [at for at in losses if at <= start]):
            ledger.judge_steps(end - start, losses[max(began)])
        for mark in marks[end]:
            ledger.mark(mark)
    return ledger


def resumed(stored: JobLedger, known: JobLedger) -> JobLedger:
    """For time that the sidecars cannot tell of again. A watch's status has its seconds, and nothing else."""
    ledger, before = stored.copy(), {part: spent[0] for part, spent in as_shown(stored.spent).items()}
    after = known.seconds
    knows_the_past = all(
        after.get(part, 0) > before[part] - _ROUNDING_SECONDS for part in before.keys() - {TRAINING, OTHER}
    )
    knows_the_past &= after.get(TRAINING, 0) + after.get(REDONE, 0) > before.get(TRAINING, 0) - _ROUNDING_SECONDS
    if abs(known.since - stored.since) < 1 and known.until > stored.until and knows_the_past:
        gpus = sum(spent[1] for spent in stored.spent.values()) / max(1, stored.until - stored.since)
        for part in before | after:
            ledger.add(part, _plus(_NOTHING, (1, gpus), after.get(part, 0) - before.get(part, 0)))
        grown = {part for part in after if after[part] > before.get(part, 0) + _ROUNDING_SECONDS}
        stepped = after.get(TRAINING, 0) - before.get(TRAINING, 0)
        ledger.unsaved = _NOTHING if grown & {CHECKPOINTING, REDONE} else _plus(ledger.unsaved, (1, gpus), stepped)
        ledger.failures += bool(grown & {RESTARTING, REDONE})
        more = {part: after.get(part, 0) - before.get(part, 0) for part in after}
        stretches.move(ledger.stretches, TRAINING, REDONE, undone := max(0, -stepped))
        stretches.extend(ledger.stretches, ledger.until, known.until, more | {REDONE: more.get(REDONE, 0) - undone})
        ledger.until, ledger.down = known.until, None
    return ledger
