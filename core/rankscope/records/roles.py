"""What ranks are for in their job. It is part of the protocol, and stored, so fields are only ever added."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from rankscope.records.base import Amount, Count, Label, Record, Row
from rankscope.records.frame import Frame

# A trainer steps an optimizer. A rollout worker runs a model in a loop with autograd off, and a reward model runs it
# once for each input. A worker has no optimizer, and was not seen to do either.
KINDS = TRAINER, ROLLOUT, REWARD, WORKER = "trainer", "rollout", "reward", "worker"
STAGE_AXIS = "pp"
MAX_ROLES = 16  # of a pod

_Moment = Annotated[float, Meta(ge=0, le=1e10)]


class Axis(Row, frozen=True):
    """A rank's place on one axis of its mesh."""

    name: Label
    place: Count
    size: Count


Axes = Annotated[tuple[Axis, ...], Meta(max_length=8)]


def coordinates(axes: Iterable[Axis]) -> str:
    return ", ".join(f"{axis.name} {axis.place}" for axis in axes)


class Role(Row, frozen=True):
    kind: Label
    name: Label  # the kind, unless a Ray actor's class gives one, or a pod has several worlds of that kind

    @property
    def trains(self) -> bool:
        return self.kind == TRAINER


class Exchange(Row, frozen=True):
    """The all-to-alls that one line of a rank has called in a window."""

    function: Label
    calls: Count
    sent_bytes: Count
    received_bytes: Count


class Spent(Row, frozen=True):
    """Seconds of a role's latest minutes, by its samples, and summed over its ranks."""

    working: Amount = 0  # for a trainer: in its updates
    generating: Amount = 0  # a trainer's own generation
    waiting: Amount = 0  # for its input
    held_up: Amount = 0  # in a collective where its input may come from, which only the whole job shows
    syncing: Amount = 0  # handing out or taking in the weights
    other: Amount = 0  # such as checkpoints and evaluations

    @property
    def total(self) -> float:
        return self.working + self.generating + self.waiting + self.held_up + self.syncing + self.other


class Member(Row, frozen=True):
    rank: Count
    axes: Axes = ()


class PodRole(Record, frozen=True, omit_defaults=True):
    """The ranks of one role in a pod."""

    role: Role
    size: Annotated[int, Meta(ge=0, le=4096)] = 0  # its processes that are alive
    members: Annotated[list[Member], Meta(max_length=4096)] = []  # those that have a number
    world_size: Count = 0
    since: _Moment = 0  # when the last of them started
    spent: Spent = Spent()
    line: Frame | None = None  # where it works most
    iteration_seconds: _Moment = 0  # of a trainer: from one wait or generation to the next
    awaits_input: bool = False  # all of them wait, and one where its input comes from
    busy_at: _Moment = 0  # when one was last seen at work
    stuck_since: _Moment = 0  # of the first that stands still in the middle of its work
