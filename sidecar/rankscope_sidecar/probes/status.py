"""What a probe says of its process, and which processes that shows to be trainers. No I/O."""

from collections.abc import Collection
from typing import Annotated

from msgspec import Meta, Struct

from rankscope.records.frame import Frame
from rankscope.records.gpu import GpuId
from rankscope.records.gpu_health import GpuHealth
from rankscope.records.protocol import Count, Name, Rank, Seconds, Text
from rankscope.records.pulses import Destinations
from rankscope.records.roles import Axes
from rankscope.records.step_marks import StepMarks
from rankscope.records.work import Work
from rankscope.storage.manifest import RankSource

VERSION = 1  # of the channel

_Large = Annotated[int, Meta(ge=0, le=2**53)]


class Raised(Struct, rename="camel", frozen=True):
    exception: Name = ""
    message: Text = ""
    stack: Annotated[list[Frame], Meta(max_length=64)] = []
    traceback: str = ""  # of a child, or of a loader's worker


class Goodbye(Raised, frozen=True):
    """Empty unless the process ends with an exception or calls an exit, whose stack and message it then has."""

    child_pid: int | None = None  # the exception only tells of this child's
    exit_code: Annotated[int, Meta(ge=0, le=255)] = 0
    caught: Raised | None = None
    is_on_a_signal: bool = False
    is_stuck: bool = False
    sent: tuple[Name, Count] | None = None
    collectives: Count | None = None
    output: str = ""
    was_stopped: bool = False  # the exception is that of Ctrl-C or of a signal, or came while it was handled


class Holdings(Struct, rename="camel", frozen=True):
    """One reading, in bytes or in files. Workers are all the processes below a rank, other than ranks."""

    number: _Large = 0
    host: _Large = 0
    workers: _Large = 0  # without what they share with the rank
    host_room: _Large | None = None
    has_limit: bool = False  # the room is its cgroup's, and not the machine's
    device: _Large = 0
    device_room: _Large = 0
    shm: _Large = 0  # of the whole /dev/shm
    own_shm: _Large = 0
    shm_room: _Large = 0
    files: _Large = 0
    worker_files: _Large = 0  # of the one that has most
    files_limit: _Large = 0


class Sight(Struct, rename="camel", frozen=True):
    """Of the training thread. Another thread's turning point has no stack."""

    at: Seconds
    stack: Annotated[tuple[Frame, ...], Meta(max_length=128)] = ()  # the outermost frame first
    loop_depth: Annotated[int, Meta(ge=0, le=256)] = 0  # how many frames it shares with its first optimizer's step
    is_save: bool = False  # `torch.save` begins to write a model
    is_no_grad: bool = False  # where that is known at once
    has_work: bool | None = None  # its device
    cpu_seconds: Seconds = 0
    written_bytes: Count = 0
    loops: Count = 0  # of the job's own code, around the call of its model
    inner_loops: Count = 0  # those that are not around its optimizer's step
    source: Count | None = None  # the rank that a broadcast comes from


class BadSteps(Struct, rename="camel", frozen=True):
    start: Seconds
    first_step: _Large
    last_step: _Large
    good_step: Annotated[int, Meta(ge=-1, le=2**53)]
    looks: _Large
    end: Seconds | None = None


class Learning(Struct, frozen=True):
    """The latest runs of steps that teach nothing."""

    losses: Annotated[tuple[BadSteps, ...], Meta(max_length=8)] = ()
    updates: Annotated[tuple[BadSteps, ...], Meta(max_length=8)] = ()
    passes: Annotated[tuple[BadSteps, ...], Meta(max_length=8)] = ()  # backward ones, which it skips


class Wait(Struct, frozen=True):
    stack: Annotated[list[Frame], Meta(max_length=64)] = []
    sent: tuple[Name, Count] | None = None
    collectives: Count | None = None


class ProbeStatus(Struct, rename="camel", frozen=True):
    version: int
    pid: Annotated[int, Meta(ge=1, le=2**31)]
    error: Name | None = None  # that has switched the probe off
    ancestors: Annotated[tuple[int, ...], Meta(max_length=64)] = ()  # the nearest first
    born: Seconds = 0  # when it imported torch or JAX, or was forked
    started: Seconds = 0  # when its process did
    is_launcher: bool = False
    is_worker: bool = False  # of a DataLoader
    group_rank: tuple[Rank, Rank] | None = None  # with the world size
    environment_rank: tuple[int, int | None] | None = None
    job_flags: Text = ""  # of a launcher: those that name its rendezvous
    job_variables: Annotated[dict[Name, Name], Meta(max_length=32)] = {}
    has_optimizer: bool = False
    runs_xla: bool = False  # through JAX or PyTorch/XLA
    step_source: Name | None = None
    step: Count | None = None
    step_at: Seconds = 0
    step_seconds: Seconds | None = None
    first_step_at: Seconds = 0
    plain_seconds: Seconds = 0  # of a step with no pause in it
    step_order: Count = 0  # tells one source of steps from another of its kind
    new_steps: Annotated[tuple[StepMarks, ...], Meta(max_length=64)] = ()  # since its last status, if it is watched
    device_step: tuple[Count, Seconds] | None = None  # the latest that its device was seen to end, and when
    has_sends: bool = False
    sends_to: Destinations = ()
    sample: Sight | None = None
    turning_points: Annotated[tuple[Sight, ...], Meta(max_length=4)] = ()  # since then: saves, and loaders that began
    taken_states: Annotated[tuple[Sight, ...], Meta(max_length=4)] = ()  # and where it took its model's state
    no_grad_at: Seconds = 0  # its samples from this time on had autograd off
    sign_at: Seconds = 0  # when it last showed progress
    longest_pause: Seconds = 0  # between two such signs
    waits_for: Name | None = None  # debugger, user or requests, if that is why it makes no progress
    blocked_on: Name | None = None  # peers, lock, download or exit, if that is why
    advanced_at: Seconds = 0  # in a pause, when it last did more than compute
    is_settled: bool = False  # it is in a pause, and is no short check
    may_block_until: Seconds = 0  # if it falls silent before this time, our profiler holds it up
    failures: Annotated[tuple[tuple[int, int], ...], Meta(max_length=64)] = ()  # its children's PIDs and exit codes
    failed_outputs: Annotated[tuple[tuple[int, str], ...], Meta(max_length=4)] = ()  # the last lines of such children
    memory_kill: Name | None = None
    ending: Goodbye | None = None
    wait: Wait | None = None  # where it is, once it has been asked because a peer's collective has failed
    stem: Name = ""  # of the last order that it took
    wants_request: bool = False  # its Kineto has had a step, and so will not go by its own clock
    closed: Seconds | None = None  # when that order's window closed
    is_profiler_attached: bool = False  # a capture has left CUPTI attached, so the job may stay slower
    gpu: GpuId | None = None
    health: GpuHealth | None = None
    holdings: Holdings | None = None
    work: Work | None = None  # in the steps since its last status that had new ones
    learning: Learning | None = None  # if it sees the loss, or a GradScaler
    axes: Axes = ()
    actor: Name = ""  # its class, in Ray
    sending: Sight | None = None  # where a trainer has lately broadcast or sent a tensor

    @property
    def slurm_job(self) -> str | None:
        return self.job_variables.get("SLURM_JOB_ID")

    @property
    def rank(self) -> tuple[int | None, int | None, RankSource | None]:
        """With the world size."""
        if self.group_rank and self.group_rank != self.environment_rank:
            return *self.group_rank, RankSource.PROCESS_GROUP
        if self.environment_rank and all(0 <= (number or 0) <= 2**24 for number in self.environment_rank):
            return *self.environment_rank, RankSource.ENVIRONMENT
        return None, None, None


def is_started_by_a_launcher(ancestors: tuple[int, ...], statuses: Collection[ProbeStatus]) -> bool:
    """With at most programs between them that have not imported torch, such as a shell."""
    by_pid = {status.pid: status for status in statuses}
    return next((by_pid[pid].is_launcher for pid in ancestors if pid in by_pid), False)


def sure_trainers(statuses: Collection[ProbeStatus]) -> list[ProbeStatus]:
    """Of one container. An evaluation or a health check beside a trainer is none."""
    others = [status for status in statuses if not status.is_launcher and not status.is_worker]
    trainers = [
        status
        for status in others
        if status.group_rank
        or status.blocked_on == "peers"
        or status.step_source in ("optimizer", "collectives")
        or is_started_by_a_launcher(status.ancestors, statuses)
    ]
    # A process that writes a trainer's checkpoints in the background has a group of its own.
    stepping = {status.pid for status in trainers if status.step_source == "optimizer"}
    trainers = [status for status in trainers if status.has_optimizer or stepping.isdisjoint(status.ancestors)]
    pids = {status.pid for status in trainers}
    above = {pid for status in trainers for pid in status.ancestors}
    # One that has made no step yet may be in its first. Above or below a trainer, it has only loaded a checkpoint.
    starting = [
        status
        for status in others
        if status.has_optimizer and status.pid not in pids | above and pids.isdisjoint(status.ancestors)
    ]
    found = [*trainers, *starting] or [status for status in others if status.step_source]
    ranks = {status.rank[0] for status in found}
    return found + [status for status in _before_their_group(others) if status.rank[0] not in ranks]


def _before_their_group(statuses: Collection[ProbeStatus]) -> list[ProbeStatus]:
    """Those that mpirun, srun or an operator has started as ranks. Their children have the same variables."""
    pids = {status.pid for status in statuses}
    ranked = (status for status in statuses if status.is_settled and (status.rank[1] or 0) > 1)
    return [status for status in ranked if pids.isdisjoint(status.ancestors)]


def to_ask(statuses: Collection[ProbeStatus]) -> list[ProbeStatus]:
    """Where none shows that it trains, any may be running a model, and only its trace can tell."""
    return sure_trainers(statuses) or [status for status in statuses if not status.is_launcher and not status.is_worker]
