"""What a job's roles are called, and which is the main one. A watch, a capture and a hang must agree on that."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rankscope.records.roles import TRAINER, Role


def main_name(names: Iterable[str]) -> str:
    """Among those of the roles that train. Empty if there are none."""
    return min(names, key=lambda name: (name != TRAINER, name), default="")


class Trainers(NamedTuple):
    """Some ranks of one role."""

    part: str  # their pod's replicated job
    ranks: Sequence[int]
    world_size: int = 0  # where that is known


class RoleNames:
    def __init__(self, trainers: Sequence[Trainers], main: Trainers) -> None:
        """A replicated job may train a world of its own. A leader and its workers are two of them, and one world."""
        taken = {rank for own in trainers if own.part == main.part for rank in own.ranks}
        self._training = {own.part for own in trainers}
        self._apart = {
            own.part
            for own in trainers
            if own.part != main.part and (own.world_size != main.world_size or not taken.isdisjoint(own.ranks))
        }

    def of(self, role: Role, part: str) -> str:
        """A replicated job names a world of its own, and a role that has no name and shares it with no trainer."""
        is_named = part in self._apart or (role.name == role.kind and part not in self._training)
        return part if part and is_named else role.name
