"""What is kept of one rank's trace: a Summary for the bucket, and a Digest of it for the diagnosis.

Both are stored, and sent by sidecars of any age, so fields are only ever added, with defaults. Times are microseconds.
"""

from operator import mul
from typing import Annotated

from msgspec import Meta, field
from msgspec.structs import astuple

from rankscope.records.base import Amount, Count, Label, Micros, Record, Row, Share
from rankscope.records.frame import Frame, Place

FORMAT_VERSION = 1
MAX_DIGEST_BYTES = 4000
SERIES_STEPS = 40
SERIES_TYPE = "<f2"  # numpy's name for the numbers of a Series
BY_KERNELS = "kernel"  # the step mark of a trace that has no operators
ANY_DEVICE = "device"  # the word for one that is no accelerator
XLA, NSYS, ASCEND = "xla", "nsys", "ascend"  # the profilers beside PyTorch's own
NO_WORK = IDLE, IN_NO_OPERATOR, IN_COLLECTIVES = "(idle)", "(outside any operator)", "(collectives)"  # in an OwnTime
LEFT_OUT = ""  # names the OwnTime of the longest among those that a list leaves out


class Phases(Row, frozen=True):
    """A step, with each moment counted once. On a GPU it is the device's time; when that idles, the host's phase."""

    data_loading: Micros = 0
    forward: Micros = 0  # and any operator outside the other phases
    backward: Micros = 0
    optimizer: Micros = 0
    collectives: Micros = 0  # waiting in them: what computation does not hide
    host: Micros = 0  # outside any operator

    @property
    def values(self) -> tuple[float, ...]:
        return self.data_loading, self.forward, self.backward, self.optimizer, self.collectives, self.host

    @property
    def total(self) -> float:
        return sum(self.values)

    @property
    def work(self) -> float:
        """All but the waiting for other ranks."""
        return self.total - self.collectives


PHASE_NAMES = ("data loading", "forward", "backward", "optimizer", "collectives", "outside any operator")
# A trace with no operators shows only whether the device computes. A phase with no name was not measured.
DEVICE_PHASE_NAMES = ("", "computing", "", "", "collectives", "idle")


class Step(Row, frozen=True):
    start: float  # Unix microseconds, by the node's clock
    phases: Phases


class Device(Record, frozen=True):
    """Lengths of unions of intervals, over the whole trace."""

    span_us: Micros
    busy_us: Micros
    compute_us: Micros
    comm_us: Micros
    overlap_us: Micros


class Tally(Row, frozen=True):
    name: Label
    count: Count
    us: Micros


class OwnTime(Row, frozen=True):
    """Of a mean step. Unlike tallies, the rows of a list never overlap."""

    name: Label | Count  # in a digest, a number is a place in its `kernels`
    us: Micros


class Collective(Row, frozen=True):
    kind: Label  # all_reduce, send, ...
    group: Label  # the same on all its members; empty if the trace does not say
    group_name: Label  # for people
    group_size: Count  # 0 if unknown
    bytes: Count  # of one call; 0 if unknown
    count: Count
    us: Micros


class Transfers(Row, frozen=True):
    """One process group's collectives, without sends and receives, step by step."""

    group: Label
    bus_bytes: Count  # of a mean step; 0 if unknown
    us: list[Count]  # in each step, hidden or not, and with the waiting for other ranks


class Launches(Record, frozen=True):
    """How well the host keeps the device fed."""

    kernels: Count
    mean_kernel_us: Micros
    gaps: Count  # between any two things on the device
    gap_us: Micros
    starved_us: Micros  # of a mean step: the device idles while the host is inside operators


class MemoryPeak(Record, frozen=True):
    device: Label
    allocated_bytes: Count
    reserved_bytes: Count


class Idle(Row, frozen=True):
    """Why the device does nothing, with each moment counted once."""

    host: Micros = 0  # the host is outside any operator for a long stretch
    between_operators: Micros = 0  # the same for a short one, as in the Python of a model's forward pass
    launches: Micros = 0  # the host is inside an operator, and the device's queue is empty
    data_loading: Micros = 0
    synchronization: Micros = 0  # the host waited for the device, and has to fill the queue again
    copies: Micros = 0  # the same for a large copy of pageable memory, and the staging of it
    allocator: Micros = 0
    queued: Micros = 0  # short gaps between kernels that were already launched
    other: Micros = 0  # as when a stream waits for an event

    @property
    def values(self) -> tuple[float, ...]:
        return astuple(self)

    @property
    def total(self) -> float:
        return sum(self.values)


class Loss(Row, frozen=True):
    """Work that could be cheaper. The figures are of a mean step."""

    reason: Label  # a FindingReason
    us: Micros  # what fixing it would gain
    count: Amount  # of the calls, copies or kernels at fault
    spent_us: Micros  # in them
    bytes: Amount  # that they move; 0 if they move none
    name: Label  # the operator, call or kernel that has most of it
    phases: Phases  # the idle time, and that of copies and collectives, which is a part of `us`
    where: Frame | None = None  # if the trace has Python's events


class Copies(Row, frozen=True):
    """In a mean step."""

    direction: Label  # HtoD, DtoH, DtoD, ...
    memory: Label  # the host's: pageable or pinned; empty if there is none, or the trace does not say
    count: Amount
    bytes: Amount
    us: Micros


class Products(Row, frozen=True):
    """The matrix products of one precision, in a mean step."""

    precision: Label
    flop: Amount
    us: Micros
    peak_tflops: Amount | None = None  # None for a GPU that is not in the table


class StepBreakdown(Record, frozen=True):
    """A mean step as the device spent it. The first three times and `idle` add up to it."""

    steps: Count  # that it is the mean of. With 0 the trace has no whole step, and this is its whole window.
    kernels_us: Micros
    copies_us: Micros  # that no kernel hides
    collectives_us: Micros  # that neither hides
    idle: Idle
    losses: Annotated[list[Loss], Meta(max_length=16)] = []  # the costliest first
    copies: Annotated[list[Copies], Meta(max_length=16)] = []
    products: Annotated[list[Products], Meta(max_length=16)] = []
    gpu: Label = ""

    @property
    def step_us(self) -> float:
        return self.kernels_us + self.copies_us + self.collectives_us + self.idle.total


class Bandwidth(Row, frozen=True):
    """The quickest call of a collective, which is the one that waited least for other ranks."""

    kind: Label
    group_size: Count  # 0 if unknown
    bytes: Count
    us: Micros


class Transport(Row, frozen=True):
    """What a rank moved over one kind of link in a mean step, as its library measured it: without any waiting."""

    name: Label  # RDMA, ...
    bytes: Amount
    us: Micros  # summed over its links, which may work side by side
    blocking_us: Micros  # the part of its collectives' own time that this took
    peer: Count | None = None  # the rank at the other end of its slowest link


class Annotation(Row, frozen=True):
    """One of the user's own record_function ranges, in a mean step, or in a window that has no step."""

    name: Label
    count: Amount
    host_us: Micros
    device_us: Micros  # of the work that was launched inside it


class Platform(Row, frozen=True):
    """Where a trace is from, if not from PyTorch's own profiler."""

    profiler: Label
    device: Label = "GPU"  # the word for it in a sentence
    has_phases: bool = True  # False if nothing in the trace tells the parts of a step apart
    busiest: Label = ""  # in a process with several devices: the one that works longest, whose figures these are
    ahead: Share = 0  # the part of that device's work which a typical one of the others does not have


class Summary(Record, frozen=True):
    events: int
    seconds: float  # from the first event to the last
    steps: list[Step]  # whole ones only
    step_mark: str | None = None  # the events that tell the steps apart
    rank: int | None = None
    world_size: int | None = None
    host: str | None = None
    damage: list[str] = []
    device: Device | None = None
    launches: Launches | None = None
    kernels: list[Tally] = []
    operators: list[Tally] = []  # each with the time of those that it calls
    collectives: list[Collective] = []
    memory: list[MemoryPeak] = []
    shape: str = ""  # equal on ranks whose backward passes have the same operators
    format_version: int = FORMAT_VERSION
    transfers: list[Transfers] = []  # the busiest groups first
    places: list[Place] = []  # from Python's events; the longest first
    breakdown: StepBreakdown | None = field(default=None, name="budget")
    bandwidths: list[Bandwidth] = []
    annotations: list[Annotation] = []
    unread_device: Label | None = None  # an accelerator whose events the trace has, but which are not read
    process: int | None = None  # its id, by which the windows of one worker are known
    lacks_device: bool = False  # True if the process has or uses a GPU, and the trace holds none of its events
    python_us: Micros = 0  # on a CPU: the median step's long stretches with no operator, those inside the model too
    platform: Platform | None = None
    transports: list[Transport] = []
    own_kernels: list[OwnTime] = []
    own_operators: list[OwnTime] = []

    @property
    def has_phases(self) -> bool:
        return _has_phases(self.step_mark, self.platform)

    @property
    def profiler(self) -> str:
        """Empty for PyTorch's own."""
        return self.platform.profiler if self.platform else ""


class Band(Row, frozen=True):
    """Steps with about the same amount of work."""

    steps: Annotated[int, Meta(ge=1, le=2**31)]
    mean: Phases


class Group(Row, frozen=True):
    """A process group that the rank used."""

    key: Label
    name: Label
    size: Count
    bytes: Count  # in all; 0 if unknown
    point_to_point: bool


class Series(Row, frozen=True):
    """Up to SERIES_STEPS consecutive steps."""

    start: Annotated[float, Meta(ge=-1e18, le=1e18)]  # of the first, as in Step
    unit_us: Count
    phases: Annotated[bytes, Meta(max_length=SERIES_STEPS * 12)]  # a row of Phases for each step, in units
    transfers: Annotated[list[Transfers], Meta(max_length=8)] = []  # of the first few of these steps


class Digest(Record, frozen=True):
    """At most MAX_DIGEST_BYTES of JSON. Its tallies and collectives are over `seconds`, like the summary's."""

    seconds: Annotated[float, Meta(ge=0, le=1e9)]
    bands: Annotated[list[Band], Meta(max_length=32)]  # from the most work to the least
    step_times: Annotated[list[Micros], Meta(max_length=32)] = []  # in order; means of neighbours if there are more
    groups: Annotated[list[Group], Meta(max_length=16)] = []
    shape: Label = ""
    damaged: bool = False
    device: Device | None = None
    launches: Launches | None = None
    kernels: Annotated[list[Tally], Meta(max_length=32)] = []  # or operators, where there is no device
    collectives: Annotated[list[Collective], Meta(max_length=16)] = []
    peak_bytes: Count | None = None
    world_size: Count | None = None
    step_mark: Label | None = None
    series: Series | None = None
    places: Annotated[list[Place], Meta(max_length=32)] = []
    breakdown: StepBreakdown | None = field(default=None, name="budget")
    bandwidths: Annotated[list[Bandwidth], Meta(max_length=16)] = []
    annotations: Annotated[list[Annotation], Meta(max_length=16)] = []
    unread_device: Label | None = None
    lacks_device: bool = False
    python_us: Micros = 0
    platform: Platform | None = None
    transports: Annotated[list[Transport], Meta(max_length=8)] = []
    own_kernels: Annotated[list[OwnTime], Meta(max_length=32)] = []
    own_operators: Annotated[list[OwnTime], Meta(max_length=32)] = []

    @property
    def profiler(self) -> str:
        """Empty for PyTorch's own."""
        return self.platform.profiler if self.platform else ""

    @property
    def has_phases(self) -> bool:
        return _has_phases(self.step_mark, self.platform)

    @property
    def device_word(self) -> str:
        return self.platform.device if self.platform else "GPU"

    @property
    def computes_on_cpus(self) -> bool:
        """XLA's work on CPUs is read as a device's, since the job does not wait for it."""
        return self.device is None or self.device_word == ANY_DEVICE

    @property
    def has_only_ranges(self) -> bool:
        """The job's own, which hold the Python between its operators too. What lies outside them is its other work."""
        return self.device is None and self.platform is not None and self.platform.profiler == NSYS

    @property
    def is_of_xla(self) -> bool:
        return self.platform is not None and self.platform.profiler == XLA

    @property
    def is_of_ascend(self) -> bool:
        return self.platform is not None and self.platform.profiler == ASCEND

    @property
    def steps(self) -> int:
        return sum(band.steps for band in self.bands)

    @property
    def mean(self) -> Phases:
        return mean_of(self.bands)


def _has_phases(step_mark: str | None, platform: Platform | None) -> bool:
    return platform.has_phases if platform else step_mark != BY_KERNELS


def phase_names(has_phases: bool) -> tuple[str, ...]:
    return PHASE_NAMES if has_phases else DEVICE_PHASE_NAMES


def mean_of(bands: list[Band]) -> Phases:
    weights = [band.steps for band in bands]
    steps, columns = sum(weights), zip(*[astuple(band.mean) for band in bands], strict=True)
    return Phases(*[sum(map(mul, column, weights)) / steps for column in columns])
