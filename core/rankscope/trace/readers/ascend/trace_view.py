"""trace_view.json: torch's operators, then CANN's calls and tasks, then the arrows from operators to tasks."""

from typing import Any, BinaryIO

import msgspec

from rankscope.trace.readers.ascend.communication import Traffic, is_a_collective
from rankscope.trace.readers.ascend.identity import Identity
from rankscope.trace.readers.ascend.timeline import CANN, DEVICE, OPERATOR, PYTHON, Timeline
from rankscope.trace.readers.chrome_json import TraceReader
from rankscope.trace.readers.format import RankEvents

_CALL = "AscendCL@"
_MAX_OPEN = 10_000  # arrows whose heads have not come, and processes
_KEYS_A_MICROSECOND = 4  # a float has no finer a Unix time


class _Args(msgspec.Struct, gc=False, frozen=True):
    task_type: Any = msgspec.field(default=None, name="Task Type")
    size: Any = msgspec.field(default=None, name="data size(Byte)")
    direction: Any = msgspec.field(default=None, name="memcpy direction")
    count: Any = None
    data_type: Any = None
    rank_size: Any = None
    labels: Any = None


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    name: str = ""
    cat: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float = 0
    dur: float = 0
    id: int | float | str | None = None
    args: _Args | None = None


_NO_ARGS = _Args()


def read(file: BinaryIO, traffic: Traffic, identity: Identity, damage: list[str]) -> RankEvents:
    """An arrow's head is at the very start of its task, so that time is the key of both."""
    reader, timeline = TraceReader(file), Timeline(traffic, identity)
    devices: dict[object, str] = {}  # an NPU's tasks and its collectives are two processes with one label
    tails: dict[object, _Event] = {}
    process, has_arrows, has_tasks = None, False, False
    for batch in reader.batches(_Event):
        for event in batch:
            phase, category, name, start = event.ph, event.cat, event.name, event.ts
            if phase == "X":
                if category in (OPERATOR, PYTHON):
                    timeline.add_call(category, name, start, event.dur, event.tid)
                    process = event.pid
                elif name.startswith(_CALL):
                    timeline.add_call(CANN, name.removeprefix(_CALL), start, event.dur, event.tid)
                elif (args := event.args or _NO_ARGS).task_type is not None:
                    if name != args.task_type or name.startswith("MEM"):
                        task = name, start, event.dur, start * _KEYS_A_MICROSECOND, devices.get(event.pid, DEVICE)
                        timeline.add_task(*task, args.size, str(args.direction))
                        has_tasks = True
                elif not category and is_a_collective(name) and "@" not in name:
                    task = name, start, event.dur, start * _KEYS_A_MICROSECOND, devices.get(event.pid, DEVICE)
                    timeline.add_collective(*task, elements=args.count, dtype=args.data_type, group_size=args.rank_size)
            elif category == "async_npu":
                if phase == "s" and len(tails) < _MAX_OPEN:
                    tails[event.id] = event
                elif phase == "f" and (tail := tails.pop(event.id, None)):
                    timeline.add_launch(start * _KEYS_A_MICROSECOND, tail.ts, tail.tid)
                    has_arrows = True
            elif name == "process_labels" and event.args and len(devices) < _MAX_OPEN:
                devices[event.pid] = str(event.args.labels)
    timeline.events.process = process if isinstance(process, int) and 0 <= process < 2**32 else None
    if process is not None and has_tasks and not has_arrows:
        damage.append("no kernel is linked to its operator, so its phases are by the time at which kernels ran")
    return timeline.rank([*reader.damage, *damage])
