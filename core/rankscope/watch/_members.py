"""The pods of a watched job, as discovery gives them and as their pulses show them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from rankscope.api.watch import JobName
from rankscope.protocol import Pulse


@dataclass(frozen=True)
class ContainerExit:
    at: float
    code: int  # or minus the number of a signal
    is_out_of_memory: bool = False

    @classmethod
    def of(cls, at: float, shell_code: int, is_out_of_memory: bool = False) -> Self:
        """A shell and a kubelet give a signal as 128 and its number."""
        return cls(at, 128 - shell_code if 128 < shell_code < 193 else shell_code, is_out_of_memory)


@dataclass(frozen=True)
class Member:
    uid: str
    job: JobName
    pod: str | None = None  # None without a cluster
    node: str | None = None
    started: float = 0
    is_deleted: bool = False
    exits: Mapping[str, ContainerExit] = field(default_factory=dict)  # the latest of each container


@dataclass
class PodView:
    member: Member
    seconds: float = 0  # between the pulses that it was asked for
    pulse: Pulse | None = None  # its latest, without the lists
    heard_at: float = 0
    is_connected: bool = False
    is_listed: bool = True
    stored_until: float = 0

    def is_fresh(self, now: float) -> bool:
        return self.is_connected and now - self.heard_at <= 2 * self.seconds + 5

    @property
    def ranks(self) -> int:
        return self.pulse.ranks if self.pulse else 0

    @property
    def is_deleted(self) -> bool:
        return self.member.is_deleted or not self.is_listed
