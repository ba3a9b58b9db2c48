"""ascend_pytorch_profiler.db: the same timeline as tables, with names as ids and times in nanoseconds."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from rankscope.trace.readers import format
from rankscope.trace.readers.ascend.communication import Traffic
from rankscope.trace.readers.ascend.identity import Group, Identity, key_of
from rankscope.trace.readers.ascend.timeline import CANN, DEVICE, OPERATOR, PYTHON, Timeline
from rankscope.trace.readers.format import RankEvents, TraceError
from rankscope.trace.readers.sqlite import Tables

_OPERATORS, _PYTHON = 50001, 50003  # in PYTORCH_API's column `type`
_STEP = "ProfilerStep#"
_NEVER = 2**63 - 1
_MAX_ENTRIES = 1000  # of a table that describes the run
_START, _END = "CAST(startNs AS INTEGER)", "CAST(endNs AS INTEGER)"  # torch_npu stores them as text
_SPAN = f"{_START} / 1e3, ({_END} - {_START}) / 1e3"
_KEY = "ifnull(CAST(connectionId AS INTEGER), -1)"


def read(tables: Tables, traffic: Traffic, identity: Identity, damage: list[str]) -> RankEvents:
    if "TASK" not in tables and "PYTORCH_API" not in tables:
        raise TraceError("is a database of Ascend's profiler with neither operators nor tasks.")
    _add_to(identity, tables)
    timeline = Timeline(traffic, identity)
    # Its rows are about in the order of their times.
    past = f"WHERE startNs LIMIT 1 OFFSET {format.MAX_EVENTS}"
    horizon = next(tables.rows("TASK", _START, past), [_NEVER])[0]
    if horizon < _NEVER:
        timeline.horizon.us = horizon / 1000
    _add_work(timeline, tables, horizon)
    _add_launches(timeline, tables, horizon)
    _add_calls(timeline, tables, horizon)
    model = next(tables.rows("NPU_INFO", "ifnull(name, '') || ''"), [""])[0]
    return timeline.rank(damage, ascii(model)[1:-1][:60])


def _add_to(identity: Identity, tables: Tables) -> None:
    ranks = {rank for (rank,) in tables.rows("RANK_DEVICE_MAP", "CAST(rankId AS INTEGER)", f"LIMIT {_MAX_ENTRIES}")}
    if identity.rank is None and len(ranks) == 1 and (rank := ranks.pop()) is not None and 0 <= rank < 2**24:
        identity.rank = rank
    for (host,) in tables.rows("HOST_INFO", "hostName || ''", "WHERE hostName != '' LIMIT 1"):
        identity.host = ascii(host)[1:-1][:253]
    for (groups,) in tables.rows("META_DATA", "value || ''", "WHERE name = 'parallel_group_info' LIMIT 1"):
        with suppress(msgspec.DecodeError):
            identity.add_groups(msgspec.json.decode(groups or "", type=dict[str, Group]))


def _text(tables: Tables, column: str, table: str = "STRING_IDS", value: str = "value") -> str:
    """For a query: the text that a column's id stands for."""
    found = f"(SELECT substr(s.{value}, 1, 2000) || '' FROM {table} s WHERE s.id = {column})"
    return f"ifnull({found if table in tables else 'NULL'}, '')"


def _events(tables: Tables, table: str, what: str, horizon: int, where: str = "1", by: str = _START) -> Iterator[Any]:
    return tables.rows(table, what, f"WHERE {where} AND {_START} > 0 AND {_END} > 0 AND {by} < {horizon}")


def _add_work(timeline: Timeline, tables: Tables, horizon: int) -> None:
    device = f"'{DEVICE} ' || ifnull(deviceId, '')"
    kernel = f"{_text(tables, 'c.name')}, {_SPAN}, {_KEY}, {device}"
    for row in _events(tables, "TASK t, COMPUTE_TASK_INFO c", kernel, horizon, "c.globalTaskId = t.globalTaskId"):
        timeline.add_task(*row)
    kind, about = _text(tables, "t.taskType"), "0, ''"
    if "MEMCPY_INFO" in tables:
        direction = _text(tables, "m.memcpyOperation", "ENUM_MEMCPY_OPERATION", "name")
        own = "FROM MEMCPY_INFO m WHERE m.globalTaskId = t.globalTaskId"
        about = f"(SELECT m.size {own}), (SELECT {direction} {own})"
    for row in _events(tables, "TASK t", f"{kind}, {_SPAN}, {_KEY}, {device}, {about}", horizon, f"{kind} LIKE 'MEM%'"):
        timeline.add_task(*row)

    table = "COMMUNICATION_OP"
    on = tables.column(table, "deviceId", "(SELECT deviceId FROM TASK LIMIT 1)" if "TASK" in tables else "0")
    dtype = _text(tables, tables.column(table, "dataType"), "ENUM_HCCL_DATA_TYPE", "name")
    what = f"{_text(tables, 'opName')}, {_SPAN}, {_KEY}, '{DEVICE} ' || ifnull({on}, ''), {_text(tables, 'groupName')}"
    what += f", {tables.column(table, 'count')}, {dtype}, {tables.column(table, 'rankSize')}"
    keys = lru_cache(_MAX_ENTRIES)(key_of)
    for *task, group, elements, dtype, size in _events(tables, table, what, horizon):
        key = group if not group or group.isdecimal() else keys(group)
        timeline.add_collective(*task, elements=elements, dtype=dtype, group=key, group_size=size)


def _add_launches(timeline: Timeline, tables: Tables, horizon: int) -> None:
    """The queue's events have connections too, which are numbered apart from CANN's."""
    what = f"CAST(c.connectionId AS INTEGER), {_START} / 1e3, globalTid"
    is_an_operator = f"{_text(tables, 'p.name')} NOT LIKE '__queue%'"
    own = f"c.id = p.connectionId AND c.connectionId IS NOT NULL AND {is_an_operator}"
    for row in _events(tables, "PYTORCH_API p, CONNECTION_IDS c", what, horizon, own):
        timeline.add_launch(*row)


def _add_calls(timeline: Timeline, tables: Tables, horizon: int) -> None:
    what = f"{_text(tables, 'p.name')}, {_SPAN}, globalTid"
    kind = tables.column("PYTORCH_API", "type", str(_OPERATORS))
    own, thread = f"{kind} IN ({_OPERATORS}, {_PYTHON})", None
    has_steps = False
    for code, name, start, length, thread in _events(tables, "PYTORCH_API p", f"{kind}, {what}", horizon, own, _END):
        timeline.add_call(PYTHON if code == _PYTHON else OPERATOR, name, start, length, thread)
        has_steps = has_steps or name.startswith(_STEP)
    process = timeline.events.process = thread >> 32 if isinstance(thread, int) and thread > 0 else None
    for number, start, length in () if has_steps else _events(tables, "STEP_TIME", f"id, {_SPAN}", horizon, by=_END):
        timeline.add_call(OPERATOR, f"{_STEP}{number}", start, length, process and process << 32 | process)
    for row in _events(tables, "CANN_API p", what, horizon, by=_END):
        timeline.add_call(CANN, *row)
