"""What HCCL measured of a rank's collectives: communication.json and its matrix, or the same tables in analysis.db."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Annotated, BinaryIO, NamedTuple

import msgspec

from rankscope import thresholds
from rankscope.records.summary import Transport
from rankscope.trace.events import Call
from rankscope.trace.readers.ascend.identity import Group, Identity
from rankscope.trace.readers.ascend.layout import Part
from rankscope.trace.readers.ascend.small_files import decoded, read_part
from rankscope.trace.readers.format import MAX_EVENTS, Beside, TraceError
from rankscope.trace.readers.sqlite import Tables, opened

BETWEEN_NODES, INSIDE_A_NODE = "RDMA", "SDMA"  # the latter is the sum of HCCS, PCIe and SIO

_Amount = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_Time = Annotated[float, msgspec.Meta(ge=0, le=1e17)]
_TOTAL = "Total"
# The number after the kind is the last three digits of the communicator's key.
_OPERATION = re.compile(r"(?:hcom_|Hccl)([A-Za-z]+)(?:_+(\d{1,3})_\d)?", re.ASCII)
_LINK = re.compile(r"(\d{1,7})-(\d{1,7})", re.ASCII)


class _Times(msgspec.Struct, gc=False):
    start_us: _Time = msgspec.field(default=0, name="Start Timestamp(us)")
    ms: _Amount = msgspec.field(default=0, name="Elapse Time(ms)")
    transit_ms: _Amount = msgspec.field(default=0, name="Transit Time(ms)")


class _Moved(msgspec.Struct, gc=False, frozen=True):
    megabytes: _Amount = msgspec.field(default=0, name="Transit Size(MB)")
    ms: _Amount = msgspec.field(default=0, name="Transit Time(ms)")
    transport: str = msgspec.field(default="", name="Transport Type")


class _Transports(msgspec.Struct, gc=False, frozen=True, rename="upper"):
    rdma: _Moved = _Moved()
    sdma: _Moved = _Moved()


class _Collective(msgspec.Struct, gc=False):
    times: _Times = msgspec.field(name="Communication Time Info")
    moved: _Transports = msgspec.field(default=_Transports(), name="Communication Bandwidth Info")


class Measured(NamedTuple):
    """One collective."""

    step: str
    name: str
    group: str
    start_us: float
    us: float
    bytes: float


@dataclass
class Traffic:
    collectives: list[Measured] = field(default_factory=list)
    _sums: dict[str, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0, 0, 0]))
    _links: dict[tuple[str, str, int, int], list[float]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))

    def add(self, step: str, name: str, group: str, told: _Collective) -> None:
        by_transport = {BETWEEN_NODES: told.moved.rdma, INSIDE_A_NODE: told.moved.sdma}
        for transport, moved in by_transport.items():
            sums = self._sums[transport]
            sums[0] += moved.megabytes * 1e6
            sums[1] += moved.ms * 1e3
            sums[2] += min(moved.ms, told.times.transit_ms) * 1e3
        size = sum(moved.megabytes for moved in by_transport.values()) * 1e6
        step = step.removeprefix("step")
        self.collectives.append(Measured(step, name, group, told.times.start_us, told.times.ms * 1e3, size))

    def add_link(self, name: str, group: str, link: str, moved: _Moved) -> None:
        """The matrix lists a kind's total beside its best and worst calls. Older ones list every call."""
        ends = _LINK.fullmatch(link)
        if ends and ends[1] != ends[2] and ("-" not in name or name.endswith("-total")):
            transport = BETWEEN_NODES if moved.transport == BETWEEN_NODES else INSIDE_A_NODE
            sums = self._links[transport, group, int(ends[1]), int(ends[2])]
            sums[0] += moved.megabytes
            sums[1] += moved.ms

    def transports(self, identity: Identity) -> list[Transport]:
        steps = len({collective.step for collective in self.collectives})

        def mean(total: float) -> float:
            return min(1e15, round(total / steps, 1))

        return [
            Transport(name, mean(size), mean(us), mean(blocking_us), self._peer(name, identity))
            for name, (size, us, blocking_us) in self._sums.items()
            if size and us
        ]

    def _peer(self, transport: str, identity: Identity) -> int | None:
        """The rank at the other end of the slowest link. A link's ends are places in its group."""
        links = {key[1:]: sums for key, sums in self._links.items() if key[0] == transport and all(sums)}
        most = max((size for size, _ in links.values()), default=0)
        least = thresholds.MINOR_LINK * most
        if not (speeds := {key: size / ms for key, (size, ms) in links.items() if size >= least}):
            return None
        group, *places = min(speeds, key=speeds.__getitem__)
        members = sorted(identity.groups.get(group, Group()).global_ranks)
        ends = {members[int(place)] for place in places if int(place) < len(members)}
        return max(ends - {identity.rank}) if len(ends) == 2 and identity.rank in ends and min(ends) >= 0 else None


class Calls:
    """Describes a collective by its name, with what the rank's other files say of its group."""

    def __init__(self, traffic: Traffic, identity: Identity) -> None:
        self._groups = identity.groups
        keys = {*identity.groups, *(collective.group for collective in traffic.collectives)}
        self._keys = {key[-3:].lstrip("0"): key for key in sorted(keys)}

    def of(self, name: str, key: str = "", size: int = 0, group_size: int = 0) -> Call:
        """`size` is in bytes, as HCCL counts: for a reduce-scatter, one rank's part."""
        found = _OPERATION.match(name)
        kind, digits = (found[1].lower().replace("receive", "recv"), found[2] or "") if found else (name[:200], "")
        key = key or (self._keys.get(digits.lstrip("0"), digits) if digits else "")
        group = self._groups.get(key, Group())
        group_size = len(group.global_ranks) or group_size
        size *= max(1, group_size) if kind.startswith("reducescatter") else 1
        label = f"{group.group_name[:30]} {key[-3:]}".strip()
        return Call(kind, key, label, ",".join(map(str, group.global_ranks))[:200], group_size, min(size, 2**48))


def is_a_collective(name: str) -> bool:
    return bool(_OPERATION.match(name))


def _in_json(file: BinaryIO) -> Traffic:
    traffic = Traffic()
    for step, kinds in decoded(file, dict[str, dict[str, dict[str, _Collective]]]).items():
        for named in kinds.values():
            for name, told in named.items():
                if not name.startswith(_TOTAL):
                    traffic.add(step, *name.partition("@")[::2], told)
    return traffic


def _add_matrix(file: BinaryIO, traffic: Traffic) -> None:
    for kinds in decoded(file, dict[str, dict[str, dict[str, dict[str, _Moved]]]]).values():
        for name, links in (entry for named in kinds.values() for entry in named.items()):
            for link, moved in () if name.startswith(_TOTAL) else links.items():
                name_alone, _, group = name.partition("@")
                traffic.add_link(name_alone, group, link, moved)


def _amounts(*columns: str) -> str:
    return ", ".join(f"max(0, min(1e9, ifnull({column} + 0.0, 0)))" for column in columns)


def in_database(tables: Tables) -> Traffic:
    traffic, moved = Traffic(), defaultdict[tuple[str, ...], dict[str, _Moved]](dict)
    whose = ", ".join(f"ifnull({column}, '') || ''" for column in ("step", "hccl_op_name", "group_name"))
    transit, limit = _amounts("transit_size", "transit_time"), f"LIMIT {MAX_EVENTS // 10}"
    # A row for each size of packet, and each has the whole collective's figures.
    of_transports = f"WHERE transport_type IN ('{BETWEEN_NODES}', '{INSIDE_A_NODE}') LIMIT {MAX_EVENTS // 2}"
    for row in tables.rows("CommAnalyzerBandwidth", f"{whose}, lower(transport_type), {transit}", of_transports):
        moved[row[:3]][row[3]] = _Moved(*row[4:])
    times = f"max(0, min(1e17, ifnull(start_timestamp + 0.0, 0))), {_amounts('elapse_time', 'transit_time')}"
    for row in tables.rows("CommAnalyzerTime", f"{whose}, {times}", limit):
        if not row[1].startswith(_TOTAL):
            traffic.add(row[0], row[1], row[2], _Collective(_Times(*row[3:]), _Transports(**moved.get(row[:3], {}))))
    link = "ifnull(src_rank || '-' || dst_rank, '')"
    for row in tables.rows("CommAnalyzerMatrix", f"{whose}, {link}, {transit}, transport_type", limit):
        traffic.add_link(row[1], row[2], row[3], _Moved(*row[4:]))
    return traffic


def _in_a_database_file(file: BinaryIO) -> Traffic:
    with opened(file) as tables:
        if not (traffic := in_database(tables)).collectives and "StepTraceTime" not in tables:
            raise TraceError("has none of torch_npu's tables.")
        return traffic


def beside(files: Beside, damage: list[str]) -> Traffic:
    if traffic := read_part(files, Part.COMMUNICATION, _in_json, damage):
        read_part(files, Part.MATRIX, lambda file: _add_matrix(file, traffic), damage)
        return traffic
    return read_part(files, Part.ANALYSIS, _in_a_database_file, damage) or Traffic()
