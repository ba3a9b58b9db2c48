"""The pods of a watched job, as discovery gives them and as their pulses show them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

from rankscope.api.watch import JobName
from rankscope.cluster.fates import ContainerExit
from rankscope.messages import gpu_troubles
from rankscope.records.gpu_health import RankGpu
from rankscope.records.protocol import Pulse
from rankscope.records.pulses import Ending, Eviction

_MISSED_SECONDS, _SLACK_SECONDS = 10.0, 5.0  # a pod may miss one pulse, or be this late with a rare one, and then some


@dataclass(frozen=True, slots=True)
class Member:
    uid: str
    job: JobName
    pod: str | None = None  # None without a cluster
    node: str | None = None
    started: float = 0
    is_deleted: bool = False  # or, without a cluster, told to stop
    exits: Mapping[str, ContainerExit] = field(default_factory=dict)  # the latest of each container
    deleted_at: float = 0  # when that was asked for, if it is known
    is_deletion_exact: bool = False  # the API gives that time only to the second, and not always
    is_stopped_by_its_queue: bool = False  # with its whole job
    disruption: Eviction | None = None  # who in the cluster has deleted it, and why
    held_because: str | None = None  # sentences on its job, if this pod cannot start
    last_words: Sequence[Ending] = ()  # of a sidecar that has ended
    running_since: float | None = None  # of its main container
    may_hold_no_rank: bool = False  # by design, as a launcher
    unwatched_because: str | None = None  # a clause on why its probe cannot report, if its spec shows that
    may_train: bool = True  # by its spec. A namespace's label also prepares backups and migrations.
    role: str = ""  # its ranks are compared only with those of the same
    since: float = (
        0  # when the job began in a pod that outlives its jobs. What the pod tells of earlier times is not its.
    )
    is_elsewhere: bool = False  # it belongs to another watch, or to none
    created: float = 0
    gpus: int = 0  # that it holds now, by its spec
    part: str = ""  # its replicated job or its group of workers, which may name its role


@dataclass(slots=True)
class PodView:
    member: Member
    seconds: float = 0  # between the pulses that it was asked for
    first_asked_at: float = inf
    pulse: Pulse | None = None  # its latest, without the lists
    heard_at: float = 0
    is_connected: bool = False
    is_listed: bool = True
    stored_until: float = 0
    stopped_at: float | None = None  # when somebody asked for its end
    rank_numbers: set[int] = field(default_factory=set)  # whose arrivals it has told
    devices: int = 0  # the most that its ranks have trained on
    gpus: Sequence[RankGpu] = ()
    faulty_gpus: Sequence[RankGpu] = ()
    _wanted_at: float = 0  # when it was last seen with no such request
    _hurried_at: float = -inf  # when it was last asked to pulse more often

    def listed(self, member: Member | None, now: float) -> None:
        """With None if the list lacks it."""
        self.member, self.is_listed = member or self.member, member is not None
        if not self.is_deleted:
            self._wanted_at = now
        elif self.stopped_at is None:
            self.stopped_at = max(self.member.deleted_at, 0 if self.member.is_deletion_exact else self._wanted_at)

    def told_of(self, gpus: Sequence[RankGpu]) -> None:
        self.gpus = gpus
        self.faulty_gpus = [read for read in gpus if any(trouble.is_a_fault for trouble in gpu_troubles.of(read))]

    def is_fresh(self, now: float) -> bool:
        due_at = max(self.heard_at + self.seconds + min(self.seconds, _MISSED_SECONDS), self._hurried_at)
        return self.is_connected and now <= due_at + _SLACK_SECONDS

    def ask_every(self, seconds: float, now: float) -> None:
        """A sidecar answers an order at once."""
        if seconds < self.seconds and now - self._hurried_at > _SLACK_SECONDS and self.is_fresh(now):
            self._hurried_at = now
        self.seconds, self.first_asked_at = seconds, min(self.first_asked_at, now)

    @property
    def known_at(self) -> float:
        """The time of which its latest pulse tells."""
        return min(self.heard_at, (self.pulse and self.pulse.sent_at) or self.heard_at)

    def was_stopped_before(self, moment: float) -> bool:
        return self.stopped_at is not None and self.stopped_at <= moment

    @property
    def is_running(self) -> bool:
        since, exits = self.member.running_since, self.member.exits.values()
        return self.is_listed and since is not None and not any(exit.is_main and exit.at > since for exit in exits)

    @property
    def ranks(self) -> int:
        return self.pulse.ranks if self.pulse else 0

    @property
    def is_deleted(self) -> bool:
        return self.member.is_deleted or not self.is_listed
