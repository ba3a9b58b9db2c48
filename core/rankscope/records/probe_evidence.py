"""What the probe saw in a window. A pod's probe.json holds it whole, and a few figures go to the controller.

Both are stored, so fields are only ever added, with defaults. Times are Unix seconds, by the node's clock.
"""

from typing import Annotated

from msgspec import Meta

from rankscope.records.base import Count, Label, Micros, Record, Row, Share
from rankscope.records.frame import Frame, Place
from rankscope.records.gpu import GpuId
from rankscope.records.gpu_health import GpuHealth
from rankscope.records.roles import Exchange, Role
from rankscope.records.step_marks import StepMarks
from rankscope.records.work import Work

FORMAT_VERSION = 1

Moment = Annotated[float, Meta(ge=0, le=1e10)]

# The values of `cut` with which the probe spares the job, and each one's cause as a clause.
SPARED = {
    "memory": "the trainer has too little memory to spare for writing a trace",
    "disk": "there is too little disk space for a longer trace",
    "time": "a longer trace would hold up a step, which an automatic capture must not",
    "cupti": "CUPTI could not be torn down afterwards, and the job would stay slower",
    "jax": "its XLA has started no backend, or has a profiler that the probe does not know",
    "jax's own": "the job was using XLA's profiler itself",
    "server": "the xla collector takes its profile from the job's own server",
}


class StepEnd(Row, frozen=True):
    number: Count  # since the process began
    at: Moment


class Load(Row, frozen=True):
    """From asking a DataLoader for a batch to having it."""

    start: Moment
    end: Moment


class Collection(Row, frozen=True):
    """Of garbage. Only those of half a millisecond or more are listed."""

    start: Moment
    end: Moment
    generation: int
    stack: Count | None


class Sample(Row, frozen=True):
    at: Moment
    stack: Count | None  # its place in `stacks`; None once a process has shown thousands of different ones
    has_work: bool | None = None  # the device, where that is known


class Stall(Row, frozen=True):
    """A step that took much longer than usual, in the window or before it."""

    after_step: Count
    seconds: Moment  # beyond a usual step
    stack: Count | None
    is_on_an_idle_device: bool = False


class BlockingCall(Row, frozen=True):
    """Of a large collective. A host that runs ahead does not wait in it, so no sample shows its line."""

    bytes: Count
    stack: Count | None


class RivalTurn(Row, frozen=True):
    """Another thread has run Python, and so has held the GIL."""

    at: Moment
    seconds: Moment  # since it was last looked at
    stack: Count | None


class ProcessEvidence(Record, frozen=True):
    """Of a trainer, or of one of its loader's workers."""

    pid: Count = 0
    container: str = ""
    rank: int | None = None
    world_size: int | None = None
    opened: Moment | None = None
    closed: Moment | None = None
    method: Label | None = None  # of the trace: daemon or torch.profiler
    because: Label | None = None  # why it was not the daemon, though that was wanted
    cut: Label | None = None  # why the trace is missing, or ends before the window does
    uses_accelerator: bool = False
    left_cupti: bool = False  # attached, so that the job may stay slower
    step_source: Label | None = None  # optimizer, loader or collectives
    steps: list[StepEnd] = []
    loads: list[Load] = []
    collections: list[Collection] = []
    collection_seconds: Moment = 0  # of all, the short ones too
    frames: list[Frame] = []
    stacks: list[list[Count]] = []  # places in `frames`, the outermost first
    samples: list[Sample] = []  # of the training thread
    workers: list["ProcessEvidence"] = []
    stalls: list[Stall] = []  # the latest few
    last_step: Count = 0
    usual_seconds: Moment = 0  # of a step: the median of the latest
    gpu: GpuId | None = None
    health: GpuHealth | None = None  # at the end of the window
    blocking_calls: list[BlockingCall] = []
    rivals: list[RivalTurn] = []
    device_steps: list[StepMarks] = []
    has_sends: bool = False  # as the stages of a pipeline have
    no_kernels: Label | None = None  # why, if its trace turns out to have none
    work: Work | None = None
    exchanges: list[Exchange] = []  # in the order of a step
    role: Role | None = None
    queued_seconds: Moment = 0  # of a step, if the host queues them in bursts, so that `steps` does not show it


class PodEvidence(Record, frozen=True):
    processes: list[ProcessEvidence]
    format_version: int = FORMAT_VERSION


class Stalls(Row, frozen=True):
    """Those at one place, which still recur."""

    place: Place  # with their share of the job's time
    times: Count
    mean_us: Micros
    every: Count  # steps


class DeviceFigures(Record, frozen=True):
    """Of the steps that were timed on a trainer's device."""

    steps: Annotated[int, Meta(ge=1, le=2**31)]
    usual: StepMarks
    variances: Annotated[list[Moment], Meta(max_length=8)]  # of one step's leads
    unsure_share: Share = 0  # of the samples: those for which it is unknown whether the device had work
    has_sends: bool = False
    own_collectives: Annotated[dict[Count, Place], Meta(max_length=16)] = {}  # the blocking ones, by their bytes


class StepFigures(Record, frozen=True):
    """Over the whole steps of one trainer."""

    rank: Count | None
    steps: Annotated[int, Meta(ge=0, le=2**31)]  # 0 if the window fell into a stall
    step_us: Micros
    loader_share: Share
    collection_share: Share
    places: Annotated[list[Place], Meta(max_length=32)] = []  # the longest first
    worker_places: Annotated[list[Place], Meta(max_length=32)] = []  # with shares of the workers' time
    stalls: Annotated[list[Stalls], Meta(max_length=8)] = []  # the costliest first
    in_the_window: Annotated[list[Place], Meta(max_length=32)] = []  # in place of `places`, if there is no whole step
    spread_us: Micros = 0  # the standard error of the step time
    cut: Label | None = None  # as in its evidence
    uses_accelerator: bool = False
    gpu: GpuId | None = None
    health: GpuHealth | None = None
    rival: Place | None = None  # where other threads most often hold the GIL, with their whole share of the time
    # With it, a line of the host's counts in the places and the shares only while the device has no work.
    device: DeviceFigures | None = None
    no_kernels: Label | None = None  # as in its evidence
    work: Work | None = None
    exchanges: Annotated[list[Exchange], Meta(max_length=8)] = []
    role: Role | None = None
    wait: Place | None = None  # where it waits most for another process, with the share of all such waits
    task: Place | None = None  # of a rank that does not train: from where it calls its model
    busy_share: Share = 0
