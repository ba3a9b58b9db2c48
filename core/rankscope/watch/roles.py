"""A watched job's roles, from what each of its pods tells of its own ranks. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_high

from msgspec.structs import astuple

from rankscope import thresholds
from rankscope.api.roles import MAX_ROLES, Iteration, RoleStatus
from rankscope.api.status import CodePlace
from rankscope.diagnosis.role_names import RoleNames, Trainers
from rankscope.records.protocol import Pulse
from rankscope.records.pulses import Arrival
from rankscope.records.roles import ROLLOUT, STAGE_AXIS, WORKER, Axes, Member, PodRole, Role, Spent
from rankscope.watch.members import PodView

_MAX_AXES = 5


@dataclass(frozen=True)
class Troupe:
    """The ranks of one role, in all pods."""

    role: Role
    parts: Sequence[tuple[PodView, PodRole]]

    @cached_property
    def ranks(self) -> int:
        return sum(part.size for _, part in self.parts)

    @cached_property
    def iteration_seconds(self) -> float:
        return median_high(part.iteration_seconds for _, part in self.parts)

    @cached_property
    def spent(self) -> Spent:
        return Spent(*map(sum, zip(*(astuple(part.spent) for _, part in self.parts), strict=True)))

    @cached_property
    def axes(self) -> Axes:
        return next((member.axes for member in self.members if member.axes), ())

    @property
    def members(self) -> Iterator[Member]:
        return (member for _, part in self.parts for member in part.members)


class Roles:
    def __init__(self) -> None:
        self.troupes: list[Troupe] = []  # the one whose steps are the job's first; none until a trainer has stepped
        self._beside: set[str] = set()  # the UIDs of the pods that have only other roles
        self.last_known: list[Troupe] = []  # for a job that is ending, or has ended
        self._other_ranks: set[int] = set()  # the numbers that no trainer has
        self.has_several = False
        self._fed_at = 0.0  # when another role last worked for trainers that waited

    def look(self, pods: Collection[PodView], lead: PodView | None, stepped_at: float) -> None:
        """`stepped_at` is the end of the job's latest step."""
        parts = [(pod, part) for pod in pods if pod.pulse and pod.is_listed for part in pod.pulse.roles]
        trainers = [(pod, part) for pod, part in parts if part.role.trains]
        if self._beside:
            self._beside &= {pod.member.uid for pod in pods}
            self._beside -= {pod.member.uid for pod in pods if pod.pulse and pod.pulse.trains and not pod.pulse.roles}
        if not trainers:
            self.troupes = []
            return
        others = _numbers([pair for pair in parts if not pair[1].role.trains])
        self._other_ranks = others and others - _numbers(trainers)
        main = next((pair for pair in trainers if pair[0] is lead), None) or min(trainers, key=_by_name)
        is_one_part = all(pod.member.part == main[0].member.part for pod, _ in trainers)
        names = RoleNames(list(map(_claim, [main] if is_one_part else trainers)), _claim(main))
        by_name = defaultdict[str, list[tuple[PodView, PodRole]]](list, {main[1].role.name: []})
        for pod, part in parts:
            if part.role.kind != WORKER or stepped_at > part.since + thresholds.ROLE_SETTLED_SECONDS:
                name = names.of(part.role, pod.member.part)
                by_name[part.role.name if name == main[1].role.name else name].append((pod, part))
        self.troupes = [Troupe(Role(own[0][1].role.kind, name), own) for name, own in by_name.items()]
        self._beside |= {pod.member.uid for troupe in self.troupes[1:] for pod, _ in troupe.parts}
        if self._beside:
            self._beside -= {pod.member.uid for pod, _ in self.troupes[0].parts}
        # A rank that evaluated before its first step was taken for a worker, until that step was heard of.
        all_train = self.troupes[0].ranks >= _size(self.last_known) and len(self.last_known) > 1
        self.has_several = len(self.troupes) > 1 or (self.has_several and not all_train)
        if self.trainers_await_input:
            self._fed_at = max([self._fed_at, *(part.busy_at for part in self._others())])
        earlier = self.last_known
        if not earlier or _size(self.troupes) >= _size(earlier) or _has_gone_on(self.troupes[0], earlier[0]):
            self.last_known = self.troupes

    def is_beside_the_trainers(self, pod: PodView) -> bool:
        return pod.member.uid in self._beside

    def is_a_stage(self, arrival: Arrival) -> bool:
        """A pipeline's stages send to one another, and differ by design. A trainer may send to other roles."""
        return not self._other_ranks.issuperset(arrival.sends_to)

    @property
    def trainers_await_input(self) -> bool:
        """A pod's trainers may also wait for those of the pod that receives it."""
        parts = self.troupes[0].parts if self.troupes else ()
        waiting = (part.awaits_input or bool(pod.pulse and pod.pulse.waiting_since) for pod, part in parts)
        return any(part.awaits_input for _, part in parts) and all(waiting)

    def _others(self) -> Iterator[PodRole]:
        return (part for troupe in self.troupes[1:] for _, part in troupe.parts)

    def stuck_since(self, now: float) -> float | None:
        """Of the first rank of another role that stands still in its work, while the trainers wait."""
        since = min((part.stuck_since for part in self._others() if part.stuck_since), default=now)
        return since if self.trainers_await_input and now - since > thresholds.HANG_MIN_SECONDS else None

    def last_sign(self, of_the_trainers: float, now: float) -> float:
        """Another role's work is the job's progress only while the trainers wait for it."""
        if now - of_the_trainers > thresholds.HANG_MAX_FOR_A_WAIT_SECONDS:
            return of_the_trainers
        if not self.trainers_await_input:  # they may have just got it, and show that only at the end of their step
            return max(of_the_trainers, min(self._fed_at, now))
        busy_at = self.stuck_since(now) or max((part.busy_at for part in self._others()), default=0)
        return max(of_the_trainers, min(busy_at, now))

    def name_of(self, rank: int, pod: str | None, role: str | None = None) -> str | None:
        """Where several worlds have that rank and nothing tells them apart, it is the trainers'."""
        troupes = self.last_known
        for troupe in troupes:
            for view, part in troupe.parts:
                member = next((member for member in part.members if member.rank == rank), None)
                if pod in (None, view.member.pod) and (part.role.name == role if role else member):
                    stage = _stage(member.axes) if member else None
                    return stage or (troupe.role.name if len(troupes) > 1 else None)
        return role if self.has_several else None

    def axes_of(self, rank: int) -> Axes:
        members = self.last_known[0].members if self.last_known else ()
        return next((member.axes for member in members if member.rank == rank), ())

    def statuses(self) -> list[RoleStatus] | None:
        """None for a job whose ranks are all alike, and wait for nothing."""
        if not (troupes := self.last_known) or not (len(troupes) > 1 or troupes[0].axes or self.iteration()):
            return None
        found = [status for troupe in troupes for status in _by_stage(troupe, self._status(troupe))]
        found[1:] = [status.model_copy(update={"axes": None}) for status in found[1:]]
        return found[:MAX_ROLES]

    def _idle_seconds(self, spent: Spent) -> float:
        return spent.waiting + spent.held_up * self.has_several

    def _status(self, troupe: Troupe) -> RoleStatus:
        spent, (_, busiest) = troupe.spent, max(troupe.parts, key=lambda pair: pair[1].spent.working)
        is_known = spent.total >= thresholds.ROLE_SHARE_SECONDS * troupe.ranks
        line = busiest.line and busiest.line.where
        return RoleStatus(
            name=troupe.role.name[:40],
            kind=troupe.role.kind[:12],
            ranks=troupe.ranks,
            idle_share=round(self._idle_seconds(spent) / spent.total, 2) if is_known and spent.total else None,
            where=CodePlace(function=line.function[:40], file=line.file[-40:], line=line.line) if line else None,
            axes={axis.name[:12]: axis.size for axis in troupe.axes[:_MAX_AXES]} or None,
        )

    def iteration(self) -> Iteration | None:
        if not self.last_known:
            return None
        trainers, spent = self.last_known[0], self.last_known[0].spent
        generation = self._idle_seconds(spent) + spent.generating
        seconds = trainers.iteration_seconds
        is_known = seconds and spent.total and spent.total >= thresholds.ROLE_SHARE_SECONDS * trainers.ranks
        has_rollouts = any(troupe.role.kind == ROLLOUT for troupe in self.last_known)
        if not is_known or not (has_rollouts or generation >= thresholds.GENERATION_OF_AN_ITERATION * spent.total):
            return None
        shares = [round(part / spent.total, 2) for part in (generation, spent.syncing, spent.other)]
        training = max(0, round(1 - sum(shares), 2))
        return Iteration(
            seconds=round(seconds, 2),
            generation=shares[0],
            training=training,
            weight_sync=shares[1],
            other=shares[2] or None,
        )


def only_infers(pulse: Pulse) -> bool:
    return bool(pulse.roles) and not pulse.trains and not any(part.role.trains for part in pulse.roles)


def _by_name(pair: tuple[PodView, PodRole]) -> tuple[str, str]:
    return pair[0].member.role, pair[0].member.pod or ""


def _numbers(parts: Sequence[tuple[PodView, PodRole]]) -> set[int]:
    return {member.rank for _, part in parts for member in part.members}


def _size(troupes: Sequence[Troupe]) -> int:
    return sum(troupe.ranks for troupe in troupes)


def _has_gone_on(trainers: Troupe, earlier: Troupe) -> bool:
    """With fewer ranks, which therefore have not just been the first to end."""
    latest, before = (max(part.busy_at for _, part in troupe.parts) for troupe in (trainers, earlier))
    return latest > before + thresholds.ROLE_MEMORY_SECONDS / 4


def _claim(pair: tuple[PodView, PodRole]) -> Trainers:
    pod, part = pair
    return Trainers(pod.member.part, [member.rank for member in part.members], part.world_size)


def _stage(axes: Axes) -> str | None:
    return next((f"stage {axis.place}" for axis in axes if axis.name == STAGE_AXIS), None)


def _by_stage(troupe: Troupe, whole: RoleStatus) -> list[RoleStatus]:
    """A pipeline with too many stages to list stays one role, whose axes tell their number."""
    if not (troupe.role.trains and whole.axes):
        return [whole]
    stages = Counter(_stage(member.axes) for member in troupe.members)
    if None in stages or not 1 < len(stages) < MAX_ROLES - 1:
        return [whole]
    return [
        RoleStatus(name=str(name), kind=whole.kind, ranks=stages[name], axes=whole.axes)
        for name in sorted(stages, key=str)
    ]
