"""What a sidecar tells of a watched pod. It is part of the protocol, and stored, so fields are only ever added."""

from typing import Annotated

from msgspec import Meta

from rankscope.records.base import Amount, Count, Label, Record, Row
from rankscope.records.frame import Frame
from rankscope.records.gpu import GpuId
from rankscope.records.gpu_health import GpuHealth
from rankscope.records.gpu_memory import GpuMemory
from rankscope.records.growth import Growth, Peers
from rankscope.records.job_identity import JobIdentity
from rankscope.records.probe_evidence import Moment
from rankscope.records.roles import Role
from rankscope.records.wasted_steps import BadRun

RankNumber = Annotated[int, Meta(ge=0, le=2**24)]


class Steps(Row, frozen=True):
    """One step, or several quick ones in a row."""

    end: Moment
    seconds: Annotated[float, Meta(gt=0, le=1e7)]
    count: Annotated[int, Meta(ge=1, le=2**31)] = 1
    is_captured: bool = False  # a capture was going on, which costs time
    is_first: bool = False  # of a new process, or of another kind of step
    work: Amount | None = None  # the tokens, or else the samples, of one rank in each

    @property
    def start(self) -> float:
        return self.end - self.seconds


class Lead(Row, frozen=True):
    """From the end of a step to a mark in the next, without the longest fifth."""

    seconds: Moment
    variance: Moment  # of one step's


class OnTheDevice(Row, frozen=True):
    """What a rank's host adds to the times of its device, in seconds of a step."""

    # Until each mark of its Arrival: the most that the device can have idled, with its host still on the way.
    idle: Annotated[list[Moment], Meta(max_length=8)]
    loading: Moment  # the same while the host waited for batches
    busy: Moment  # the least for which the device had work queued, over the whole step


Destinations = Annotated[tuple[int, ...], Meta(max_length=128)]  # ranks; -1 stands for any that are not known


class Arrival(Row, frozen=True):
    """How soon a rank reached the places at which ranks may wait for one another."""

    rank: RankNumber
    steps: Annotated[int, Meta(ge=1, le=2**31)]
    # To its first batch, backward pass and collective; the time in its optimizer; and to its last gradient under DDP.
    leads: Annotated[list[Lead | None], Meta(max_length=8)]
    device: OnTheDevice | None = None  # then the leads are the device's, and not the host's
    gpu: GpuId | None = None
    # Only of a rank that calls `send` or `recv`: its leads without its waits in those, and the ranks that it sends to.
    own_leads: Annotated[list[Lead | None], Meta(max_length=8)] = []
    sends_to: Destinations = ()


class Holdout(Row, frozen=True):
    """A rank that stands still, and waits neither for its peers nor for its device."""

    rank: RankNumber
    line: Frame | None = None  # of the job's own code


LOADER_WAIT = "loaderWait"  # a gauge: the share of its time that a rank waits for batches
GPU_READINGS, CELSIUS, CLOCK_MHZ = "gpu", "celsius", "clockMhz"  # a gauge, and what its samples are of


class Sample(Row, frozen=True):
    """One reading of a gauge."""

    value: Annotated[float, Meta(ge=-1e30, le=1e30)]
    of: Label = ""  # such as a device, where the gauge reads several things
    growth: Growth | None = None
    peers: Peers | None = None
    run: BadRun | None = None


class Caught(Record, frozen=True, omit_defaults=True):
    """An exception that the job handled just before its end. It explains a failure, and is none by itself."""

    exception: Label
    message: Annotated[str, Meta(max_length=1000)] = ""
    stack: Annotated[list[Frame], Meta(max_length=64)] = []


MAX_OUTPUT_CHARACTERS = 3000
OF_ITS_LIMIT, OF_THE_NODE, NO_MEMORY_KILL = "limit", "node", "none"  # whose memory the kernel has killed a process for


class Ending(Record, frozen=True, omit_defaults=True):
    """How a trainer's process ended."""

    at: Moment
    container: Label
    pid: Count
    rank: RankNumber | None = None
    step: Count | None = None
    was_killed: bool = False  # it did not go through Python's exit
    exit_code: Annotated[int, Meta(ge=-255, le=255)] | None = None  # or minus the number of a signal
    exception: Label = ""
    message: Annotated[str, Meta(max_length=1000)] = ""
    stack: Annotated[list[Frame], Meta(max_length=64)] = []  # of the exception, exit or signal; the outermost first
    is_out_of_memory: bool = False  # by Kubernetes' word
    born: Moment = 0  # when it imported torch
    was_stopped: bool = False  # it, or its launcher, had been interrupted or told to stop
    may_be_a_helper: bool = False  # nothing showed that it trains, so it counts only if its container fails with it
    gpu: GpuId | None = None
    health: GpuHealth | None = None  # its last reading, if that may explain the ending
    gpu_memory: GpuMemory | None = None  # from the whole of its message, if the GPU ran out
    caught: Caught | None = None
    is_stuck: bool = False  # it lives on, and waits for its peers as it cleans up
    is_on_a_signal: bool = False  # its own handler of SIGTERM or SIGINT has exited
    is_in_a_native_thread: bool = False  # the fatal signal; `stack` is then where Python was meanwhile
    worker_stack: Annotated[list[Frame], Meta(max_length=64)] = []  # of a loader's worker, at its fatal signal
    worker_signal: Annotated[int, Meta(ge=0, le=64)] = 0
    memory_kill: Label = ""  # by its cgroup's counters, if those could be read
    sent: tuple[Label, Count] | None = None  # the shape and the bytes of the tensor in the collective that it ended in
    collectives: Count | None = None  # that it had begun in the default group
    world_size: Count | None = None
    output: Annotated[str, Meta(max_length=MAX_OUTPUT_CHARACTERS)] = ""  # its last lines, if it has files of its own
    role: Role | None = None


class Eviction(Record, frozen=True):
    """The kubelet's words for why it has ended a pod, as for disk, memory, a deadline or the node's shutdown."""

    reason: str
    message: str


class LastWords(Record, frozen=True, omit_defaults=True):
    """A sidecar's termination message: the failures that no controller has dealt with, and the job that it was in."""

    endings: Annotated[list[Ending], Meta(max_length=32)]
    job: JobIdentity | None = None
