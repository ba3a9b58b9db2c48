"""What a user asks of a ProfileWatch, and what the controller reports."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from rankscope.api.collectors import Collectors
from rankscope.api.conditions import Condition
from rankscope.api.gpu_readings import GpuReadings
from rankscope.api.message_parts import MessageParts
from rankscope.api.model import Model, duration_within
from rankscope.api.roles import Iteration, RoleStatus
from rankscope.api.schedule import TemplateMetadata
from rankscope.api.spec import Destination, Window
from rankscope.api.status import CodePlace, GpuName, Throughput
from rankscope.api.target import Selector
from rankscope.messages.catalog import read
from rankscope.messages.text import Text
from rankscope.records.analysis import Cause, Fault, FindingReason
from rankscope.records.growth import Resource
from rankscope.records.open_enum import OpenEnum

MAX_JOBS = 100
MAX_POD_NAMES = 4096  # of all its jobs
MAX_INCIDENTS = 40
MAX_CAPTURES = 200


class Trigger(Model):
    enabled: bool = True
    """Whether this makes an incident."""


class TimeTrigger(Trigger):
    percent: Annotated[int, Field(ge=2, le=1000)] = 7
    """The least share of a step that counts. A job whose steps vary needs more."""


class HangTrigger(Trigger):
    after: Annotated[str, duration_within("10s", "24h")] = "20s"
    """The least time without progress. A job with long steps or long pauses gets more."""


class Triggers(Model):
    slowdown: TimeTrigger = TimeTrigger()
    """The step has become longer, and stays so."""
    straggler: TimeTrigger = TimeTrigger()
    """One rank is later than its peers, also if it has been from the start."""
    hang: HangTrigger = HangTrigger()
    """No rank makes progress."""
    crash: Trigger = Trigger()
    """A rank has failed."""
    device_fault: Trigger = Trigger()
    """A rank's GPU reports errors, or stays throttled."""
    memory_growth: Trigger = Trigger()
    """Memory or open files grow steadily towards their limit."""
    wasted_steps: Trigger = Trigger()
    """The loss stays NaN or infinite, or a GradScaler skips every update."""


class CaptureSpec(Model):
    window: Window | None = None
    """As in a ProfileSession. With no duration or steps, the watch chooses a window that holds the loss."""
    collectors: Collectors | None = None
    """As in a ProfileSession."""
    destination: Destination | None = None
    """As in a ProfileSession. The incidents go there too."""
    max_pods: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Profile only a sample of this many pods. A hang always takes all."""


class CaptureTemplate(Model):
    metadata: TemplateMetadata | None = None
    """What each ProfileSession is marked with."""
    spec: CaptureSpec = CaptureSpec()
    """The fields window, collectors and destination of a ProfileSession, and maxPods. The target is the job."""


class WatchSpec(Model):
    selector: Selector | None = None
    """Watch only the pods with these labels. The default is every prepared pod of the namespace."""
    triggers: Triggers = Triggers()
    """What makes an incident."""
    cooldown: Annotated[str, duration_within("0s", "24h")] = "10m"
    """The least time between two traces of one job. A hang is not traced, and does not wait."""
    captures_per_day: Annotated[int, Field(ge=0, le=100)] = 6
    """The most traces of one job in 24 hours, and as many looks at its hangs. Incidents are recorded regardless."""
    findings_history_limit: Annotated[int, Field(ge=0, le=100)] = 20
    """How many ProfileSessions with findings to keep."""
    history_limit: Annotated[int, Field(ge=0, le=100)] = 3
    """How many other ProfileSessions to keep."""
    survey: bool = False
    """Also capture each job once when it has begun to train, to find what all of its ranks lose from the start."""
    template: CaptureTemplate = CaptureTemplate()
    """The ProfileSession that an incident creates."""


class JobState(OpenEnum):
    QUEUED = "Queued"
    STARTING = "Starting"
    HEALTHY = "Healthy"
    PAUSED = "Paused"
    SLOW = "Slow"
    STRAGGLING = "Straggling"
    DEGRADED = "Degraded"
    HUNG = "Hung"
    CRASHED = "Crashed"
    ENDED = "Ended"
    UNKNOWN = "Unknown"
    UNWATCHED = "Unwatched"


class IncidentType(OpenEnum):
    SLOWDOWN = "Slowdown"
    STRAGGLER = "Straggler"
    HANG = "Hang"
    CRASH = "Crash"
    DEVICE_FAULT = "DeviceFault"
    MEMORY_GROWTH = "MemoryGrowth"
    WASTED_STEPS = "WastedSteps"


TOTAL_LOSSES = (IncidentType.HANG, IncidentType.WASTED_STEPS)  # while one lasts, the job keeps none of its time


class Resolution(OpenEnum):
    RECOVERED = "Recovered"
    WITHDRAWN = "Withdrawn"
    BECAME_NORMAL = "BecameNormal"
    JOB_ENDED = "JobEnded"
    JOB_LEFT = "JobLeft"
    SUPERSEDED = "Superseded"


class CaptureState(OpenEnum):
    WAITING = "Waiting"
    RUNNING = "Running"
    DONE = "Done"


class JobName(Model):
    kind: str
    """The workload's kind."""
    name: str
    """The workload's name."""


class LossBasis(OpenEnum):
    CAPTURE = "Capture"
    STEPS = "Steps"
    ARRIVALS = "Arrivals"
    LOADER = "Loader"
    SAMPLES = "Samples"


class JobLoss(Model):
    share: float
    """The share of the job's time that fixing it would gain, from 0 to 1. A capture's is that of all its findings."""
    message: str
    """The largest loss, in a sentence."""
    basis: LossBasis
    """What it rests on: a capture, step times, the ranks' arrivals, their waits for batches, or stack samples."""
    time: datetime
    """When its cause was last seen."""
    session: str | None = None
    """The ProfileSession, for a capture."""
    url: str | None = None
    """That run's folder in the bucket."""
    step_micros: int | None = None
    """The job's step at that time. A capture no longer counts once the step has become shorter."""
    rank: int | None = None
    """The rank at fault, if one is."""
    node: str | None = None
    """That rank's node."""
    where: CodePlace | None = None
    """As in a finding."""


class StepSeries(Model):
    end: datetime
    """The end of the last interval."""
    interval_seconds: int
    """The length of each interval."""
    micros: str
    """The mean step of each interval, the earliest first, between commas. It is empty where no step is known."""

    @property
    def points(self) -> list[tuple[float, int | None]]:
        """Each interval's end in Unix seconds, and its step."""
        values = [int(text) if text.isdecimal() else None for text in self.micros.split(",")]
        first = self.end.timestamp() - (len(values) - 1) * self.interval_seconds
        return [(first + at * self.interval_seconds, value) for at, value in enumerate(values)]


class JobStatus(Model):
    workload: JobName
    """The job."""
    state: JobState
    """Starting lasts until its step is learnt. Paused is a minute with no step and no hang. Unknown is silence."""
    note: str | None = None
    """What keeps its pods from starting. For an Unwatched job, the likely reason why no probe has reported."""
    note_parts: MessageParts | None = None
    """The note as codes and fields."""
    pods: int | None = None
    """How many of its pods have ranks."""
    pod_names: list[str] | None = None
    """The pods of a SlurmJob or a Rendezvous, which no label selects."""
    ranks: int | None = None
    """How many of its ranks are alive."""
    step_micros: int | None = None
    """Its recent step time, in microseconds."""
    throughput: Throughput | None = None
    """What it has trained on in a second, over about the last half minute."""
    loss: JobLoss | None = None
    """What its steps lose now, or lost by their samples when it ended. Only a capture shows every kind of loss."""
    steps: StepSeries | None = None
    """Its step times of up to the last 48 minutes."""
    goodput: float | None = None
    """The share of its time in steps that were kept: Training over the sum of time."""
    time: dict[str, int] | None = None
    """Its wall seconds by part, from Queued to Training and Other. A part with none is left out."""
    gpu_hours: dict[str, float] | None = None
    """The same parts, times the GPUs that it held in them."""
    time_since: datetime | None = None
    """When its workload was created. The parts of time add up to the time since then."""
    url: str | None = None
    """Its folder in the bucket, which holds job.json and report.html."""
    roles: list[RoleStatus] | None = None
    """Its roles, the trainers first. A job whose ranks are all alike, with no mesh and no generation, has none."""
    iteration: Iteration | None = None
    """For RL, how the trainers' latest minutes split into generation, training and weight sync."""

    @property
    def note_text(self) -> Text:
        return read(self.note, self.note_parts)


class Recovery(Model):
    below_micros: int
    """The step that counts as normal again."""
    blocks: int
    """How many blocks of about a second each mean is over."""
    with_pauses: bool
    """Whether single long steps count in it."""


class IncidentGrowth(Model):
    resource: Resource
    """What grows."""
    is_in_workers: bool | None = None
    """True if it is in the rank's child processes, such as its loader's workers."""
    per_second: float
    """How fast, in bytes or in files."""
    grown: int
    """By how much it had grown when this was last written."""
    seconds: int
    """In how long."""
    seconds_left: int | None = None
    """From then until the limit, with all that grow towards the same one."""
    limit_at: datetime | None = None
    """When that is."""


class Incident(Model):
    id: str
    """Its name, which is also that of its folder and its ProfileSession."""
    type: IncidentType
    """What happened."""
    workload: JobName
    """The job."""
    start: datetime
    """When it began, which is before it was noticed."""
    end: datetime | None = None
    """When it ended. There is none while it lasts."""
    resolution: Resolution | None = None
    """How it ended. Withdrawn means that it was not what it seemed, as with a hang after which steps resumed."""
    verdict: str
    """What is known of it, in a sentence."""
    rank: int | None = None
    """The rank at fault. Of several, the first."""
    role: str | None = None
    """That rank's role, where the job has several."""
    pod: str | None = None
    """That rank's pod."""
    node: str | None = None
    """That rank's node."""
    cause: Cause | None = None
    """As in a finding."""
    reason: FindingReason | None = None
    """As in a finding."""
    where: CodePlace | None = None
    """As in a finding."""
    gpu: GpuName | None = None
    """As in a finding."""
    readings: GpuReadings | None = None
    """Of that GPU when it was blamed, if NVML showed any trouble."""
    share: float | None = None
    """As in a finding. Until its capture, a Straggler's is by the ranks' arrivals."""
    fault: Fault | None = None
    """For a Crash or a Hang, whose fault it is."""
    retry_may_help: bool | None = None
    """Whether the same job may get through on another try. It is absent where the fault is Unknown."""
    before_micros: int | None = None
    """For a slowdown, the mean step before it."""
    during_micros: int | None = None
    """The same when it was noticed."""
    growth: IncidentGrowth | None = None
    """For a MemoryGrowth, its figures."""
    count: int | None = None
    """How often the same crash came, if more than once."""
    exception: str | None = None
    """For a crash, the class of the exception that the rank at fault raised."""
    signature: str | None = None
    """For a crash, what tells it from others: a hash of its kind, its line and its error without the numbers."""
    session: str | None = None
    """The ProfileSession that captured it."""
    failed_captures: int | None = None
    """How many of its captures were lost because the bucket could not be reached. Each is made again."""
    explained_at: datetime | None = None
    """When the capture that gave the verdict was made."""
    capture: CaptureState | None = None
    """Where that capture stands. It waits for the cooldown, the budget or the bucket."""
    note: str | None = None
    """What limits the answer."""
    note_parts: MessageParts | None = None
    """The note as codes and fields."""
    url: str | None = None
    """Its folder in the bucket, which holds report.html and incident.json."""
    announced: str | None = None
    """The last stage that an Event has reported, so that a restarted controller repeats none."""
    recovery: Recovery | None = None
    """How a restarted controller tells the end of a slowdown."""
    seemed_late: int | None = None
    """The rank whose arrivals are late, and are followed. The capture may have found another at fault."""

    @property
    def note_text(self) -> Text:
        return read(self.note, self.note_parts)

    @property
    def was_a_false_alarm(self) -> bool:
        """A job that goes on after a hang has still stood still, unless its capture found no hang."""
        is_refuted = self.capture is CaptureState.DONE and not (self.explained_at or self.note)
        return self.resolution is Resolution.WITHDRAWN and (self.type is not IncidentType.HANG or is_refuted)


class CaptureRecord(Model):
    workload: JobName
    """The job."""
    time: datetime
    """When its ProfileSession was created."""
    for_hang: bool | None = None
    """True if it was only to take stacks."""
    is_survey: bool | None = None
    """True if spec.survey asked for it. The cooldown does not count it."""


class WatchCondition(Condition):
    type: str
    """Ready (the spec is followed), Stalled (it cannot be), or Healthy (no job has an open incident or has crashed)."""


class WatchStatus(Model):
    observed_generation: int = -1
    """The generation of the spec that this status is about."""
    conditions: (
        Annotated[
            list[WatchCondition],
            Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
        ]
        | None
    ) = None
    """The state of the watch, for kubectl wait, Flux and Argo CD."""
    summary: str | None = None
    """The first few jobs, each with its state and its step."""
    job_count: int | None = None
    """How many jobs are watched."""
    open_incidents: int | None = None
    """How many incidents have not ended."""
    jobs: Annotated[list[JobStatus], Field(max_length=MAX_JOBS)] | None = None
    """At most 100 jobs, those with trouble first, and then those that lose most."""
    incidents: Annotated[list[Incident], Field(max_length=MAX_INCIDENTS)] | None = None
    """At most 40 incidents, the latest first. Those that have ended go first when there are more."""
    url: str | None = None
    """Its folder in the bucket, once it has more jobs or open incidents than it can list. watch.json there has all."""
    captures: Annotated[list[CaptureRecord], Field(max_length=MAX_CAPTURES)] | None = None
    """The captures of the last 24 hours, which the cooldown and the budget count."""
    updated_at: datetime | None = None
    """When the controller last wrote this. While a job trains, it does so at least once a minute."""


WATCHES_FOLDER = "_watches"  # below a namespace's. No ProfileSession can have this name.
WHOLE_WATCH = "watch.json"


class WholeWatch(Model):
    """What a status would list if it had room. It is stored, so fields are only ever added."""

    jobs: list[JobStatus] = []
    incidents: list[Incident] = []
    updated_at: datetime | None = None
