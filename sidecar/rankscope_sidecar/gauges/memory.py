"""Which of the pod's ranks hold more and more memory or files, and when that will reach a limit. No I/O.

The history is kept here, so a new controller hears the same as the one before it.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.records.growth import CONTAINER, MACHINE, MEMORY, Growth, Peers, Resource
from rankscope.records.protocol import MAX_PROCESSES
from rankscope.records.pulses import Sample
from rankscope_sidecar.gauges.trend import Series, Trend
from rankscope_sidecar.probes.status import Holdings, ProbeStatus

_REMEMBERED_SECONDS = 180.0  # after a process's end, for its crash to be explained
_OF_A_PEER = 0.25  # of the growth that counts, from which it is told, so that a peer is not said to have none


class _Kind(NamedTuple):
    resource: Resource
    is_in_workers: bool = False


_SHARED = _Kind(Resource.SHARED)


class _Amount(NamedTuple):
    held: int
    room: int | None
    limit: str = ""


def _amounts(read: Holdings) -> dict[_Kind, _Amount]:
    limit = CONTAINER if read.has_limit else MACHINE
    found = {
        _Kind(Resource.HOST): _Amount(read.host, read.host_room, limit),
        _Kind(Resource.HOST, True): _Amount(read.workers, read.host_room, limit),
    }
    for is_in_workers, files in (False, read.files), (True, read.worker_files):
        room = max(0, read.files_limit - files) if read.files_limit else None
        found[_Kind(Resource.FILES, is_in_workers)] = _Amount(files, room)
    if read.host_room is not None and read.host_room < read.shm_room:  # its pages count as the container's memory
        found[_SHARED] = _Amount(read.shm, read.host_room, limit)
    elif read.shm or read.shm_room:
        found[_SHARED] = _Amount(read.shm, read.shm_room)
    if read.device:
        found[_Kind(Resource.DEVICE)] = _Amount(read.device, read.device_room)
    return found


def _least(resource: Resource, amount: _Amount) -> float:
    least = thresholds.GROWTH_FILES if resource is Resource.FILES else thresholds.GROWTH_BYTES
    return least if amount.room is None else min(least, thresholds.GROWTH_OF_THE_LIMIT * (amount.held + amount.room))


@dataclass
class _Process:
    born: float
    first_heard: float
    rank: int | None = None
    number: int = 0  # of its latest reading
    step: int = 0
    has_optimizer_steps: bool = False
    read_at: float = 0
    ended_at: float | None = None
    series: dict[_Kind, Series] = field(default_factory=lambda: defaultdict(Series))
    own_shm: Series = field(default_factory=Series)
    amounts: dict[_Kind, _Amount] = field(default_factory=dict)
    trends: dict[_Kind, Trend] = field(default_factory=dict)
    last_trends: dict[_Kind, tuple[Trend, int]] = field(default_factory=dict)  # each with what was then held
    rates: dict[_Kind, list[float]] = field(default_factory=dict)

    def has_trained_on(self, status: ProbeStatus, now: float) -> bool:
        """Since its last reading. A start, an evaluation and a checkpoint take memory, and give it back."""
        self.has_optimizer_steps |= status.step_source == "optimizer"
        if not self.has_optimizer_steps and now - self.first_heard > thresholds.GROWTH_WITHOUT_STEPS_SECONDS:
            return True
        if status.step is None or (self.has_optimizer_steps and status.step_source != "optimizer"):
            return False
        earlier, self.step = self.step, status.step
        return earlier != status.step and earlier > 0

    def add(self, read: Holdings, now: float) -> None:
        self.read_at, self.amounts, self.trends = now, _amounts(read), {}
        self.own_shm.add(now, read.own_shm)
        for kind, amount in self.amounts.items():
            series = self.series[kind]
            series.add(now, amount.held)
            self.rates[kind] = series.rates()
            if any(self.rates[kind]) and (trend := series.trend(_OF_A_PEER * _least(kind.resource, amount))):
                self.trends[kind], self.last_trends[kind] = trend, (trend, amount.held)

    def end(self, now: float) -> None:
        """A leak in stairs shows only now and then, and one slows down as the kernel struggles for memory."""
        self.ended_at = now
        for kind, (trend, held) in self.last_trends.items():
            is_recent = self.read_at - trend.since < 2 * trend.grown / trend.per_second
            if is_recent and kind in self.amounts and (more := self.amounts[kind].held - held) >= 0:
                self.trends[kind] = trend._replace(grown=trend.grown + more)

    def held(self, resource: Resource) -> int:
        return sum(amount.held for kind, amount in self.amounts.items() if kind.resource is resource)

    def fills_shared_memory(self, trend: Trend) -> bool:
        rates = self.own_shm.rates()
        return bool(rates) and rates[min(trend.window, len(rates) - 1)] > trend.per_second * 2 / 3


class Memory:
    name = MEMORY

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._processes: dict[tuple[str, int], _Process] = {}

    def heard(self, container: str, status: ProbeStatus) -> None:
        if (read := status.holdings) is None:
            return
        now, key = self._clock(), (container, status.pid)
        if (process := self._processes.get(key)) is None or process.born != status.born:
            if key not in self._processes and len(self._processes) >= MAX_PROCESSES:
                return
            process = self._processes[key] = _Process(status.born, now)
        process.rank, process.ended_at = status.rank[0], None
        if read.number != process.number:
            process.number = read.number
            if process.has_trained_on(status, now):
                process.add(read, now)

    def forget(self, container: str, pid: int) -> None:
        if process := self._processes.get((container, pid)):
            process.end(self._clock())

    def read(self) -> list[Sample]:
        now = self._clock()
        self._processes = {
            key: process
            for key, process in self._processes.items()
            if process.ended_at is None or now - process.ended_at < _REMEMBERED_SECONDS
        }
        groups = defaultdict[tuple[str, bool], list[_Process]](list)
        for (container, _), process in self._processes.items():
            groups[container, process.ended_at is None].append(process)
        growing = [sample for group in groups.values() for sample in _growing(group, now)]
        alive = [process for process in self._processes.values() if process.ended_at is None]
        return [*_others(alive), *growing][:MAX_PROCESSES]


def _growing(group: list[_Process], now: float) -> Iterator[Sample]:
    """Of one container, whose processes share its memory and its /dev/shm."""
    found = [(process, kind, trend) for process in group for kind, trend in process.trends.items() if kind != _SHARED]
    if sharing := next((process for process in group if _SHARED in process.trends), None):
        found.append((sharing, _SHARED, sharing.trends[_SHARED]))
    together = sum(trend.per_second for _, kind, trend in found if kind.resource in (Resource.HOST, Resource.SHARED))
    for process, kind, trend in found:
        (held, room, limit), rank = process.amounts[kind], process.rank
        if kind == _SHARED:
            fillers = [other.rank for other in group if other.fills_shared_memory(trend)]
            rank = fillers[0] if len(fillers) == 1 else None
        growth = Growth(
            round(trend.grown),
            round(process.read_at - trend.since, 1),
            trend.per_second,
            trend.window,
            rank,
            kind.is_in_workers,
            room,
            None if room is None else round(room / (together if limit else trend.per_second)),
            limit,
            round(now - process.read_at, 1),
        )
        yield Sample(held, kind.resource, growth=replace(growth, has_ended=process.ended_at is not None))


def _others(alive: list[_Process]) -> Iterator[Sample]:
    for resource in Resource:
        read = [process for process in alive if process.rates.get(_Kind(resource))]
        level = [process for process in read if all(kind.resource is not resource for kind in process.trends)]
        rates = (rates for process in level for kind, rates in process.rates.items() if kind.resource is resource)
        fastest = [float(f"{max(window):.2g}") for window in zip_longest(*rates, fillvalue=0)]
        if read:
            most = max(process.held(resource) for process in read)
            yield Sample(len(level), resource, peers=Peers(fastest if any(fastest) else [], float(f"{most:.3g}")))
