"""A rank of which only the totals of each step are at hand: step_trace_time.csv, or its table in analysis.db."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, dropwhile, islice
from statistics import fmean
from typing import BinaryIO, NamedTuple

import numpy as np

from rankscope.records.summary import ASCEND, Device, Idle, Phases, Platform, Step, StepBreakdown, Summary, Transfers
from rankscope.trace import collectives
from rankscope.trace.events import Call
from rankscope.trace.kinds import POINT_TO_POINT
from rankscope.trace.readers.ascend.communication import Calls, Traffic
from rankscope.trace.readers.ascend.identity import Identity
from rankscope.trace.readers.ascend.small_files import text_of
from rankscope.trace.readers.ascend.timeline import DEVICE
from rankscope.trace.readers.format import MergedTrace, TraceError
from rankscope.trace.readers.sqlite import Tables

TABLE = "StepTraceTime"

_MAX_ROWS = 20_000
_MAX_GROUPS = 8
_MAX_US = 1e10
_TOTALS = re.compile(r"\s*(total|sum|mean|average|合计|总计|平均)", re.IGNORECASE)  # a row added in a spreadsheet
_NEEDED = ("step", "computing", "communication_not_overlapped", "overlapped", "free")


class Row(NamedTuple):
    """Microseconds."""

    device: str
    step: str  # empty if the profiler was told of no steps
    computing: float
    exposed: float  # collectives that computation does not hide
    hidden: float
    free: float
    preparing: float  # from the step's start on the host to its first task


def _row(where: str, cells: dict[str, object]) -> Row:
    def figure(column: str, least: float = 0) -> float:
        try:
            if least - 1 <= (value := float(str(cells.get(column)))) <= _MAX_US:  # differences may round below 0
                return max(0.0, value)
        except ValueError:
            pass
        raise TraceError(f"has {cells.get(column)!r} as {column} in {where}, where microseconds such as 1234.5 belong.")

    device, step = (
        "" if cells.get(column) is None else str(cells[column]).strip().removesuffix(".0")
        for column in ("device_id", "step")
    )
    preparing = figure("preparing", -math.inf) if cells.get("preparing") else 0
    return Row(device, step, *(figure(column) for column in _NEEDED[1:]), preparing)  # type: ignore[call-arg]


def in_csv(file: BinaryIO) -> Iterator[Row]:
    lines = enumerate(io.StringIO(text_of(file), newline=None), 1)
    numbered = list(islice(dropwhile(lambda line: "overlapped" not in line[1].lower(), lines), _MAX_ROWS))
    try:
        delimiter = max(",;\t|", key=numbered[0][1].count)
        # A spreadsheet writes semicolons where its decimal mark is the comma.
        texts = [line.replace(",", ".") if delimiter == ";" else line for _, line in numbered]
        rows = csv.reader(texts, delimiter=delimiter)
        header = ["_".join(re.findall("[a-z]+", cell.lower())) for cell in next(rows)]
        if "type" in header and "index" in header:
            raise MergedTrace("is merged from several ranks. Name the ranks' own folders.")
        if missing := [column for column in _NEEDED if column not in header]:
            raise TraceError(f"is not as torch_npu writes it: it has no column for {missing[0]}.")
        for cells in rows:
            where = f"line {numbered[rows.line_num - 1][0]}"
            if not any(map(str.strip, cells)) or _TOTALS.match(cells[0]):
                continue
            if len(cells) < len(header) or any(map(str.strip, cells[len(header) :])):
                raise TraceError(f"has {len(cells)} cells in {where}, and {len(header)} in its header.")
            yield _row(where, dict(zip(header, cells, strict=False)))
    except csv.Error as error:
        raise TraceError(f"is not as torch_npu writes it: {error}.") from None


def in_database(tables: Tables) -> Iterator[Row]:
    columns = ", ".join([*_NEEDED, tables.column(TABLE, "preparing"), tables.column(TABLE, "deviceId", "''")])
    for number, cells in enumerate(tables.rows(TABLE, columns, f"LIMIT {_MAX_ROWS}"), 1):
        yield _row(f"row {number}", dict(zip((*_NEEDED, "preparing", "device_id"), cells, strict=True)))


def _of_the_busiest(rows: Iterable[Row]) -> tuple[list[Row], str]:
    by_device = defaultdict(list)
    for row in rows:
        if row.step and not row.step.isdecimal():
            raise TraceError(f"has {row.step[:40]!r} as a step, where its number belongs.")
        if row.device and not row.device.isdecimal():
            raise TraceError(f"has {row.device[:40]!r} as a device, where its number belongs.")
        by_device[row.device].append(row)
    if not by_device:
        raise TraceError("has no step.")
    device = max(by_device, key=lambda device: sum(row.computing for row in by_device[device]))
    own = sorted(by_device[device], key=lambda row: row.step.zfill(20))
    if len({row.step for row in own}) < len(own):
        raise TraceError("lists a step twice, as if it were merged from several ranks. Name the ranks' own folders.")
    return own, f"{DEVICE} {device[:20]}" if len(by_device) > 1 else ""


def summary(found: Iterable[Row], traffic: Traffic, identity: Identity, damage: list[str]) -> Summary:
    rows, busiest = _of_the_busiest(found)
    rows[0] = rows[0]._replace(free=rows[0].free + rows[0].preparing)  # CANN's free time begins with the first task
    phases = [Phases(forward=row.computing, collectives=row.exposed, host=row.free) for row in rows]
    # The collectives have the only clock, and a step ends at about its last.
    ends = [told.start_us + told.us for told in traffic.collectives if told.step == rows[0].step]
    starts = accumulate((step.total for step in phases), initial=max(0, max(ends, default=0) - phases[0].total))
    steps = [Step(round(start, 1), own) for start, own in zip(starts, phases, strict=False)] if rows[0].step else []
    computing, exposed, hidden, free = (sum(row[at] for row in rows) for at in range(2, 6))  # type: ignore[misc]
    computing_us, exposed_us, free_us = (round(total / len(rows)) for total in (computing, exposed, free))
    described = _described(traffic, identity)
    return Summary(
        events=len(rows) + len(traffic.collectives),
        seconds=round((computing + exposed + free) / 1e6, 6),
        steps=steps,
        step_mark="ProfilerStep" if steps else None,
        rank=identity.rank,
        world_size=identity.world_size,
        host=identity.host,
        damage=damage,
        device=Device(computing + exposed + free, computing + exposed, computing, exposed + hidden, hidden),
        collectives=collectives.without_stray_sends(described.totals, len(steps)) if described else [],
        transfers=_transfers(described, traffic, [row.step for row in rows]) if described and steps else [],
        breakdown=StepBreakdown(len(steps), computing_us, 0, exposed_us, Idle(other=free_us)),
        platform=Platform(ASCEND, DEVICE, False, busiest),
        transports=traffic.transports(identity),
    )


def _described(traffic: Traffic, identity: Identity) -> collectives.Described | None:
    if not traffic.collectives:
        return None
    calls, numbers = Calls(traffic, identity), dict[Call, int]()
    which = [numbers.setdefault(calls.of(told.name, told.group), len(numbers)) for told in traffic.collectives]
    lengths = np.array([told.us for told in traffic.collectives])
    return collectives.describe(list(numbers), [np.zeros(len(which)), lengths, lengths, np.array(which, float)])


def _transfers(described: collectives.Described, traffic: Traffic, steps: Sequence[str]) -> list[Transfers]:
    """The file says which step a collective is of, and what it moved."""
    spent = defaultdict[str, dict[str, float]](lambda: dict.fromkeys(steps, 0))
    moved = defaultdict[str, float](float)
    for told, at in zip(traffic.collectives, described.which.tolist(), strict=True):
        if (kind := described.kinds[at]).kind not in POINT_TO_POINT and told.step in spent[kind.group]:
            spent[kind.group][told.step] += told.us
            moved[kind.group] += told.bytes / len(steps)
    found = [
        Transfers(group, min(2**53, round(moved[group])), [min(10**15, round(us)) for us in by_step.values()])
        for group, by_step in spent.items()
    ]
    return sorted(found, key=lambda transfers: -fmean(transfers.us))[:_MAX_GROUPS]
