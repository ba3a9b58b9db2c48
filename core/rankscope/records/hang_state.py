"""Where each rank is while a job makes no step: its stack, and its collectives as torch's flight recorder has them.

It is stored, and sent by sidecars of any age, so fields are only ever added, with defaults.
"""

from typing import Annotated

from msgspec import Meta

from rankscope import thresholds
from rankscope.records.base import Count, Label, Record
from rankscope.records.frame import Frame, Place
from rankscope.records.gpu import GpuId
from rankscope.records.gpu_health import GpuHealth
from rankscope.records.probe_evidence import Moment
from rankscope.records.roles import Role

KEY = "standstill"  # of this evidence in a run, beside the collectors' names
STACKS = "standstillStacks"  # beside it in a run's evidence, each stack once, by its name
MAX_GROUPS = 64
MAX_SPANS = 256
MAX_RANKS = 1 << 20

SHORT_WINDOW_SECONDS = 2  # so short a window outlasts no pause. Only the whole job can tell whether that one is usual.

RankNumber = Annotated[int, Meta(ge=0, lt=MAX_RANKS)]
Span = tuple[RankNumber, Annotated[int, Meta(ge=0, le=MAX_RANKS)], Annotated[int, Meta(ge=1)]]  # as for `range`
Stack = Annotated[list[Frame], Meta(max_length=64)]  # the outermost first


class Call(Record, frozen=True, omit_defaults=True):
    """A collective, a send or a receive."""

    group: Label
    kind: Label
    number: Count  # among the group's collectives
    is_open: bool = True  # gloo also closes one that has timed out
    sizes: Label = ""
    peer: RankNumber | None = None  # of a send or a receive, by its place in the group
    is_direct: bool = False  # True for a send or a receive
    is_usual: bool = False  # the rank makes such a call regularly


class GroupState(Record, frozen=True, omit_defaults=True):
    """A process group, as one of its members sees it."""

    name: Label  # the same on all members
    description: Label = ""
    members: Annotated[list[Span], Meta(max_length=MAX_SPANS)] = []  # empty if unknown
    entered: Count | None = None  # the number of the last collective that it called
    first_open: Count | None = None  # and of the first that has not ended
    counter: Count | None = None  # like `entered`, but sends and receives raise it too


class DeviceState(Record, frozen=True, omit_defaults=True):
    """How far a rank's device has come through the marks that its host has queued."""

    has_work: bool | None = None
    # A mark has a kind, a step, and a number among those of its kind in that step.
    reached: Annotated[dict[Label, tuple[Count, Count]], Meta(max_length=16)] = {}  # the latest of each kind
    next: tuple[Label, Count, Count] | None = None
    is_marked: bool = False  # in every step

    def has_passed(self, mark: tuple[str, int, int]) -> bool:
        kind, step, number = mark
        is_in_a_later_step = any(reached[0] > step for reached in self.reached.values())
        return is_in_a_later_step or self.reached.get(kind, (0, 0)) >= (step, number)


class Blocker(Record, frozen=True, omit_defaults=True):
    """What a thread waits for in the kernel."""

    kind: Label  # lock, pipe, socket, file, child, or clogged for a child whose output nothing reads
    name: Label = ""  # a path, an address, or a process
    holder: Count = 0  # the PID that has a lock, if the kernel knows it
    is_writing: bool = False


class LostBatch(Record, frozen=True, omit_defaults=True):
    """A loader's worker has failed to send a batch."""

    error: Label
    shared_mib: Count = 0  # the size of /dev/shm
    free_mib: Count = 0


class ExitHolder(Record, frozen=True, omit_defaults=True):
    """A thread or a child that Python waits for before it exits."""

    name: Label
    stack: Stack = []  # of a child, only its target


class DeadThread(Record, frozen=True, omit_defaults=True):
    """A thread that an exception ended, at about the time when the rank stopped."""

    error: Label
    stack: Stack = []


class RankState(Record, frozen=True, omit_defaults=True):
    rank: RankNumber | None = None
    world_size: Annotated[int, Meta(ge=0, le=MAX_RANKS)] | None = None
    has_recorder: bool = False
    groups: Annotated[list[GroupState], Meta(max_length=MAX_GROUPS)] = []
    call: Call | None = None  # the first that is open, or else the last
    # The rest comes from the probe.
    stack: Stack = []  # of the training thread
    place: Place | None = None
    worker_place: Place | None = None  # of a loader's worker that stands still in the user's code
    is_waiting: bool = False  # its stack is in a call that waits for other ranks or for the device
    is_silent: bool = False  # the process lives, and its probe does not answer
    ended: Label | None = None  # how its process ended, as a clause
    step: Count | None = None
    still_seconds: Moment = 0  # since it last showed progress
    step_seconds: Moment | None = None
    longest_pause: Moment = 0  # that it has come back from
    gpu: GpuId | None = None
    device: DeviceState | None = None
    is_on_cpus: bool = False  # so it waits for other ranks only where its stack shows that
    is_busy: bool = False  # its training thread computes
    is_exiting: bool = False
    holders: Annotated[list[ExitHolder], Meta(max_length=8)] = []
    blocker: Blocker | None = None
    worker_blocker: Blocker | None = None
    lost_batch: LostBatch | None = None
    has_left_by_itself: bool = False  # it has ended, and was not killed
    health: GpuHealth | None = None
    dead_thread: DeadThread | None = None
    output: str = ""  # its last lines, if it has files of its own. They are only in the stored file.
    role: Role | None = None
    awaits_input: bool = False  # a trainer waits where its input comes from
    is_in_its_work: bool = False  # a rank of another role neither waits nor polls
    stack_name: Label = ""  # in a run's evidence, in place of `stack`


def hang_timeout_seconds(
    step_seconds: float | None, longest_pause: float, least: float = thresholds.HANG_MIN_SECONDS
) -> float:
    """How long a job may show no progress before that is a hang. Until it has made steps, nothing is usual."""
    by_steps = thresholds.HANG_FIRST_STEPS_SECONDS if step_seconds is None else thresholds.HANG_STEPS * step_seconds
    return max(
        least, by_steps, min(thresholds.HANG_BEYOND_A_PAUSE * longest_pause, thresholds.HANG_MAX_FOR_A_PAUSE_SECONDS)
    )


def spans_of(ranks: list[int]) -> list[Span]:
    """A group's members in their order, which for most groups is one range. Empty if it takes too many."""
    spans: list[Span] = []
    for rank in ranks:
        start, stop, step = spans[-1] if spans else (rank, 0, 1)
        last = stop - 1
        if spans and rank > last and (start == last or rank - last == step):
            spans[-1] = start, rank + 1, rank - last
        else:
            spans.append((rank, rank + 1, 1))
    return spans if len(spans) <= MAX_SPANS and all(0 <= rank < MAX_RANKS for rank in ranks) else []
