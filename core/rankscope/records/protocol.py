"""The messages between a sidecar and the controller: JSON, one to a WebSocket frame.

Sidecars run for weeks and outlive controllers. So a field is never removed or given a new meaning, a new field has a
default, and both sides ignore fields and kinds of message that they do not know. An outcome that they do not
know is a problem, and keeps its name.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from rankscope.records.gpu_health import RankGpu
from rankscope.records.job_identity import JobIdentity
from rankscope.records.message import Message
from rankscope.records.outcomes import Outcome
from rankscope.records.phases import MAX_SPANS, Sampled, Span
from rankscope.records.pulses import LOADER_WAIT, Arrival, Ending, Holdout, Sample, Steps
from rankscope.records.roles import MAX_ROLES, Axes, PodRole, Role

VERSION = 1
OLDEST_VERSION = 1
PATH = "/agent"
VERSION_HEADER = "Rankscope-Protocol"
TICKET_HEADER = "Rankscope-Ticket"

XPLANE = ".xplane.pb"
RANK_SUMMARY = ".summary.json"  # stands for a rank's part of a file that only its own profiler can read
SUMMARY_COLLECTOR = "summary"  # marks an upload that is derived, and that no profiler wrote
SAMPLES_COLLECTOR = "samples"  # a rank's stack samples, which stand in for a trace that the job could not afford
PROBE_COLLECTOR = "probe"  # likewise, for the probe's evidence

NO_SUCH_RUN = "the controller has no such run."  # an Answer's error

DEFAULT_SECONDS = 5.0
# Kineto looks at a request on a one-second tick, and drops it unless the whole warm-up still fits after that.
TICK_SECONDS = 1.03
# With half as long again for the answer, a frozen controller is left by the time that a standby has taken over.
HEARTBEAT_SECONDS = 8.0
MAX_MESSAGE_BYTES = 1 << 20
PART_BYTES = 8 << 20  # of an upload: a multiple of 256 KiB, for GCS, and at least 5 MiB, for S3
MAX_DATA_CHARACTERS = 64 << 10
MAX_PROCESSES = 256  # of one pod
MAX_SIGNED_ALSO = 64
MAX_ARTIFACTS = 4096  # of one pod in one run
MAX_STEPS = 4096  # that a sidecar remembers
MAX_ENDINGS = 32
MAX_TEXT_CHARACTERS = 4000
MAX_WARNINGS = 64  # of one collector
MAX_CAPTURES = 32  # that a sidecar remembers

Name = Annotated[str, Meta(max_length=400)]
Text = Annotated[str, Meta(max_length=MAX_TEXT_CHARACTERS)]
Seconds = Annotated[float, Meta(ge=0, le=1e10)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Rank = Annotated[int, Meta(ge=0, le=2**24)]


class Value(Struct, rename="camel", omit_defaults=True, frozen=True):
    pass


class Envelope(Value, tag_field="type", tag=True, frozen=True):
    """What one WebSocket frame holds."""


class Grant(Value, frozen=True):
    """The right to write one object, or one part of it."""

    url: str
    headers: dict[str, str] = {}
    resumable: bool = False  # a GCS session, which takes an object of any size in chunks

    def __repr__(self) -> str:
        return "Grant(...)"


class Process(Value, frozen=True):
    """A process that can be asked to capture, or the launcher of such processes."""

    container: Name
    pid: Count
    is_child: bool = False  # of another that polls, as a rank is of torchrun
    poll_seconds: Seconds = 1.0
    has_probe: bool = False
    expects_steps: bool = False  # it has made steps, or has an optimizer
    step: Count | None = None  # how many it has made
    step_age: Seconds = 0  # how long ago the last one ended
    step_seconds: Seconds | None = None
    group_rank: tuple[Rank, Rank] | None = None  # with the world size, where its environment does not tell it


class Problem(Value, frozen=True):
    outcome: Outcome
    detail: Text = ""
    detail_parts: list[Message] = []


class Trainer(Value, frozen=True):
    """A process that holds a rank, or may."""

    container: Name
    pid: Count
    idle: bool = False  # it ran no operator in the window
    rank: Rank | None = None
    rank_source: Name | None = None
    world_size: Rank | None = None
    role: Role | None = None
    axes: Axes = ()


class Upload(Value, frozen=True):
    """A file that reached the bucket."""

    name: Name  # below the pod's folder
    collector: Name
    bytes: Count
    sha256: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
    container: Name | None = None
    pid: Count | None = None
    damaged: bool = False
    digest: Text | None = None  # of a trace: a Digest as JSON, so that a bad one cannot spoil the report
    method: Name | None = None  # of a torch trace: daemon or torch.profiler


class CollectorResult(Value, frozen=True):
    collector: Name
    problems: Annotated[list[Problem], Meta(max_length=64)] = []  # the gravest first
    warnings: Annotated[list[Text], Meta(max_length=MAX_WARNINGS)] = []
    trainers: Annotated[list[Trainer], Meta(max_length=MAX_PROCESSES)] = []
    ended_in_window: bool = False  # a trainer did
    data: Annotated[str, Meta(max_length=MAX_DATA_CHARACTERS)] | None = None  # for the controller's part in it
    opened: Seconds | None = None  # when a window by steps did, by the node's clock
    warning_parts: list[list[Message]] = []  # of each warning


# From the controller.


class Pong(Envelope, frozen=True):
    sent: float
    now: float
    heartbeat_seconds: float = HEARTBEAT_SECONDS  # of silence, after which the agent pings again
    ticket: str = ""  # for TICKET_HEADER, with which the next controller need not have its token reviewed


class Probe(Envelope, frozen=True):
    """Asks for a State."""


class Plan(Envelope, frozen=True):
    """Starts a run. It is answered with a Progress or PodReport if known, so sending it again is safe."""

    run: str
    start: float  # Unix seconds, by the controller's clock
    seconds: float
    warmup: float
    collectors: dict[str, dict[str, Any]]
    steps: int | None = None
    grants: dict[str, Grant] = {}  # by name: enough to deliver with no controller
    storage_ca: str | None = None
    storage_limit: int | None = None  # the pod's limit of ephemeral storage, in bytes
    pod: str = ""
    report_name: str = "report.json"
    leads_node: bool = False  # true for one pod of the run on each node
    launcher_levels: int = 0  # how many levels of polling processes the pod's command shows to be launchers
    upload_timeout: float = msgspec.field(default=300, name="patience")  # how long an upload is tried without progress
    # These five are for the probe.
    first_step: int | None = None  # a window by steps opens at the end of the step with this number
    stretch_seconds: float = 0  # how long a window by time may last while it holds too few steps
    memory_bytes: int = 0  # of events, after which a trace of two whole steps ends; 0 for the whole window
    is_automatic: bool = False  # a watch began it, and no person
    pods_on_the_node: int = 1  # of this run, which share the node's free memory
    unsigned: list[str] = []  # names whose grants would have delayed the start, to be asked for before they are needed
    known_ranks: list[Trainer] = []  # for py-spy, which can read only a process's environment

    @property
    def timed_seconds(self) -> float:
        """The window of a collector that cannot count steps."""
        return DEFAULT_SECONDS if self.steps else self.seconds


class Watch(Envelope, frozen=True):
    """Asks for Pulses, until the connection ends or another Watch comes."""

    seconds: float  # between two of them; 0 for none
    steps_after: float | None = None  # also send the steps that ended after this time, by the controller's clock
    stored_until: float = 0  # the endings up to this time have been dealt with
    remembers: bool = False  # the spans, captures and GPUs that it was told, so they need not be told again


class Trust(Envelope, frozen=True):
    """The controller's CA has been replaced. From now on, only this one is to be trusted."""

    ca: str


class Answer(Envelope, frozen=True):
    id: int
    grant: Grant | None = None
    upload_id: str | None = None
    error: str | None = None
    final: bool = False  # asking again will not help
    also: dict[str, Grant] = {}  # by name


# From the sidecar.


class Hello(Envelope, frozen=True):
    """Opens a connection, and is sent again when the pod's ranks have named another job."""

    version: Name
    job: JobIdentity | None = None


class Ping(Envelope, frozen=True):
    """Measures the offset between the two clocks."""

    sent: float


class State(Envelope, frozen=True):
    processes: Annotated[list[Process], Meta(max_length=MAX_PROCESSES)] = []
    trainer_age: Seconds = 0  # the least, over the containers, of the age of the first trainer process
    problem: Problem | None = None  # with torch
    running: Name | None = None  # the run that it is working on


class Pulse(Envelope, frozen=True):
    """How a watched pod's trainers are doing. Times are by the controller's clock."""

    ranks: Annotated[int, Meta(ge=0, le=MAX_PROCESSES)] = 0  # that are alive
    trains: bool = False  # one has an optimizer, and does not wait for its user or for requests
    sign_at: Seconds = 0  # when the last of them showed progress
    step_seconds: Seconds | None = None
    longest_pause: Seconds = 0
    steps: Annotated[list[Steps], Meta(max_length=MAX_STEPS)] = []
    arrivals: Annotated[list[Arrival], Meta(max_length=MAX_PROCESSES)] = []  # over the steps since the last Pulse
    endings: Annotated[list[Ending], Meta(max_length=MAX_ENDINGS)] = []
    is_terminating: bool = False
    loading: Annotated[float, Meta(ge=0, le=1)] | None = None  # from a sidecar with no gauges
    is_idle: bool = False  # all its ranks wait for their user, or for requests
    has_probe: bool | None = (
        None  # one reports, or has trained, other than a launcher's; None from a sidecar that does not tell
    )
    captures: Annotated[list[tuple[Seconds, Seconds]], Meta(max_length=MAX_CAPTURES)] = []  # from when until when
    attached_at: Seconds = 0  # since when a capture has left a profiler attached to one of its ranks
    gauges: Annotated[dict[Name, Annotated[list[Sample], Meta(max_length=MAX_PROCESSES)]], Meta(max_length=32)] = {}
    gpus: Annotated[list[RankGpu], Meta(max_length=MAX_PROCESSES)] | None = None  # only when their troubles change
    # These tell a hang where no rank has an optimizer, or one is busy, or the script has ended.
    is_blocked: bool = False  # one waits for its peers, a lock file or a download
    serves: bool = False  # one waits for its user, or for requests
    is_exiting: bool = False  # each has come to the end of its script
    advanced_at: Seconds = 0  # like `sign_at`, without those that only compute; 0 if it is the same
    waiting_since: Seconds = 0  # of the first that waits for its peers
    longest_wait: Seconds = 0  # the longest pause that such a rank has come back from
    world_size: Rank = 0
    spans: Annotated[list[Span], Meta(max_length=MAX_SPANS)] = []  # that have ended; all again after each order
    going_on: Annotated[list[Span], Meta(max_length=MAX_SPANS)] = []
    usual_wait: Seconds = 0  # each trainer waits at a place where it has come back from a wait this long
    sampled: Annotated[list[Sampled], Meta(max_length=MAX_PROCESSES)] = []
    devices: Annotated[int, Meta(ge=0, le=MAX_PROCESSES)] = 0  # the GPUs that its ranks train on
    sent_at: Seconds = 0  # a controller that is behind reads it much later
    # None unless all its ranks stand still, and each one's probe has told where.
    holdouts: Annotated[list[Holdout], Meta(max_length=MAX_PROCESSES)] | None = None
    # Where a pod has trainers beside other roles, all of the above but `ranks`, `devices` and `gpus` is the trainers'.
    roles: Annotated[list[PodRole], Meta(max_length=MAX_ROLES)] = []

    @property
    def loader_wait(self) -> float:
        """The most of its time that a rank waits for batches."""
        return max((sample.value for sample in self.gauges.get(LOADER_WAIT, ())), default=self.loading or 0)


class Progress(Envelope, frozen=True):
    """The window has closed and files are on their way. Sent again during long work, to put the deadline off."""

    run: Name
    upload_error: Text | None = None  # while uploads fail and are tried again; empty once they work again


class PodReport(Envelope, frozen=True, tag="Report"):
    """What an agent delivered in a run, and what went wrong."""

    run: Name
    results: Annotated[list[CollectorResult], Meta(max_length=16)]
    uploads: Annotated[list[Upload], Meta(max_length=MAX_ARTIFACTS)] = []
    clock_offset: Annotated[float, Meta(ge=-1e10, le=1e10)] = 0  # the controller's clock less the node's
    closed: Seconds | None = None  # when the window closed, by the controller's clock
    terminating: bool = False  # the pod was on its way out
    version: Name = ""
    ended: Annotated[list[Ending], Meta(max_length=MAX_ENDINGS)] = []  # trainers, during the run; times as in a Pulse


class Request(Envelope, frozen=True):
    """Something about one of the pod's own files, to be answered with an Answer."""

    id: Count
    run: Name
    name: Name


class Sign(Request, frozen=True):
    also: Annotated[list[Name], Meta(max_length=MAX_SIGNED_ALSO)] = []  # the Answer may leave some out


class BeginParts(Request, frozen=True):
    pass


class SignPart(Request, frozen=True):
    upload_id: Text
    number: Annotated[int, Meta(ge=1, le=10_000)]


class FinishParts(Request, frozen=True):
    upload_id: Text
    etags: Annotated[list[Name], Meta(min_length=1, max_length=10_000)]


FromController = Pong | Probe | Plan | Answer | Watch | Trust
FromSidecar = Hello | Ping | State | Pulse | Progress | PodReport | Sign | BeginParts | SignPart | FinishParts

encode = msgspec.json.Encoder().encode
_from_controller = msgspec.json.Decoder(FromController)
_from_sidecar = msgspec.json.Decoder(FromSidecar)


class ProtocolError(Exception):
    pass


def _decode(decoder: "msgspec.json.Decoder[Any]", data: bytes) -> Any:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if str(error).startswith("Invalid value") and str(error).endswith("at `$.type`"):
            return None
        raise ProtocolError(str(error)[:200]) from None


def decode_from_controller(data: bytes) -> FromController | None:
    """None for a kind of message that a later release added."""
    message: FromController | None = _decode(_from_controller, data)
    return message


def decode_from_sidecar(data: bytes) -> FromSidecar | None:
    message: FromSidecar | None = _decode(_from_sidecar, data)
    return message


def trace_name(container: str, pid: int, is_of_xla: bool = False) -> str:
    return f"@xla/{container}-{pid}{XPLANE}" if is_of_xla else f"{container}-{pid}.pt.trace.json.gz"
