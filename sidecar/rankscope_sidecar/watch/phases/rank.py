"""The phases of one process. Its steps' times say how long each pause was, and its samples what it was for."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.records import phases
from rankscope.records.frame import Frame
from rankscope.records.phases import COMPILING, HELD_UP, OTHER, STARTING, TRAINING, WAITING, Span
from rankscope_sidecar.probes.status import Goodbye, ProbeStatus
from rankscope_sidecar.watch.phases.habits import Habits
from rankscope_sidecar.watch.phases.lines import Lines
from rankscope_sidecar.watch.phases.seen import Seen, Stretch

_SAMPLE_SECONDS = 1.0
_HEARD_IN_TIME_SECONDS = 5.0  # after its first step. Later than that, its first pauses may have gone unseen.
_REMEMBERED_PAUSES = 8


class RankPhases:
    def __init__(self, first: ProbeStatus) -> None:
        self.status = first
        self.spans: list[Span] = []  # until they are taken
        self.lines = Lines()
        self._habits = Habits()
        self._stretch = Stretch(first.started or first.born)
        self._step: tuple[object, int] | None = None  # what counts its optimizer's steps, and the latest
        self._plain_seconds = 0.0
        self._counters = (0.0, 0.0, 0)  # when it was last sampled, its CPU time and the bytes that it had written
        self._short_pauses = deque[tuple[float, list[Span]]](maxlen=_REMEMBERED_PAUSES)
        self._has_saved = self._has_other_steps = False
        self._left_at: float | None = None

    def heard(self, status: ProbeStatus, now: float, is_captured: bool) -> None:
        self.status, self._left_at = status, (self._left_at or now) if status.ending else None
        self._complete_the_samples(status)
        told = status.save
        save = Seen(told.at, told.stack, told.loop_depth, is_save=True) if told else None
        if save and (self._step is None or not save.stack):  # another thread or process writes it
            self._mark(phases.SAVED, save.at)
            save = None
        self._has_saved |= status.save is not None
        if save and save.at < status.step_at and status.step_source == "optimizer":
            self._stretch.add(save)
            save = None
        self._follow_the_steps(status, now, is_captured)
        for seen in filter(None, (save, self._sample(status))):
            self._stretch.add(seen)

    def _complete_the_samples(self, status: ProbeStatus) -> None:
        for seen in self._stretch.samples if status.no_grad_at else ():
            seen.is_no_grad |= seen.at >= status.no_grad_at and not seen.is_save
        if status.sample and self._stretch.samples:
            written = status.sample.written_bytes - self._counters[2]
            self._stretch.samples[-1].writes |= written >= thresholds.CHECKPOINT_BYTES

    def _sample(self, status: ProbeStatus) -> Seen | None:
        if not (sample := status.sample) or not sample.stack:
            return None
        (at, cpu_seconds, _), self._counters = self._counters, (sample.at, sample.cpu_seconds, sample.written_bytes)
        is_idle = sample.cpu_seconds - cpu_seconds < thresholds.IDLE_CORES * (sample.at - at)
        facts = {"is_no_grad": sample.is_no_grad, "is_idle": is_idle}
        return Seen(sample.at, sample.stack, sample.loop_depth, has_work=sample.has_work, **facts)

    def _follow_the_steps(self, status: ProbeStatus, now: float, is_captured: bool) -> None:
        if status.step is None or (status.step_source != "optimizer" and (self._step or self._has_other_steps)):
            return
        if status.step_source != "optimizer":  # it may never have one
            self._has_other_steps = True
            return self.spans.extend(self._start(status.first_step_at))
        step, ended_at = status.device_step or (status.step, status.step_at)
        counter, earlier = (status.step_order, bool(status.device_step)), self._step
        if earlier and earlier[0] == counter and step <= earlier[1]:
            return
        plain_seconds = status.step_seconds if status.device_step else status.plain_seconds
        self._plain_seconds = plain_seconds or self._plain_seconds
        if earlier is None:
            self._has_started(status, now)
        else:
            count = step - earlier[1] if earlier[0] == counter else None
            self._close(ended_at, count, is_captured)
        self._step, self._stretch = (counter, step), Stretch(ended_at)

    def _has_started(self, status: ProbeStatus, now: float) -> None:
        first = status.first_step_at or status.step_at
        began = max(self._stretch.start, first - self._plain_seconds)
        self._habits.started_with(self._stretch.samples, self._stretch.seconds_until(first))
        self.spans += self._start(began)
        self._mark(phases.STEPPED, began)
        if now - first < _HEARD_IN_TIME_SECONDS:  # the history of steps begins only where this ends
            self.spans.append(Span(TRAINING, began, status.step_at))

    def _start(self, end: float) -> list[Span]:
        stretch = self._stretch
        samples, seconds = stretch.samples, stretch.seconds_until(end)
        parts = [COMPILING if seen.shown.compiles else STARTING for seen in samples]
        found = _by_part(samples, parts, seconds)
        spans = [Span(STARTING, stretch.start, max(stretch.start, end), found.get(STARTING, (0, None))[1], True)]
        if COMPILING in found:
            spent, line = found[COMPILING]
            spans.append(Span(COMPILING, max(stretch.start, end - spent), max(stretch.start, end), line, True))
        return spans

    def _close(self, end: float, count: int | None, is_captured: bool) -> None:
        """`count` steps have ended since the stretch began, unless that is unknown."""
        samples, habits, plain, step = self._stretch.samples, self._habits, self._plain_seconds, self._latest_step
        excess = end - self._stretch.start - (count or 1) * plain
        is_known = bool(plain and count)
        is_long = excess > max(thresholds.PAUSE_SECONDS, thresholds.PAUSE_OF_A_STEP * plain)
        parts, seconds = (
            habits.parts_of(samples, step),
            self._stretch.seconds_until(self._stretch.start + excess + plain),
        )
        self._mark_the_saves(samples)
        spans = self._pause(parts, seconds, excess, is_known and not is_captured) if is_long else []
        if is_long and is_known and excess < 2 * _SAMPLE_SECONDS and not is_captured:
            spans = self._like_an_earlier_pause(spans, excess)
        if not is_long and sum(map(habits.waits_for_a_service, samples)) > 1:  # each step waits, so none is long
            parts = [WAITING if habits.waits_for_a_service(seen) else TRAINING for seen in samples]
            spans = self._pause(
                parts, seconds, sum(s for s, part in zip(seconds, parts, strict=True) if part == WAITING), True
            )
        self.spans += spans
        if is_known and not is_captured:
            habits.waited(samples, parts, seconds if spans else [0] * len(samples))
            habits.learn(samples, is_long, step)
            outside = {span.part for span in spans} - {HELD_UP}
            inside = (
                seen for seen, part in zip(samples, parts, strict=True) if part not in outside and not seen.is_save
            )
            self.lines.add(inside, has_a_device=self.status.gpu is not None)

    @property
    def _latest_step(self) -> int:
        return self._step[1] if self._step else 0

    def _pause(self, parts: Sequence[str], seconds: Sequence[float], excess: float, is_sure: bool) -> list[Span]:
        """Unless it `is_sure` that the excess is no part of a step, only what the samples show counts."""
        found = _by_part(self._stretch.samples, parts, seconds)
        found.pop(TRAINING, None)
        sampled = sum(spent for spent, _ in found.values())
        scale = min(excess, sampled + _SAMPLE_SECONDS * is_sure) / sampled if sampled else 0
        spans, at = [], self._stretch.start
        for part, (spent, line) in found.items():
            least = {OTHER: max(thresholds.UNEXPLAINED_PAUSE_SECONDS, self._plain_seconds)}.get(part, 0)
            if spent * scale > least and (is_sure or part not in (OTHER, HELD_UP)):
                spans.append(Span(part, at, at + spent * scale, line))
            at += spent * scale
        return spans

    def _like_an_earlier_pause(self, spans: list[Span], excess: float) -> list[Span]:
        """One that is shorter than the time between two samples may have none. Its length is still exact."""
        if spans:
            self._short_pauses.append((excess, spans))
            return spans
        alike = [
            found for seconds, found in self._short_pauses if abs(seconds - excess) <= thresholds.PAUSES_ALIKE * seconds
        ]
        if len({max(found, key=lambda span: span.end - span.start).part for found in alike}) != 1:
            return []
        start = self._stretch.start
        return [replace(max(alike[-1], key=lambda span: span.end - span.start), start=start, end=start + excess)]

    def _mark_the_saves(self, samples: Iterable[Seen]) -> None:
        """Where torch writes the checkpoints, other large files are not ones."""
        saves = (seen for seen in samples if seen.is_save or (not self._has_saved and self._writes_a_model(seen)))
        if last := max(saves, key=lambda seen: seen.at, default=None):
            self._mark(phases.SAVED, last.at)

    def _writes_a_model(self, seen: Seen) -> bool:
        return self._habits.writes_a_checkpoint(seen) or (seen.shown.saves and seen.writes)

    def _mark(self, mark: str, at: float) -> None:
        self.spans.append(Span(mark, at, at))

    def going_on(self, now: float) -> list[Span]:
        """As far as it has come. The same time is told again when it is over."""
        stretch = self._stretch
        if self._step is None:
            return [] if self._has_other_steps else self._start(now)
        excess = now - stretch.start - self._plain_seconds
        if excess < thresholds.UNEXPLAINED_PAUSE_SECONDS and not any(seen.is_save for seen in stretch.samples):
            return []
        parts = self._habits.parts_of(stretch.samples, self._latest_step)
        return self._pause(parts, stretch.seconds_until(now), now - stretch.start, is_sure=True)

    @property
    def usual_wait(self) -> float:
        return self._habits.usual_wait(self._stretch.samples[-1]) if self._step and self._stretch.samples else 0

    def lost(self, now: float) -> None:
        ending, end, samples = self.status.ending, self._left_at or now, self._stretch.samples
        self.spans += self.going_on(end)
        if self._step:
            self._mark_the_saves(seen for at, seen in enumerate(samples) if _is_over(seen, samples[at + 1 :], ending))
        has_finished = ending and not (
            ending.exception or ending.exit_code or ending.is_on_a_signal or ending.was_stopped
        )
        if not has_finished:
            self.spans.append(Span(phases.FAILED, self.status.started or self.status.born, end))
        elif self._step and ending and not ending.caught:
            self._mark(phases.FINISHED, end)


def _is_over(save: Seen, later: Sequence[Seen], ending: Goodbye | None) -> bool:
    """A process may die of its checkpoint, or in the middle of it."""
    call = save.stack[min(save.loop_depth, len(save.stack) - 1)]
    has_raised_there = (
        ending
        and ending.exception
        and any((frame.function, frame.line) == (call.function, call.line) for frame in ending.stack)
    )
    return any(seen.branch != save.branch for seen in later) or (ending is not None and not has_raised_there)


def _by_part(
    samples: Sequence[Seen], parts: Sequence[str], seconds: Sequence[float]
) -> dict[str, tuple[float, Frame | None]]:
    """In the order in which they came, each with its seconds and the line that has most of them."""
    lines = defaultdict[str, defaultdict[Frame | None, float]](lambda: defaultdict(float))
    for seen, part, spent in zip(samples, parts, seconds, strict=True):
        lines[part][seen.line] += spent
    return {part: (sum(own.values()), max(own, key=own.__getitem__)) for part, own in lines.items()}
