"""Write down where a process is, for a job that makes no progress: its stack, device, last collectives and output.

Each is a line of its own, so that the stack is there even if a stuck device holds the flight recorder up.
"""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from typing import Any, Iterator

from . import blockers, dead_threads, exit_holders, lost_batches, own_output, sends, sight, torch_facts
from .accelerator import with_a_context
from .device_events import DeviceEvents
from .sight import Sight
from .stacks import places_in_the_job
from .state import State
from .unpatched import sleep
from .usage import cpu_seconds_of

_BETWEEN_SAMPLES_SECONDS = 0.2
_STUCK_SECONDS = 5.0
_BUSY_CORES = 0.15  # it may share its core with other ranks
_MAX_GROUPS = 256


def write(path: str, state: State, still_seconds: float, with_collectives: bool) -> None:
    """On the probe's own thread, and without its lock."""
    with suppress(Exception):  # a thread that ended here would make its rank seem silent
        with open(f"{path}.tmp", "wb", buffering=0) as file:
            os.fchmod(file.fileno(), 0o644)
            earlier, used = places_in_the_job(state.training_thread), cpu_seconds_of(state.training_thread_id)
            sleep(_BETWEEN_SAMPLES_SECONDS)
            seen, used = sight.of(state.training_thread), cpu_seconds_of(state.training_thread_id) - used
            stack = seen.places
            groups = _groups() if with_collectives else {}
            answer = {"stack": stack, "isMoving": stack != earlier, "groups": groups, **_causes(state, seen, used)}
            answer["deadThread"] = dead_threads.describe(still_seconds)
            file.write(json.dumps(answer).encode() + b"\n")
            if state.device and (whereabouts := state.device.whereabouts()):
                # The stages of a pipeline pass different marks by design.
                whereabouts.update({"reached": {}} if sends.were_made else {})
                file.write(json.dumps({"device": whereabouts}).encode() + b"\n")
            is_stuck = stack == earlier and still_seconds >= _STUCK_SECONDS
            with suppress(Exception):  # a torch with no recorder, or with one of another shape
                for dump in _dumps(state, is_stuck) if groups else ():
                    file.write(dump + b"\n")
            if with_collectives:  # last, since the file may be on the storage that hangs
                file.write(json.dumps({"output": own_output.own_tail()}).encode() + b"\n")
        os.rename(f"{path}.tmp", path)


def _causes(state: State, seen: Sight, cpu_seconds: float) -> dict[str, Any]:
    with suppress(Exception):
        is_on_cpus = torch_facts.accelerator_in_use(state.torch) is None
        is_busy = cpu_seconds > _BETWEEN_SAMPLES_SECONDS * _BUSY_CORES
        return {
            "isOnCpus": is_on_cpus,
            "isBusy": is_busy and (is_on_cpus or seen.spins or seen.is_fetching),  # a wait for a GPU spins too
            "isExiting": seen.blocked_on == sight.EXIT,
            "holders": exit_holders.describe() if seen.blocked_on == sight.EXIT else [],
            "blocker": seen.clogged_child or blockers.of(state.training_thread, state.training_thread_id),
            "lostBatch": lost_batches.describe(),
        }
    return {}


def _groups() -> dict[str, tuple[str, list[int]]]:
    """gloo's dumps do not list their members."""
    with suppress(AttributeError, LookupError, RuntimeError):
        world = sys.modules["torch.distributed.distributed_c10d"]._world
        return {
            name: (getattr(group, "group_desc", ""), list(world.pg_group_ranks[group]))
            for group, name in list(world.pg_names.items())[:_MAX_GROUPS]
        }
    return {}


def _dumps(state: State, is_stuck: bool) -> Iterator[bytes]:
    c10d = state.torch._C._distributed_c10d
    if hasattr(c10d, "_dump_fr_trace_json"):
        yield c10d._dump_fr_trace_json(True, False)
    if hasattr(c10d, "_dump_nccl_trace_json"):
        counters = c10d._dump_nccl_trace_json(False, False)
        groups = json.loads(counters).get("pg_status", {}).values()
        is_open = any(group["last_enqueued_collective"] != group["last_completed_collective"] for group in groups)
        yield (is_open and is_stuck and _entries(state, c10d)) or counters


def _entries(state: State, c10d: Any) -> bytes | None:
    """They ask the GPU about their events, with the GIL held. So only a rank that stands still is asked for them."""
    found = None
    if accelerator := state.accelerator or with_a_context(state.torch):
        with DeviceEvents(state.torch, accelerator).asking(from_outside=True) as may_ask:
            found = c10d._dump_nccl_trace_json(True, False) if may_ask else None
    return found
