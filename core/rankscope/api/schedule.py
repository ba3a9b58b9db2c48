"""What a user asks of a ProfileSchedule, and what the controller reports."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from rankscope.api.conditions import Condition
from rankscope.api.cron import line_rules
from rankscope.api.model import Model, rules
from rankscope.api.spec import Spec
from rankscope.api.status import Phase
from rankscope.api.target import LabelValue
from rankscope.records.open_enum import OpenEnum

MAX_USUAL_STEPS = 10


class TemplateMetadata(Model):
    labels: Annotated[dict[str, LabelValue], Field(max_length=64)] | None = None
    """Labels for each ProfileSession."""
    annotations: Annotated[dict[str, str], Field(max_length=64)] | None = None
    """Annotations for each ProfileSession."""


class Template(Model):
    metadata: TemplateMetadata | None = None
    """What each ProfileSession is marked with."""
    spec: Spec
    """A ProfileSession's spec. Its baseline serves only until the schedule has a good run of its own."""


class ScheduleSpec(Model):
    schedule: Annotated[str, Field(max_length=200, json_schema_extra=rules(*line_rules()))]
    """A cron line of five fields, or @hourly, @daily, @weekly, @monthly or @yearly."""
    time_zone: Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z][-+\w]*(/[-+\w]+){0,2}$")] = "UTC"
    """The zone that the line is read in, such as Europe/Berlin."""
    suspend: bool = False
    """Start no more runs. One that has begun goes on, and the occurrences that pass are not made up."""
    successful_history_limit: Annotated[int, Field(ge=0, le=100)] = 3
    """How many Succeeded ProfileSessions to keep. The baseline and the latest measured run stay regardless."""
    failed_history_limit: Annotated[int, Field(ge=0, le=100)] = 1
    """How many Failed and PartiallySucceeded ProfileSessions to keep."""
    findings_history_limit: Annotated[int, Field(ge=0, le=100)] = 10
    """How many ProfileSessions with findings to keep beyond those two limits, so that quiet runs push none out."""
    template: Template
    """The ProfileSession that each occurrence creates."""


class ScheduleConditionType(StrEnum):
    READY = "Ready"
    STALLED = "Stalled"
    REGRESSION = "Regression"


class ScheduleReason(StrEnum):
    SCHEDULED = "Scheduled"
    SUSPENDED = "Suspended"
    INVALID_SPEC = "InvalidSpec"
    INVALID_SCHEDULE = "InvalidSchedule"
    UNKNOWN_TIME_ZONE = "UnknownTimeZone"
    NOT_COMPARED = "NotCompared"
    NO_SLOWER = "NoSlower"
    LIMIT_EXCEEDED = "LimitExceeded"


class TurnResult(OpenEnum):
    STARTED = "Started"
    JOB_NOT_RUNNING = "JobNotRunning"
    LAST_RUN_NOT_ENDED = "LastRunNotEnded"
    MISSED = "Missed"
    REFUSED = "Refused"


class ScheduleCondition(Condition):
    type: str
    """Ready (the spec can be followed), Stalled (it cannot), or Regression (its reason is the phase that grew)."""


class Turn(Model):
    time: datetime
    """When it was due."""
    result: TurnResult
    """Started, or why it was skipped."""
    message: str
    """The same, in a sentence."""


class LastRun(Model):
    name: str
    """The ProfileSession's name."""
    phase: Phase
    """How it ended."""
    verdict: str | None = None
    """Its answer, in a sentence."""
    url: str | None = None
    """Its folder in the bucket."""


class UsualStep(Model):
    run: str
    """The ProfileSession, which may have been pruned."""
    step_micros: int
    """Its mean step."""
    template: str
    """The fingerprint of its template."""


class ScheduleStatus(Model):
    observed_generation: int = -1
    """The generation of the spec that this status is about."""
    conditions: (
        Annotated[
            list[ScheduleCondition],
            Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
        ]
        | None
    ) = None
    """The state of the schedule, for kubectl wait, Flux and Argo CD."""
    next_schedule_time: datetime | None = None
    """When the next occurrence is due. There is none while the schedule is suspended or stalled."""
    last_turn: Turn | None = None
    """The latest occurrence, whether it ran or not."""
    active: str | None = None
    """The ProfileSession that has not ended."""
    last_run: LastRun | None = None
    """The latest ProfileSession to end."""
    baseline: str | None = None
    """The last good run, which the next is compared with."""
    usual_steps: Annotated[list[UsualStep], Field(max_length=MAX_USUAL_STEPS)] | None = None
    """The steps of the latest good runs, the newest first. A Regression has to stand out from them."""

    def condition(self, kind: ScheduleConditionType) -> ScheduleCondition | None:
        return next((item for item in self.conditions or () if item.type == kind), None)

    def holds(self, kind: ScheduleConditionType) -> bool:
        return (found := self.condition(kind)) is not None and found.status == "True"
