"""The phases of one process, from its start to its end."""

from bisect import insort
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.records import phases
from rankscope.records.phases import COMPILING, HELD_UP, STARTING, TRAINING, WAITING, Span
from rankscope_sidecar.probes.status import Goodbye, ProbeStatus, Sight
from rankscope_sidecar.watch.phases import pauses
from rankscope_sidecar.watch.phases.habits import Habits
from rankscope_sidecar.watch.phases.lines import Lines
from rankscope_sidecar.watch.phases.seen import Seen, seconds_of, thin_out
from rankscope_sidecar.watch.phases.states import TakenStates
from rankscope_sidecar.watch.roles.conduct import Conduct

_AFTER_A_WAIT_SAMPLES = 5
_HEARD_IN_TIME_SECONDS = 5.0  # after its first step. Later than that, its first pauses may have gone unseen.


class RankPhases:
    def __init__(self, first: ProbeStatus, started: float) -> None:
        self.status = first
        self.spans: list[Span] = []  # until they are taken
        self.lines = Lines()
        self.conduct = Conduct()
        self._habits, self._short_pauses = Habits(), pauses.ShortPauses()
        self._states = TakenStates()
        self._samples: list[Seen] = []
        self._since = self.started = started  # and then its last step
        self._counter: object = None  # of its optimizer's steps, once there are any
        self._step, self._plain_seconds = 0, 0.0
        self._usage = (0.0, 0.0, 0)  # when it was last sampled, its CPU time and the bytes that it had written
        self._has_saved = self._has_other_steps = False
        self._untold_start: list[Span] = []
        self._left_at: float | None = None

    def heard(self, status: ProbeStatus, now: float, is_captured: bool) -> None:
        states = map(_as_a_save, status.taken_states)
        self._states.heard([state for state in states if state.stack], status.step != self.status.step)
        self.status, self._left_at = status, (self._left_at or now) if status.ending else None
        self._complete_the_samples(status)
        new = list(self._new_samples(status))
        self._samples += new
        self.conduct.heard(status, next((seen for seen in new if not seen.is_a_turning_point), None))
        if status.step_source == "optimizer":
            self._follow_the_steps(status, now, is_captured)
        elif status.step and not (self._counter or self._has_other_steps):  # it may never have an optimizer
            self._has_other_steps = True
            self.spans += self._start(status.first_step_at or status.step_at)
        thin_out(self._samples)

    def _complete_the_samples(self, status: ProbeStatus) -> None:
        taken = [seen for seen in self._samples if not seen.is_a_turning_point]
        for seen in taken if status.no_grad_at else ():
            seen.is_no_grad |= seen.at >= status.no_grad_at
        if status.sample and status.sample.written_bytes - self._usage[2] >= thresholds.CHECKPOINT_BYTES:
            if taken:
                taken[-1].writes = True
            # Where torch writes the checkpoints, a state that goes elsewhere is not one.
            if (state := self._states.written(taken, self._since)) and self._counter and not self._has_saved:
                insort(self._samples, state, key=lambda seen: seen.at)

    def _new_samples(self, status: ProbeStatus) -> Iterator[Seen]:
        for point in status.turning_points:
            self._has_saved |= point.is_save
            if point.stack and (status.step_source == "optimizer" or self._counter):
                yield Seen(point.at, point.stack, point.loop_depth, True, point.is_save, point.is_no_grad)
            elif point.is_save:  # a thread or a process of its own writes it
                self._mark(phases.SAVED, point.at)
        if (sample := status.sample) and sample.stack:
            (at, cpu_seconds, _), self._usage = self._usage, (sample.at, sample.cpu_seconds, sample.written_bytes)
            seen = Seen(sample.at, sample.stack, sample.loop_depth, is_no_grad=sample.is_no_grad)
            seen.is_idle = sample.cpu_seconds - cpu_seconds < thresholds.IDLE_CORES * (sample.at - at)
            seen.has_work, seen.loops, seen.inner_loops = sample.has_work, sample.loops, sample.inner_loops
            yield seen

    def _take_until(self, end: float) -> list[Seen]:
        if not self._samples or self._samples[0].at >= end:  # as in most steps
            return []
        taken = [seen for seen in self._samples if seen.at < end]
        self._samples = [seen for seen in self._samples if seen.at >= end]
        return taken

    def _follow_the_steps(self, status: ProbeStatus, now: float, is_captured: bool) -> None:
        step, ended_at = status.device_step or (status.step or 0, status.step_at)
        counter = status.step_order, bool(status.device_step)
        if counter == self._counter and step <= self._step:
            return
        self._plain_seconds = (
            status.step_seconds if status.device_step else status.plain_seconds
        ) or self._plain_seconds
        self._habits.knows_a_plain_step = bool(self._plain_seconds)
        if self._counter is None:
            self._has_started(status, now)
        elif counter != self._counter:
            self._close(ended_at, None, is_captured)
        elif status.gpu or len(status.new_steps) != step - self._step:  # it has not told of each
            self._close(ended_at, step - self._step, is_captured)
        else:
            for marks in status.new_steps[:-1]:
                self._close(min(self._since + marks.seconds, ended_at), 1, is_captured)
            self._close(ended_at, 1, is_captured)
        self._counter, self._step, self._since = counter, step, ended_at
        if step_seconds := self._plain_seconds or status.step_seconds:
            self.spans += self._with_its_first_step(step_seconds)
            self._untold_start = []

    def _has_started(self, status: ProbeStatus, now: float) -> None:
        first = status.first_step_at or status.step_at
        self._untold_start = self._start(first)
        samples = self._take_until(first)
        self._habits.started_with(samples, seconds_of(samples, samples[0].at if samples else first, first))
        self._mark_the_saves(self._take_until(status.step_at))
        if now - first < _HEARD_IN_TIME_SECONDS:  # the history of steps begins only where this ends
            self.spans.append(Span(TRAINING, first, status.step_at))

    def _with_its_first_step(self, step_seconds: float) -> list[Span]:
        """Only the second step shows how much of the start was the first."""
        if not self._untold_start:
            return []
        first = self._untold_start[0].end
        began = max(self.started, first - step_seconds)
        starts = (max(self.started, span.start + began - first) for span in self._untold_start)
        spans = [replace(span, start=at, end=began) for span, at in zip(self._untold_start, starts, strict=True)]
        return [*spans, Span(phases.STEPPED, began, began), Span(TRAINING, began, first)]

    def _start(self, end: float) -> list[Span]:
        start, end = self._since, max(self._since, end)
        samples = [seen for seen in self._samples if seen.at < end]
        parts = [COMPILING if seen.shown.compiles else STARTING for seen in samples]
        sampled_since = max(start, samples[0].at - pauses.SAMPLE_SECONDS) if samples else start
        shares = pauses.by_part(samples, parts, seconds_of(samples, sampled_since, end))
        spans = [Span(STARTING, start, end, shares.get(STARTING, (0, None))[1], is_before_steps=True)]
        if COMPILING in shares:
            spent, line = shares[COMPILING]
            spans.append(Span(COMPILING, end - spent, end, line, is_before_steps=True))
        return spans

    def _close(self, end: float, count: int | None, is_captured: bool) -> None:
        """`count` steps have ended by then, unless that is unknown."""
        start, self._since, samples, habits = self._since, end, self._take_until(end), self._habits
        plain = self._plain_seconds if self._plain_seconds and count and not is_captured else None
        excess = end - start - (count or 1) * self._plain_seconds
        is_long = excess > max(thresholds.PAUSE_SECONDS, thresholds.PAUSE_OF_A_STEP * self._plain_seconds)
        if plain:
            self.conduct.stepped(count or 1, end - start, is_long)
        if not samples:
            return self.spans.extend(self._short_pauses.unsampled(start, excess) if is_long and plain else ())
        self._mark_the_saves(samples)
        # Of several steps, the pause is in the one that the first sample saw.
        seconds = seconds_of(samples, start, min(end, start + max(0, excess) + self._plain_seconds))
        if is_long:
            parts = habits.parts_of(samples, self._step)
            working = (part == TRAINING and seen.at < start + excess for seen, part in zip(samples, parts, strict=True))
            paused = max(0, excess - pauses.SAMPLE_SECONDS * sum(working) * (count == 1))
        else:  # if each step waits, none is long
            parts = list(map(self._part_of_a_plain_step, samples))
            waits = [spent for spent, part in zip(seconds, parts, strict=True) if part != TRAINING]
            paused = sum(waits) if len(waits) > 1 else 0
        spans = pauses.spans_of(pauses.by_part(samples, parts, seconds), start, paused, plain)
        if plain and is_long:
            habits.waited(samples, parts, seconds)
            if spans or samples[0].at < start + excess:
                self._short_pauses.sampled(excess, spans)
            else:  # they came after it
                spans = self._short_pauses.unsampled(start, excess)
        self.spans += spans
        if plain:
            habits.learn(samples, is_long, self._step)
            self.conduct.sampled(samples, parts, is_long)
            outside = {span.part for span in spans if is_long or span.part != HELD_UP}
            inside = (seen for seen, part in zip(samples, parts, strict=True) if part not in outside)
            has_a_device = self.status.gpu is not None
            self.lines.add((seen for seen in inside if not seen.is_a_turning_point), has_a_device, is_long)

    def _part_of_a_plain_step(self, seen: Seen) -> str:
        if self._habits.waits_for_a_service(seen):
            return WAITING
        return HELD_UP if self.conduct.is_usual_wait(seen) else TRAINING

    def _mark_the_saves(self, samples: Iterable[Seen]) -> None:
        saves = (
            seen.at for seen in samples if seen.is_save or (not self._has_saved and seen.shown.saves and seen.writes)
        )
        if last := max(saves, default=None):
            self._mark(phases.SAVED, last)

    def _mark(self, mark: str, at: float) -> None:
        self.spans.append(Span(mark, at, at))

    def going_on(self, now: float) -> list[Span]:
        """As far as it has come. The same time is told again when it is over."""
        if self._counter is None:
            return [] if self._has_other_steps else self._start(now)
        samples, excess = self._samples, now - self._since
        if excess - self._plain_seconds < thresholds.UNEXPLAINED_PAUSE_SECONDS and not self._left_at:
            return self._with_its_first_step(0)
        parts, seconds = self._habits.parts_of(samples, self._step), seconds_of(samples, self._since, now)
        pause = pauses.spans_of(pauses.by_part(samples, parts, seconds), self._since, excess, self._plain_seconds)
        return self._with_its_first_step(0) + pause

    @property
    def usual_wait(self) -> float:
        """It still counts just after the wait, since the first sign of progress may be the end of the step."""
        latest = self._samples[-_AFTER_A_WAIT_SAMPLES:] if self._counter else ()
        return max(map(self._habits.usual_wait, latest), default=0)

    def lost(self, now: float) -> None:
        ending, end, samples = self.status.ending, self._left_at or now, self._samples
        self.spans += self.going_on(end)
        if self._counter:
            self._mark_the_saves(seen for at, seen in enumerate(samples) if _is_over(seen, samples[at + 1 :], ending))
        if not ending or ending.exception or ending.exit_code or ending.is_on_a_signal or ending.was_stopped:
            self.spans.append(Span(phases.FAILED, self.started, end))
        elif self._counter and not ending.caught:
            self._mark(phases.FINISHED, end)


def _as_a_save(state: Sight) -> Seen:
    return Seen(state.at, state.stack, state.loop_depth, True, is_save=True, is_no_grad=state.is_no_grad)


def _is_over(save: Seen, later: Sequence[Seen], ending: Goodbye | None) -> bool:
    """A process may die of its checkpoint, or in the middle of it."""
    call = save.stack[min(save.loop_depth, len(save.stack) - 1)]
    raised_at = {(frame.function, frame.line) for frame in ending.stack} if ending and ending.exception else ()
    return any(seen.branch != save.branch for seen in later) or bool(
        ending and (call.function, call.line) not in raised_at
    )
