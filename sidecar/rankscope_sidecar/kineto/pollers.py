"""The processes of one container that poll. No I/O."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from rankscope.records.protocol import MAX_PROCESSES
from rankscope_sidecar.kineto.codec import Poll


@dataclass(frozen=True)
class Poller:
    pid: int
    ancestors: tuple[int, ...]
    address: str  # of its socket, which tells it from an earlier process with the same PID
    born: float
    last_poll: float
    idle: bool
    interval: float = 1.0
    first_child: float | None = None  # when its first polling descendant was born
    first_loss: float | None = None  # when a polling child of it, which has since ended, was last heard


class Pollers:
    """Written by one thread. Others read `all()`, whose items never change."""

    def __init__(self) -> None:
        self._by_pid: dict[int, Poller] = {}
        self.launchers: set[str] = set()  # addresses of processes that a capture has shown not to train

    def all(self) -> list[Poller]:
        return list(self._by_pid.values())

    def get(self, pid: int) -> Poller | None:
        return self._by_pid.get(pid)

    def knows(self, pid: int, address: str) -> bool:
        known = self._by_pid.get(pid)
        return known is not None and known.address == address

    def add(self, poll: Poll, address: str, born: float, now: float) -> None:
        if len(self._by_pid) >= MAX_PROCESSES:
            return
        self._by_pid[poll.pid] = Poller(poll.pid, poll.ancestors, address, born, now, poll.idle)
        for parent in self.all():
            if parent.first_child is None and (births := self._births_below(parent)):
                self._by_pid[parent.pid] = replace(parent, first_child=min(births))

    def _births_below(self, parent: Poller) -> list[float]:
        return [poller.born for poller in self._by_pid.values() if parent.pid in poller.ancestors]

    def heard(self, poll: Poll, now: float) -> None:
        known = self._by_pid[poll.pid]
        # Kineto's default is 5 s. A longer gap was a stall, which says nothing about the next poll.
        gap = now - known.last_poll
        interval = max(1.0, round(gap)) if gap < 5.5 else known.interval
        self._by_pid[poll.pid] = replace(known, last_poll=now, idle=poll.idle, interval=interval)

    def forget(self, pid: int) -> None:
        if ended := self._by_pid.pop(pid, None):
            self.launchers.discard(ended.address)
            if (parent := next(iter(self._above(ended)), None)) and parent.first_loss is None:
                self._by_pid[parent.pid] = replace(parent, first_loss=ended.last_poll)

    def _above(self, poller: Poller) -> list[Poller]:
        """Its polling ancestors, the nearest first."""
        return [above for pid in poller.ancestors if (above := self._by_pid.get(pid))]

    def may_be_loader_worker(self, poller: Poller, launcher_levels: int, probed_above: int = 0) -> bool:
        """A spawned worker exits with its epoch. Torch crashes it if it is collecting, which fails the trainer.

        Its polls look like a rank's, so this goes by its parent: a rank's is a launcher, or else is at the top and has
        lost no child before. `launcher_levels` is how many levels the pod's command shows to be launchers.
        `probed_above` is how many of its ancestors have the probe, and so do not poll.
        """
        above = self._above(poller)
        depth = len(above) + probed_above
        if not above or depth <= launcher_levels or above[0].address in self.launchers:
            return False
        return depth > 1 or (above[0].first_loss is not None and poller.born >= above[0].first_loss)


def is_child(poller: Poller, pollers: Collection[Poller]) -> bool:
    return any(other.pid in poller.ancestors for other in pollers)


def trainer_age(pollers: Collection[Poller], now: float) -> float:
    """The age of the first trainer: a launcher's first child, or the process itself if it has none."""
    births = [poller.first_child or poller.born for poller in pollers if not is_child(poller, pollers)]
    return max(0.0, now - min(births, default=now))
