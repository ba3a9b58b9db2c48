"""One process's events, from either form of its timeline, as a rank's."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np

from rankscope.records.summary import ASCEND, Platform
from rankscope.trace import siblings
from rankscope.trace.events import whole
from rankscope.trace.gathering import Gathered
from rankscope.trace.intervals import Floats, Intervals
from rankscope.trace.kinds import Kind, kind_of
from rankscope.trace.readers import format
from rankscope.trace.readers.ascend.communication import Calls, Traffic
from rankscope.trace.readers.ascend.earliest import Earliest, Horizon
from rankscope.trace.readers.ascend.identity import Identity
from rankscope.trace.readers.format import RankEvents

DEVICE = "NPU"
OPERATOR, PYTHON, CANN = "cpu_op", "python_function", "cann"

_BLOCK = 20_000  # events
_MAX_DEVICES, _MAX_THREADS = 64, 64
_KNOWN = 1 << 14  # names
_PHASES = {Kind.BACKWARD, Kind.OPTIMIZER_STEP, Kind.WORK}
_WIDTHS = {"INT8": 1, "UINT8": 1, "INT16": 2, "UINT16": 2, "FP16": 2, "BFP16": 2, "INT32": 4, "UINT32": 4, "FP32": 4}
_WIDTHS |= {"INT64": 8, "UINT64": 8, "FP64": 8, "INT128": 16}
_DIRECTIONS = {"host to device": "HtoD", "device to host": "DtoH", "device to device": "DtoD", "host to host": "HtoH"}
# The job's own ranges have the operators' category too. These are torch_npu's, and lie inside an operator or its queue.
_INTERNAL = re.compile(
    r"(En|De)queue|acl|Hccl|empty_tensor$|detach_?$|contiguous_|format_contiguous|\w+_event$|torch\.distributed\.ddp"
)
_OPERATOR = re.compile(r".*::|[A-Z][A-Za-z0-9]*$|triton_")
# What a stream runs that is no computation: its own bookkeeping, and the pieces of a collective.
_NO_KERNEL = re.compile(
    r"[A-Z0-9]+(_[A-Z0-9]+)+$|[SR]DMA|(?i:notify|write|reduce)[ _](?i:wait|record|value|inline)|N/A$"
    r"|hcom_|Hccl|aiv_|AivKernel|(?i:all_?(reduce|gather|to_?allv?c?)|reduce_?scatter|broadcast|batchsendrecv)Aicpu"
)


@lru_cache(_KNOWN)
def _on_the_host(category: str, name: str) -> Kind:
    if category == CANN:
        if name.startswith("aclrtSynchronize"):
            return Kind.SYNC
        return Kind.ALLOCATION if name.startswith(("aclrtMalloc", "aclrtFree")) else Kind.IGNORED
    if category == PYTHON:
        return kind_of(category, name)
    if _INTERNAL.match(name):
        return Kind.IGNORED
    as_a_range = kind_of("user_annotation", name)
    is_an_operator = "::" in name or (as_a_range is Kind.ANNOTATION and _OPERATOR.match(name))
    return kind_of(OPERATOR, name) if is_an_operator else as_a_range


@lru_cache(_KNOWN)
def _on_the_device(name: str) -> Kind:
    if name.upper().startswith(("MEMCPY", "MEMSET")):
        return Kind.COPY
    return Kind.IGNORED if _NO_KERNEL.match(name) else Kind.KERNEL


class Timeline:
    """Times are microseconds. A `key` is the same for a launch and its work, and grows with time."""

    def __init__(self, traffic: Traffic, identity: Identity) -> None:
        self.events = Gathered(queues_launches=True)
        self._identity, self._transports, self._calls = identity, traffic.transports(identity), Calls(traffic, identity)
        self.horizon = Horizon()
        self._host = Earliest(5, 2 * format.MAX_EVENTS, self.horizon)  # end, start, length, name, thread
        self._launches = Earliest(3, 2 * format.MAX_EVENTS, self.horizon)  # time, key, thread
        self._work = Earliest(6, format.MAX_EVENTS, self.horizon)  # start, length, name, key, device, amount
        self._threads: dict[object, int] = {}
        self._devices: dict[object, int] = {}
        self._origin: float | None = None

    def _thread(self, thread: object) -> int:
        known = self._threads
        return known.setdefault(thread, len(known)) if len(known) < _MAX_THREADS else known.get(thread, _MAX_THREADS)

    def add_call(self, category: str, name: str, start: float, length: float, thread: object) -> None:
        if kind := _on_the_host(category, name):
            self._host.add(start + length, start, length, self.events.names.number(kind, name), self._thread(thread))

    def add_launch(self, key: float, time: float, thread: object) -> None:
        self._launches.add(time, key, self._thread(thread))

    def add_task(
        self, name: str, start: float, length: float, key: float, device: object, size: object = 0, direction: str = ""
    ) -> None:
        if kind := _on_the_device(name):
            name = f"Memcpy {_DIRECTIONS.get(direction, 'other')}" if kind is Kind.COPY else name
            self._add_work(self.events.names.number(kind, name), start, length, key, device, whole(size))

    def add_collective(
        self,
        name: str,
        start: float,
        length: float,
        key: float,
        device: object,
        *,
        elements: object,
        dtype: object,
        group: str = "",
        group_size: object = 0,
    ) -> None:
        call = self._calls.of(name, group, whole(elements) * _WIDTHS.get(str(dtype), 0), whole(group_size))
        number = self.events.names.number(Kind.COLLECTIVE_KERNEL, f"hcom_{call.name}")
        self._add_work(number, start, length, key, device, self.events.number_of(call))

    def _add_work(self, name: int, start: float, length: float, key: float, device: object, amount: int) -> None:
        if device in self._devices or len(self._devices) < _MAX_DEVICES:
            self._work.add(start, length, name, key, self._devices.setdefault(device, len(self._devices)), amount)

    def _add(self, names: Floats, starts: Floats, lengths: Floats, *others: np.ndarray | int) -> None:
        """A Unix time in microseconds has only quarters of one, so times count from the first."""
        if len(starts):
            self._origin = self._origin if self._origin is not None else float(np.floor(starts[0])) - 1
            starts = starts - self._origin
            self.events.add(names.astype(np.intp), starts, starts + lengths, *others)

    def _busiest(self, work: list[Floats]) -> tuple[int, float]:
        kinds = np.frombuffer(self.events.names.kinds, np.int8)[work[2].astype(np.intp)]
        loads = {}
        for device in self._devices.values():
            computes, own = kinds == Kind.KERNEL, work[4] == device
            starts, lengths = work[0][own & computes], work[1][own & computes]
            talks = bool((kinds[own] == Kind.COLLECTIVE_KERNEL).any())
            loads[device] = siblings.Load(len(starts), Intervals.of(starts, starts + lengths).length, talks)
        return siblings.busiest(loads)

    def _own_launches(self, keys: Floats) -> list[Floats]:
        """An event's record, or another device's kernel, has a launch too."""
        launches, known = self._launches.take(self.horizon.us), np.sort(np.append(keys, np.inf))
        own = known[known.searchsorted(launches[1]).clip(max=len(keys))] == launches[1]
        return [column[own] for column in launches]

    def rank(self, damage: Iterable[str], model: str = "") -> RankEvents:
        work, until = self._work.take(self.horizon.us), self.horizon.us
        busiest, ahead = "", 0.0
        if len(self._devices) > 1:
            device, ahead = self._busiest(work)
            busiest, work = str(list(self._devices)[device]), [column[work[4] == device] for column in work]
        launches = self._own_launches(work[3])
        if until < np.inf and len(launches[0]):
            until = launches[0].max()  # so that no step lacks its last kernels
        for _, starts, lengths, names, threads in _blocks(self._host.take(until)):
            self._add(names, starts, lengths, threads.astype(np.intp))
        for starts, lengths, names, keys, _, amounts in _blocks(work):
            self._add(names, starts, lengths, 0, keys, amounts)
        launch = self.events.names.number(Kind.LAUNCH, "launch")
        for times, keys, threads in _blocks(launches):
            self._add(np.full(len(keys), launch), times, np.zeros(1), threads.astype(np.intp), keys)
        if until < np.inf:
            damage = [*damage, format.only_the_start((until - (self._origin or until)) / 1e6)]
        has_phases, identity = not _PHASES.isdisjoint(self.events.names.kinds), self._identity
        return RankEvents(
            self.events,
            identity.rank,
            identity.world_size,
            identity.host,
            base_us=self._origin or 0,
            has_a_gpu=True,
            gpu=model,
            damage=list(damage),
            platform=Platform(ASCEND, DEVICE, has_phases, busiest[:60], ahead),
            transports=self._transports,
        )


def _blocks(columns: list[Floats]) -> Iterator[list[Floats]]:
    """Copies, so that nothing holds on to the whole table."""
    for at in range(0, len(columns[0]), _BLOCK):
        yield [column[at : at + _BLOCK].copy() for column in columns]
