"""Which role each of the pod's processes has. The pod alone cannot know whether its job has trainers elsewhere."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import astuple, replace

from rankscope import thresholds
from rankscope.records.frame import Frame
from rankscope.records.roles import MAX_ROLES, ROLLOUT, TRAINER, WORKER, Axes, Member, PodRole, Role, Spent
from rankscope_sidecar.probes.status import ProbeStatus
from rankscope_sidecar.watch.roles.conduct import Conduct, waits

Key = tuple[str, int]  # container and PID

_MAX_GONE = 256


@dataclass(frozen=True)
class Player:
    status: ProbeStatus
    conduct: Conduct


def _world(status: ProbeStatus) -> tuple[object, ...]:
    """Ray's actors share their variables, and two launchers differ in their port."""
    return status.job_variables.get("MASTER_PORT"), status.rank[1]


class Cast:
    def __init__(self) -> None:
        self._players: dict[Key, Player] = {}
        self._roles: dict[Key, Role] = {}
        self._kinds: dict[Key, str | None] = {}
        self._gone: dict[Key, Role] = {}
        self._main: Role | None = None  # whose steps are the pod's. It stays while they restart.
        self._stepped_at = 0.0

    def heard(self, container: str, status: ProbeStatus, conduct: Conduct, now: float) -> None:
        key = container, status.pid
        self._players[key] = player = Player(status, conduct)
        if conduct.has_stepped:
            self._stepped_at = max(self._stepped_at, status.step_at)
        if (sent := status.sending) and (sent.source is None or self._is_a_trainer(sent.source)):
            conduct.hands_out(sent)
        if (kind := self._kind(player, now)) != self._kinds.get(key):
            self._kinds[key] = kind
            self._name_them()

    def _is_a_trainer(self, rank: int) -> bool:
        """Rollouts may be broadcast in a loop too, by each worker in turn."""
        return any(player.conduct.has_stepped and player.status.rank[0] == rank for player in self._players.values())

    def lost(self, container: str, pid: int) -> None:
        key = container, pid
        self._players.pop(key, None)
        self._kinds.pop(key, None)
        if role := self._roles.pop(key, None):
            self._gone = dict([*self._gone.items(), (key, role)][-_MAX_GONE:])
            self._name_them()

    def _kind(self, player: Player, now: float) -> str | None:
        """One that has an optimizer and has not stepped yet may be a trainer that generates or evaluates first."""
        status, conduct = player.status, player.conduct
        if conduct.has_stepped:
            return TRAINER
        is_left_behind = self._stepped_at > status.born + thresholds.ROLE_SETTLED_SECONDS
        if status.has_optimizer and not (conduct.inference and is_left_behind):
            return None
        if conduct.inference and self._feeds_a_trainer(conduct):
            return conduct.inference
        is_a_rank = status.group_rank or status.environment_rank or status.actor
        is_a_child = any(
            other.conduct.has_stepped and pid in status.ancestors for (_, pid), other in self._players.items()
        )
        if is_a_child and (status.group_rank or (0, 1))[1] == 1:  # it evaluates, or writes a checkpoint
            return None
        if conduct.inference:
            return conduct.inference if is_a_rank or conduct.inference == ROLLOUT else None
        is_settled = is_left_behind or now > status.born + thresholds.ROLE_SETTLED_SECONDS
        return WORKER if is_settled and (status.group_rank or status.actor) else None

    def _feeds_a_trainer(self, conduct: Conduct) -> bool:
        """One side of a queue waits for the other. A trainer does not wait so for a process that evaluates."""
        trainers = [player.conduct for player in self._players.values() if player.conduct.has_stepped]
        return any(conduct.fills_a_queue or trainer.takes_from_a_queue for trainer in trainers)

    def _name_them(self) -> None:
        """Worlds of one kind get a number, unless they are one after the other, as after a restart."""
        worlds = defaultdict[str, list[tuple[object, ...]]](list)
        trainers = {self._players[key].status.actor for key, kind in self._kinds.items() if kind == TRAINER}
        kinds_of_actors = defaultdict[str, list[str]](list)
        for key, kind in self._kinds.items():
            kinds_of_actors[self._players[key].status.actor] += [kind] if kind and kind != TRAINER else []
        self._roles = {}
        for key, kind in sorted(self._kinds.items(), key=lambda item: self._players[item[0]].status.first_step_at):
            status = self._players[key].status
            if kind is None:
                continue
            name = status.actor if status.actor and (kind == TRAINER or status.actor not in trainers) else kind
            if name == status.actor and kind != TRAINER:  # the actors of one class are one role
                kind = min(kinds_of_actors[name], key=lambda other: (other != ROLLOUT, other == WORKER))
            if (status.rank[1] or 0) > 1 and _world(status) not in worlds[name]:
                worlds[name].append(_world(status))
            number = worlds[name].index(_world(status)) if _world(status) in worlds[name] else 0
            self._roles[key] = Role(kind, f"{name}-{number + 1}" if number else name)
        stepping = [role for role in self._roles.values() if role.trains]
        if stepping and self._main not in stepping:
            self._main = stepping[0]

    def role_of(self, container: str, pid: int) -> Role | None:
        return self._roles.get((container, pid)) or (
            None if (container, pid) in self._players else self._gone.get((container, pid))
        )

    def axes_of(self, container: str, pid: int) -> Axes:
        return player.status.axes if (player := self._players.get((container, pid))) else ()

    def runs_a_model(self, container: str, pid: int) -> bool:
        role = self._roles.get((container, pid))
        return role is not None and role.kind != WORKER

    def is_beside_the_trainers(self, container: str, pid: int) -> bool:
        """Whether it has another role than the pod's trainers, so that its steps and its end are not the job's."""
        if (role := self.role_of(container, pid)) is None or role == self._main:
            return False
        if role.kind == WORKER:
            player = self._players.get((container, pid))
            return self._stepped_at > (player.status.born + thresholds.ROLE_SETTLED_SECONDS if player else 0)
        return self._main is not None or any(player.status.has_optimizer for player in self._players.values())

    def whose_signs_count(self, processes: Sequence[tuple[str, ProbeStatus]]) -> list[ProbeStatus]:
        """The trainers' do. If those wait before their first step, so do the signs of the ranks that they wait for."""
        keys = {(container, status.pid): status for container, status in processes}
        main = {key: status for key, status in keys.items() if not self.is_beside_the_trainers(*key)}
        if self._main is None and main and all(_waits(self._players[key]) for key in main if key in self._players):
            return [status if key in main else replace(status, step_seconds=None) for key, status in keys.items()]
        return list((main or keys).values())

    def awaits_input(self, keys: Collection[Key]) -> bool:
        """All of them wait, and one for its input. The others then wait for that one, in any collective."""
        players = [self._players[key] for key in keys if key in self._players]
        return any(player.conduct.awaits_input for player in players) and all(map(_waits, players))

    def busy_at(self, key: Key) -> float:
        if (player := self._players.get(key)) is None:
            return 0
        status, latest = player.status, player.conduct.latest
        is_free = status.waits_for or (latest and waits(latest))
        return max(player.conduct.worked_at, status.step_at, 0 if is_free else status.sign_at)

    def is_at_its_input(self, key: Key) -> bool:
        return key in self._players and self._players[key].conduct.awaits_input

    def is_in_its_work(self, key: Key) -> bool:
        player = self._players.get(key)
        return bool(player and not player.status.waits_for and player.conduct.is_in_its_work)

    def report(self, offset: float) -> list[PodRole]:
        """The role whose steps are the pod's comes first. `offset` leads to the controller's clock."""
        by_role = defaultdict[Role, dict[Key, Player]](dict)
        for key, role in self._roles.items():
            if self._players[key].status.ending is None:
                by_role[role][key] = self._players[key]
        roles = sorted(by_role, key=lambda role: (role != self._main, not role.trains, role.name))[:MAX_ROLES]
        return [_shifted(self._report(role, by_role[role]), offset) for role in roles]

    def _report(self, role: Role, players: Mapping[Key, Player]) -> PodRole:
        statuses, conducts = (
            [player.status for player in players.values()],
            [player.conduct for player in players.values()],
        )
        lines = defaultdict[Frame, float](float)
        for conduct in conducts:
            for line, seconds in conduct.lines.items():
                lines[line] += seconds
        stuck = (self.busy_at(key) for key in players if not role.trains and self.is_in_its_work(key))
        return PodRole(
            role,
            len(players),
            [Member(rank, status.axes) for status in statuses if (rank := status.rank[0]) is not None],
            max(status.rank[1] or 0 for status in statuses),
            max(status.born for status in statuses),
            Spent(
                *(
                    round(sum(column), 1)
                    for column in zip(*(astuple(conduct.spent) for conduct in conducts), strict=True)
                )
            ),
            max(lines, key=lines.__getitem__, default=None),
            round(min(1e9, sum(conduct.iteration_seconds for conduct in conducts) / len(conducts)), 3),
            role.trains and self.awaits_input(players),
            max(map(self.busy_at, players)),
            min(stuck, default=0),
        )


def _waits(player: Player) -> bool:
    status, conduct = player.status, player.conduct
    return (
        conduct.awaits_input
        or status.blocked_on == "peers"
        or bool(conduct.latest and conduct.latest.shown.calls_peers)
    )


def _shifted(role: PodRole, offset: float) -> PodRole:
    moments = {name: getattr(role, name) for name in ("since", "busy_at", "stuck_since")}
    return replace(role, **{name: at and round(min(max(0, at + offset), 1e10), 2) for name, at in moments.items()})
