"""What the controller reports."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Self

from msgspec.structs import astuple
from pydantic import Field

from rankscope.api.conditions import Condition
from rankscope.api.message_parts import MessageParts
from rankscope.api.model import Model
from rankscope.api.spec import Destination
from rankscope.messages.catalog import read, read_each
from rankscope.messages.text import Text
from rankscope.messages.wording import figure
from rankscope.records.analysis import Analysis, Cause, Fault, FindingReason, FindingType, Profile
from rankscope.records.frame import Frame, Where
from rankscope.records.gpu import GpuId
from rankscope.records.open_enum import OpenEnum
from rankscope.records.outcomes import Outcome

MAX_RESULTS = 64
MAX_FINDINGS = 10


class Phase(OpenEnum):
    PENDING = "Pending"
    CAPTURING = "Capturing"
    UPLOADING = "Uploading"
    SUCCEEDED = "Succeeded"
    PARTIALLY_SUCCEEDED = "PartiallySucceeded"
    FAILED = "Failed"

    @property
    def is_final(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.PARTIALLY_SUCCEEDED, Phase.FAILED)


class ConditionType(StrEnum):
    COMPLETE = "Complete"
    READY = "Ready"
    RECONCILING = "Reconciling"
    STALLED = "Stalled"


class Reason(OpenEnum):
    WAITING_FOR_PODS = "WaitingForPods"
    WAITING_FOR_TURN = "WaitingForTurn"
    WAITING_FOR_STORAGE = "WaitingForStorage"
    CAPTURING = "Capturing"
    UPLOADING = "Uploading"
    SUCCEEDED = "Succeeded"
    PARTIALLY_SUCCEEDED = "PartiallySucceeded"
    CHECKING = "Checking"
    CHECKED = "Checked"
    NO_PODS = "NoPods"
    NO_POD_READY = "NoPodReady"
    NOTHING_CAPTURED = "NothingCaptured"
    INVALID_SPEC = "InvalidSpec"
    DESTINATION_REFUSED = "DestinationRefused"
    STORAGE_FAILED = "StorageFailed"
    INTERNAL_ERROR = "InternalError"
    TRAINER_ENDED = "TrainerEndedInWindow"
    TRAINER_CRASHED = "TrainerCrashed"
    NO_PROBE = "NoProbe"
    LIMIT_EXCEEDED = "LimitExceeded"


class Span(Model):
    start: datetime
    """When collection starts. By steps, it is when the ranks are asked."""
    end: datetime | None = None
    """When collection ends. By steps, it is known once the ranks have finished."""


class PodCounts(Model):
    matched: int = 0
    """Pods of the target that were neither finished nor being deleted."""
    selected: int = 0
    """Pods that were asked to capture."""
    captured: int = 0
    """Pods that delivered everything."""


class PodResult(Model):
    pod: str
    """The pod's name."""
    node: str | None = None
    """The pod's node."""
    outcome: Outcome | None = None
    """Captured, or the cause. While the phase is Pending, it is what the pod would get if the wait ended now."""
    message: str | None = None
    """What happened, and what to do about it."""
    message_parts: MessageParts | None = None
    """The message as codes and fields."""
    ranks: int | None = None
    """How many of the pod's ranks were delivered."""
    url: str | None = None
    """Where the pod's artifacts are."""

    @property
    def text(self) -> Text:
        return read(self.message, self.message_parts)


class CodePlace(Model):
    function: str | None = None
    """The function's name."""
    file: str | None = None
    """The name of its file."""
    line: int | None = None
    """The line in that file."""

    @classmethod
    def of(cls, where: Where | None) -> Self | None:
        return cls(function=where.function, file=where.file, line=where.line) if where else None

    @property
    def where(self) -> Where:
        return Where(self.function or "", self.file or "", self.line or 0)

    @property
    def frame(self) -> Frame:
        return Frame(*astuple(self.where)).clipped()


class GpuName(Model):
    index: int
    """Its number, as the rank's torch counts."""
    uuid: str | None = None
    """As nvidia-smi -L prints it."""

    @classmethod
    def of(cls, gpu: GpuId | None) -> Self | None:
        return cls(index=gpu.index, uuid=gpu.uuid or None) if gpu else None

    @property
    def id(self) -> GpuId:
        return GpuId(self.index, self.uuid or "")


class FindingEntry(Model):
    type: FindingType
    """What was found."""
    cause: Cause | None = None
    """The phase that it lies in. Host is time outside any operator."""
    rank: int | None = None
    """The rank, if it is about one."""
    role: str | None = None
    """The role that it is about, where the job has several."""
    pod: str | None = None
    """That rank's pod."""
    node: str | None = None
    """That rank's node."""
    percent: int | None = None
    """Its own share of a step, which no other finding has; for a Regression, the growth of the step."""
    message: str
    """The finding, in a sentence."""
    evidence: str
    """The figures behind it."""
    next_step: str
    """What to do about it."""
    share: float | None = None
    """The same as percent, from 0 to 1."""
    reason: FindingReason | None = None
    """Finer than the cause, where it is known."""
    where: CodePlace | None = None
    """The innermost frame of your own code in which the time is lost."""
    gpu: GpuName | None = None
    """That rank's GPU, if the fault lies in it."""
    fault: Fault | None = None
    """For a Crash or a Hang, whose fault it is."""


class Throughput(Model):
    samples_per_second: float
    """Of all ranks, by the shapes of their DataLoaders' batches."""
    tokens_per_second: float | None = None
    """The same with padding, if the batches hold tokens."""

    @classmethod
    def of(cls, samples: float, tokens: float) -> "Throughput | None":
        if samples <= 0:
            return None
        return cls(samples_per_second=float(f"{samples:.4g}"), tokens_per_second=float(f"{tokens:.4g}") or None)

    @classmethod
    def of_a_run(cls, analysis: Analysis) -> "Throughput | None":
        profile = analysis.profile or analysis.sampled_profile
        if not isinstance(profile, Profile) or not (seconds := profile.phases.total / 1e6):
            return None
        return cls.of(profile.samples / seconds, profile.tokens / seconds)

    def __str__(self) -> str:
        rates = (self.samples_per_second, "samples"), (self.tokens_per_second, "tokens")
        return " and ".join(f"{figure(rate)} {unit}" for rate, unit in rates if rate) + " a second"


class StepPhases(Model):
    data_loading: int = 0
    """Waiting for a batch."""
    forward: int = 0
    """The forward pass, and operators outside the other phases."""
    backward: int = 0
    """The backward pass."""
    optimizer: int = 0
    """The optimizer."""
    collectives: int = 0
    """Collectives that computation does not hide."""
    host: int = 0
    """Outside any operator."""


class RunRecord(Model):
    id: str
    """The run's name: the last part of url."""
    plan_sha256: str
    """The checksum of the run's plan.json, which a restarted controller resumes from."""
    destination: Destination | None = None
    """The destination that the run began with, since the spec may change under it."""


class Status(Model):
    observed_generation: int = -1
    """The generation of the spec that this status is about."""
    phase: Phase | None = None
    """Where the run is. Succeeded means that every pod which holds a rank delivered, apart from maxPods."""
    conditions: (
        Annotated[
            list[Condition],
            Field(json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
        ]
        | None
    ) = None
    """The state of the run, for kubectl wait, Flux and Argo CD."""
    requested_at: datetime | None = None
    """When the controller took up this generation. spec.target.timeout counts from here."""
    window: Span | None = None
    """The window, by the controller's clock."""
    pods: PodCounts | None = None
    """How many pods were matched, asked and captured."""
    ranks: int | None = None
    """How many ranks were delivered."""
    url: str | None = None
    """The run's folder in the bucket. manifest.json there lists every pod and artifact."""
    verdict: str | None = None
    """The answer: the largest losses, and the first thing to do."""
    findings: Annotated[list[FindingEntry], Field(max_length=MAX_FINDINGS)] | None = None
    """At most 10 findings, the costliest first. The report has the rest."""
    lost_share: float | None = None
    """What the job gains with every finding fixed, from 0 to 1. It counts those that are not listed too."""
    notes: list[str] | None = None
    """What limits the answer."""
    note_parts: list[MessageParts] | None = None
    """Each note as codes and fields."""
    step_micros: int | None = None
    """The mean step time, in microseconds."""
    throughput: Throughput | None = None
    """What the job trains on in a second, at that step time."""
    step_phases: StepPhases | None = None
    """Where that step goes, in microseconds, on the rank that sets the pace."""
    report: str | None = None
    """The URL of report.html."""
    results: Annotated[list[PodResult], Field(max_length=MAX_RESULTS)] | None = None
    """The outcome of at most 64 pods, those with problems first."""
    run: RunRecord | None = None
    """What the controller needs to resume the run after a restart."""

    @classmethod
    def read(cls, session: Mapping[str, Any]) -> Self:
        """A ProfileSession's status, without the fields that a later release added."""
        return cls.model_validate(session.get("status") or {}, extra="ignore")

    @property
    def has_ended(self) -> bool:
        if self.phase is None or self.phase.is_known:
            return self.phase is not None and self.phase.is_final
        complete = self.condition(ConditionType.COMPLETE)  # it also speaks for the phases of a later release
        return complete is not None and complete.status == "True"

    @property
    def note_texts(self) -> list[Text]:
        return read_each(self.notes, self.note_parts)

    def condition(self, kind: ConditionType) -> Condition | None:
        return next((item for item in self.conditions or () if item.type == kind), None)
