"""Kineto's datagrams and requests. No I/O."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rankscope.records.protocol import TICK_SECONDS

_HEADER = struct.Struct("Q32s")
_BODY = struct.Struct("iiq")
_MAX_ANCESTRY = 64
_WANTS_ACTIVITIES = 2

_LATE_TICK_SECONDS = 0.05
# What a process that has no optimizer, such as a launcher, collects when it is asked for steps.
FALLBACK_SECONDS = 3

_OPTIONS = {
    "shapes": "PROFILE_REPORT_INPUT_SHAPES",
    "stacks": "PROFILE_WITH_STACK",
    "memory": "PROFILE_PROFILE_MEMORY",  # never PROFILE_MEMORY, which leaves a core spinning for good
    "flops": "PROFILE_WITH_FLOPS",
    "modules": "PROFILE_WITH_MODULES",
}


@dataclass(frozen=True)
class Poll:
    pid: int
    ancestors: tuple[int, ...]
    idle: bool


@dataclass(frozen=True)
class Context:
    gpu: int
    pid: int


def decode(datagram: bytes) -> Poll | Context | None:
    """None for anything that is not a whole, known message."""
    if len(datagram) < _HEADER.size + _BODY.size:
        return None
    size, kind = _HEADER.unpack_from(datagram)
    if size != len(datagram) - _HEADER.size:
        return None
    first, second, _job = _BODY.unpack_from(datagram, _HEADER.size)
    kind = kind.partition(b"\0")[0]  # the client leaves the rest of the field uninitialised
    if kind == b"ctxt":
        return Context(gpu=first, pid=second)
    if kind == b"req" and 1 <= second <= _MAX_ANCESTRY and size >= _BODY.size + 4 * second:
        pid, *ancestors = struct.unpack_from(f"{second}i", datagram, _HEADER.size + _BODY.size)
        if pid > 0:
            # The client never lists PID 1 as an ancestor, and in a container that is often the launcher.
            return Poll(pid, (*ancestors, 1) if pid != 1 else (), bool(first & _WANTS_ACTIVITIES))
    return None


def poll_reply(request: str) -> bytes:
    body = request.encode()
    return _HEADER.pack(len(body), b"req") + body


def context_reply(processes_on_gpu: int) -> bytes:
    body = struct.pack("i", processes_on_gpu)
    return _HEADER.pack(len(body), b"ctxt") + body


def warmup_that_fits(start: float, warmup: float, now: float) -> int | None:
    """None if it is too late. A process that polls late gets less warm-up, so that it still starts with the rest."""
    room = start - now - TICK_SECONDS
    return None if room < 0 else min(math.ceil(warmup), max(0, math.floor(room - _LATE_TICK_SECONDS)))


def request_by_time(path: str, options: Mapping[str, Any], start: float, seconds: float, warmup: int) -> str:
    return _lines(path, options, _timing(start, seconds, warmup))


def request_by_steps(path: str, options: Mapping[str, Any], steps: int, warmup: float, now: float) -> str:
    keys = {
        "PROFILE_START_ITERATION": 0,  # a past step, which means the next one
        "ACTIVITIES_ITERATIONS": steps,
        "ACTIVITIES_WARMUP_ITERATIONS": int(warmup > 0),
    }
    return _lines(path, options, keys | _timing(now + 2 * TICK_SECONDS, FALLBACK_SECONDS, 0))


def request_for_a_probe(path: str, options: Mapping[str, Any]) -> str:
    """The probe makes Kineto's steps itself: one begins the warm-up, the next the trace, and the third ends it."""
    keys = {"PROFILE_START_ITERATION": 0, "ACTIVITIES_ITERATIONS": 1, "ACTIVITIES_WARMUP_ITERATIONS": 1}
    return _lines(path, options, keys)


def _timing(start: float, seconds: float, warmup: int) -> dict[str, int]:
    return {
        "PROFILE_START_TIME": round(start * 1000),
        "ACTIVITIES_DURATION_MSECS": max(1, round(seconds * 1000)),
        "ACTIVITIES_WARMUP_PERIOD_SECS": warmup,
    }


def _lines(path: str, options: Mapping[str, Any], keys: dict[str, int]) -> str:
    if not path.isprintable() or "#" in path or "=" in path:
        raise ValueError(f"Kineto cannot take the path {path!r}")
    settings = {
        "ACTIVITIES_LOG_FILE": path,
        **{key: int(value) for key, value in keys.items()},
        "ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB": int(options.get("gpuBufferMB", 128)),
        **{key: "true" if options.get(option) else "false" for option, key in _OPTIONS.items()},
    }
    return "".join(f"{key}={value}\n" for key, value in settings.items())
