"""From a ProfileSchedule, its runs and the time, to what to create, write, say and prune."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from rankscope.api.conditions import set_condition
from rankscope.api.model import causes
from rankscope.api.schedule import LastRun, ScheduleCondition, ScheduleSpec, ScheduleStatus, Turn, TurnResult
from rankscope.api.schedule import ScheduleConditionType as Kind
from rankscope.api.schedule import ScheduleReason as Reason
from rankscope.api.status import Phase
from rankscope.cluster import Json
from rankscope.messages import about_diagnoses
from rankscope.messages.wording import clip
from rankscope.records.analysis import Cause
from rankscope_operator.schedules import history
from rankscope_operator.schedules.cron import Stall, timing
from rankscope_operator.schedules.history import PastRun


@dataclass(frozen=True)
class Obstacle:
    """Why a session cannot start, as only the cluster can tell."""

    result: TurnResult
    message: str


@dataclass
class Decision:
    status: ScheduleStatus
    create: Json | None = None
    prune: list[PastRun] = field(default_factory=list)
    events: list[tuple[str, str, str]] = field(default_factory=list)  # type, reason, message
    occurrences: list[TurnResult] = field(default_factory=list)
    measured: PastRun | None = None

    def update(self, **fields: Any) -> None:
        self.status = self.status.model_copy(update=fields)

    def record(self, time: datetime, result: TurnResult, message: str) -> None:
        self.update(last_turn=Turn(time=time, result=result, message=clip(message, 1000)))
        self.occurrences.append(result)
        self.events.append(("Warning" if result in _WARNINGS else "Normal", result, message))

    def set(self, kind: Kind, holds: bool | None, reason: str, message: str, now: datetime) -> bool:
        """Returns whether the condition says something new."""
        earlier, generation = self.status.condition(kind), self.status.observed_generation
        self.update(
            conditions=set_condition(
                ScheduleCondition, self.status.conditions, kind, holds, reason, message, generation, now
            )
        )
        latest = self.status.condition(kind)
        return not (earlier and latest) or (earlier.status, earlier.message) != (latest.status, latest.message)


_WARNINGS = {TurnResult.MISSED, TurnResult.REFUSED}


def status_of(schedule: Json) -> ScheduleStatus:
    try:
        return ScheduleStatus.model_validate(schedule.get("status") or {}, extra="ignore")
    except ValidationError:
        # Unlike a new schedule, it is owed no run from the past: the status may have said that it ran.
        return ScheduleStatus(observed_generation=0)


def decide(
    schedule: Json, runs: list[PastRun], now: datetime, obstacle: Obstacle | None = None, refusal: str | None = None
) -> Decision:
    """`runs` has the newest first. If the answer's `create` meets an obstacle, ask again with it.

    `refusal` says which limit of the namespace the schedule is beyond.
    """
    decision = Decision(status_of(schedule))
    awaited, last = decision.status.next_schedule_time, decision.status.last_turn
    if decision.status.observed_generation < 0:
        awaited = datetime.fromisoformat(schedule["metadata"]["creationTimestamp"])
    decision.update(observed_generation=schedule["metadata"]["generation"], next_schedule_time=None)
    try:
        if refusal:
            raise Stall(Reason.LIMIT_EXCEEDED, f"{refusal} It starts when another is deleted.")
        spec = _spec_of(schedule)
        _review(decision, spec, runs, now)
        occurrences = timing(spec.schedule, spec.time_zone, awaited, last.time if last else None, now)
    except Stall as stall:
        decision.set(Kind.READY, False, stall.reason, str(stall), now)
        if decision.set(Kind.STALLED, True, stall.reason, str(stall), now):
            decision.events.append(("Warning", stall.reason, str(stall)))
        return decision

    reason = Reason.SUSPENDED if spec.suspend else Reason.SCHEDULED
    message = "Suspended: no run starts." if spec.suspend else f"Runs at {spec.schedule!r} in {spec.time_zone}."
    decision.set(Kind.READY, True, reason, message, now)
    decision.set(Kind.STALLED, False, reason, "", now)
    if spec.suspend:
        return decision
    decision.update(next_schedule_time=occurrences.next)
    started = {run.name for run in runs}
    if occurrences.missed:
        name = history.session_name(schedule["metadata"]["name"], occurrences.missed)
        if name in started:  # the controller ended between creating it and writing the status
            decision.record(occurrences.missed, TurnResult.STARTED, f"Created ProfileSession {name}.")
        else:
            when = f"{occurrences.missed:%Y-%m-%d %H:%M} UTC"
            decision.record(
                occurrences.missed, TurnResult.MISSED, f"Occurrences from {when} on were missed, and are not made up."
            )
    if occurrences.due:
        name = history.session_name(schedule["metadata"]["name"], occurrences.due)
        if name in started:
            decision.record(occurrences.due, TurnResult.STARTED, f"Created ProfileSession {name}.")
        elif active := decision.status.active:
            decision.record(occurrences.due, TurnResult.LAST_RUN_NOT_ENDED, f"Skipped: {active} has not ended.")
        elif obstacle:
            decision.record(occurrences.due, obstacle.result, f"Skipped: {obstacle.message}")
        else:
            compared_with = decision.status.baseline, decision.status.usual_steps or ()
            decision.create = history.session_for(schedule, spec.template, occurrences.due, *compared_with)
            decision.record(occurrences.due, TurnResult.STARTED, f"Created ProfileSession {name}.")
            decision.update(active=name)
    return decision


def _spec_of(schedule: Json) -> ScheduleSpec:
    try:
        return ScheduleSpec.model_validate(schedule["spec"])
    except ValidationError as error:
        raise Stall(Reason.INVALID_SPEC, f"{causes(error, 'spec.')}. Is the CRD newer than the controller?") from None


def _review(decision: Decision, spec: ScheduleSpec, runs: list[PastRun], now: datetime) -> None:
    """Take in what the runs so far have shown."""
    decision.prune = history.surplus(runs, spec)
    decision.update(
        active=next((run.name for run in runs if not run.ended), None), baseline=history.last_good(runs, spec.template)
    )
    decision.update(usual_steps=history.usual_steps(decision.status.usual_steps or [], runs, spec.template) or None)
    known, ended = decision.status.last_run, next((run for run in runs if run.ended), None)
    if ended and ended.status.phase and (known is None or known.name <= ended.name):
        status = ended.status
        latest = LastRun(name=ended.name, phase=ended.status.phase, verdict=status.verdict, url=status.url)
        decision.update(last_run=latest)
        if latest != known and latest.phase is not Phase.SUCCEEDED:
            cause = next((item.message for item in status.conditions or () if item.message), "")
            decision.events.append(("Warning", latest.phase, f"ProfileSession {ended.name}: {cause}"))

    run = decision.measured = next(iter(history.measured(runs, spec.template)), None)
    if run and (finding := run.regression):
        message = f"In {run.name}, {finding.message}. {finding.evidence}"
        if decision.set(Kind.REGRESSION, True, finding.cause or Cause.UNKNOWN, message, now):
            decision.events.append(("Warning", Kind.REGRESSION, message))
    elif run and run.baseline and _was_compared(run, known, decision.status.condition(Kind.REGRESSION)):
        message = f"A step in {run.name} is not measurably slower than in {run.baseline}."
        decision.set(Kind.REGRESSION, False, Reason.NO_SLOWER, message, now)
    else:
        message = (
            f"{run.name} has no comparison with a baseline on record."
            if run
            else "No run of this template has measured a step yet."
        )
        decision.set(Kind.REGRESSION, None, Reason.NOT_COMPARED, message, now)


def _was_compared(run: PastRun, seen: LastRun | None, shown: ScheduleCondition | None) -> bool:
    """Whether its baseline could be used. `seen` and `shown` are from the schedule's last review."""
    if run.status.note_parts or not run.status.notes:
        return not any(note.has(about_diagnoses.BASELINE_UNUSABLE) for note in run.status.note_texts)
    # An older controller wrote its notes, with no codes. Only a review that could still read them gives an all-clear.
    return bool(seen and shown and seen.name >= run.name and shown.reason == Reason.NO_SLOWER)
