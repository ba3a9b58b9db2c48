"""What goes into a diagnosis, and what comes out. An Analysis is stored, so fields are only ever added."""

import msgspec

from rankscope.records.base import Record
from rankscope.records.frame import Where
from rankscope.records.gpu import GpuId
from rankscope.records.message import Message
from rankscope.records.open_enum import OpenEnum
from rankscope.records.summary import Digest, Phases

FORMAT_VERSION = 1
MAX_VERDICT_CHARACTERS = 600


class FindingType(OpenEnum):
    STRAGGLER = "Straggler"
    INPUT_BOUND = "InputBound"
    COMMUNICATION_BOUND = "CommunicationBound"
    LAUNCH_BOUND = "LaunchBound"
    HANG = "Hang"
    REGRESSION = "Regression"
    IMBALANCE = "Imbalance"
    STAGE_IMBALANCE = "StageImbalance"
    HOST_BOUND = "HostBound"
    SLOW_LINK = "SlowLink"
    INEFFICIENCY = "Inefficiency"
    CRASH = "Crash"
    DEVICE_FAULT = "DeviceFault"
    MEMORY_GROWTH = "MemoryGrowth"
    WASTED_STEPS = "WastedSteps"
    ROLE_BOUND = "RoleBound"


class FindingReason(OpenEnum):
    GARBAGE_COLLECTION = "GarbageCollection"
    CHECKPOINT = "Checkpoint"
    RECOMPILE = "Recompile"
    SEQUENCE_LENGTH = "SequenceLength"
    SYNCHRONIZATION = "Synchronization"
    PAGEABLE_COPY = "PageableCopy"
    ALLOCATOR_CHURN = "AllocatorChurn"
    UNFUSED_OPTIMIZER = "UnfusedOptimizer"
    UNFUSED_ATTENTION = "UnfusedAttention"
    NO_TENSOR_CORES = "NoTensorCores"
    SMALL_MESSAGES = "SmallMessages"
    GIL_CONTENTION = "GilContention"
    THROTTLED = "Throttled"
    NEVER_ARRIVES = "NeverArrives"
    MISMATCHED_COLLECTIVE = "MismatchedCollective"
    STUCK_WORKER = "StuckWorker"
    NEVER_EXITS = "NeverExits"
    SILENT = "Silent"
    VANISHED = "Vanished"
    DEVICE_STOPPED = "DeviceStopped"
    EXCEPTION = "Exception"
    SIGNAL = "Signal"
    EXIT_CODE = "ExitCode"
    OUT_OF_MEMORY = "OutOfMemory"
    ECC_ERROR = "EccError"
    LINK_ERROR = "LinkError"
    DEVICE_LOST = "DeviceLost"
    DEVICE_ERROR = "DeviceError"
    SHARED_DEVICE = "SharedDevice"
    NON_FINITE_LOSS = "NonFiniteLoss"
    SKIPPED_UPDATES = "SkippedUpdates"
    SKIPPED_BACKWARD = "SkippedBackward"
    UNEVEN_WORK = "UnevenWork"


class Cause(OpenEnum):
    DATA_LOADING = "DataLoading"
    COMPUTE = "Compute"
    OPTIMIZER = "Optimizer"
    HOST = "Host"
    COMMUNICATION = "Communication"  # of a regression; never of a straggler
    UNKNOWN = "Unknown"


class Fault(OpenEnum):
    """Whose fault a crash or a hang is."""

    CODE = "Code"
    DATA = "Data"
    LIMIT = "Limit"
    HARDWARE = "Hardware"
    CLUSTER = "Cluster"
    UNKNOWN = "Unknown"

    @property
    def retry_may_help(self) -> bool | None:
        """With no change to the job, though perhaps on another node."""
        if self in (Fault.HARDWARE, Fault.CLUSTER):
            return True
        return False if self in (Fault.CODE, Fault.DATA, Fault.LIMIT) else None


class Rank(Record, frozen=True):
    number: int
    digest: Digest
    inferred: bool = False  # True if the number was inferred from the order of the pods or the files
    pod: str | None = None
    node: str | None = None
    file: str | None = None  # its trace: relative to the run's folder, or as the user named it
    role: str = ""  # where the job has several
    mesh: str = ""  # its place on each axis

    def __str__(self) -> str:
        about = list(filter(None, ["inferred" * self.inferred, self.mesh]))
        about += [f"{key} {at}" for key, at in (("pod", self.pod), ("node", self.node)) if at]
        return f"rank {self.number}" + (f" ({', '.join(about)})" if about else "")


class Finding(Record, frozen=True, omit_defaults=True):
    type: FindingType
    message: str
    evidence: str
    next_step: str
    share: float | None = None  # of the job's time, which no other finding has; for a regression, the growth
    cause: Cause | None = None
    rank: int | None = None
    pod: str | None = None
    node: str | None = None
    reason: FindingReason | None = None
    where: Where | None = None  # the innermost frame of the user's own code
    # A rule's advice after its first sentence, which the verdict leaves out. The engine joins it to `next_step`.
    further: str = ""
    gpu: GpuId | None = None  # of the rank, if the fault lies in it
    fault: Fault | None = None  # of a crash or a hang
    role: str | None = None  # of its rank or its ranks, where the job has several


class OwnTimes(Record, frozen=True):
    """Parts of a step that do not overlap."""

    us: dict[str, float]
    others_us: float = 0  # a part that is not listed takes at most this long


class Profile(Record, frozen=True, omit_defaults=True):
    """A job's step, for comparing runs. It is that of the rank which waits least, since that one sets the pace."""

    ranks: int
    steps: int
    phases: Phases
    spread_us: float  # the standard error of the step time
    kernels: dict[str, float]  # microseconds in a step; operators, where there is no device
    on_cpus: bool = msgspec.field(default_factory=bool)  # from a factory, so that it is always written
    has_phases: bool = True  # False if the traces have no operators
    turns_us: float = 0  # of the time in collectives: waiting for whichever rank is late in that step
    turns_cause: Cause | None = None  # the phase in which that rank is late
    job_size: int = 0  # the number of ranks, captured or not; 0 in a run that did not store it
    is_sampled: bool = False  # the probes counted the steps, and only their total is known
    samples: float = 0  # that the whole job trains on in a step; 0 if that is unknown
    tokens: float = 0
    profiler: str = ""  # empty for PyTorch's own
    own_operators: OwnTimes | None = None
    own_kernels: OwnTimes | None = None
    own_lines: OwnTimes | None = None


class Baseline(Record, frozen=True):
    """The earlier run that a run was to be compared with."""

    name: str
    profile: Profile | None = None
    problem: str | None = None  # why it has no profile
    usual_steps_us: list[float] = []  # of the good runs of its schedule


class History(Record, frozen=True):
    """A job's step before and since it became slower, as its probe timed it with no profiler running."""

    before_us: float
    since_us: float


class Change(Record, frozen=True):
    name: str
    before_us: float | None  # None if it was not measured, as for a kernel that was not among that run's longest
    after_us: float | None

    @property
    def change_us(self) -> float | None:
        return None if self.before_us is None or self.after_us is None else self.after_us - self.before_us


class ThroughputChange(Record, frozen=True):
    unit: str  # samples or tokens
    before: float  # a second
    after: float


class Contribution(Record, frozen=True):
    name: str
    before_us: float | None  # None if that run does not list it, and for the rest
    after_us: float | None
    change_us: float  # if a run does not list it, the least that it can be


class Explanation(Record, frozen=True):
    """Each list adds up to the change of the step, and ends with the rest. It is empty if a run does not show those."""

    operators: list[Contribution]
    kernels: list[Contribution]
    lines: list[Contribution]


class Comparison(Record, frozen=True):
    baseline: str
    step: Change
    phases: list[Change]
    kernels: list[Change]  # the largest changes first
    throughput: ThroughputChange | None = None
    explanation: Explanation | None = None


class Analysis(Record, frozen=True):
    verdict: str
    findings: list[Finding]  # the gravest first
    profile: Profile | None = None  # None if there is too little data
    comparison: Comparison | None = None
    notes: list[str] = []  # what limits the answer
    format_version: int = FORMAT_VERSION
    # In place of `profile`, for a run that is answered from samples.
    sampled_profile: Profile | msgspec.UnsetType = msgspec.UNSET
    lost_share: float | msgspec.UnsetType = msgspec.UNSET  # of the job's time, with every fault fixed
    note_parts: list[list[Message]] = []  # of each note

    @property
    def known_lost_share(self) -> float | None:
        return None if self.lost_share is msgspec.UNSET else self.lost_share


def read_analysis(data: bytes) -> Analysis:
    try:
        return msgspec.json.decode(data.decode("utf-8-sig"), type=Analysis)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"This is not an analysis that this release can read: {error}.") from None
