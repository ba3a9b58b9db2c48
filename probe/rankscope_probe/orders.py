"""What the sidecar asks of the probe, and when the window that it asks for is over. No I/O."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from typing import Any, NamedTuple, Sequence

VERSION = 1  # of the channel, in both directions
_MAX_SECONDS = 3600.0
EDGES_FOR_AN_ANSWER = 3  # around two whole steps
_FIRST_STEP_SECONDS = 60.0  # how long a job that has made no step yet may show no sign of life
_STEM = re.compile(r"rankscope-[\w-]{1,100}", re.ASCII)
_OPTIONS = ("shapes", "stacks", "memory", "flops", "modules", "hlo")


class Order(NamedTuple):
    stem: str  # the start of the names of the run's files
    start: float
    seconds: float  # by steps, the longest that it may take
    steps: int = 0
    first_step: int = 0  # the number of the step at whose end a window by steps opens, if the ranks agree on one
    stretch_seconds: float = 0  # how long a window by time may last while it holds too few steps
    enough_bytes: int = 0  # of events, after which a trace that holds two whole steps ends; 0 for the whole window
    sharers: int = 1  # how many processes of the pod are captured
    disk_bytes: int = 2**53  # for the traces of all of those
    pods_on_the_node: int = 1  # that are captured
    is_automatic: bool = False  # nobody has asked for it, so the job must hardly feel it
    use_daemon: bool = True
    may_start_xla_s: bool = True  # profiler; not if the sidecar calls the job's own server
    only_samples: bool = False  # for a loader's worker
    options: frozenset[str] = frozenset()


class Request(NamedTuple):
    """Anything but a capture."""

    watch: bool | None = None
    stacks: str | None = None  # the start of the name of the file for them
    collective: bool = False  # tell which one the rank is in


def decode_request(datagram: bytes) -> Request | None:
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        fields = json.loads(datagram)
        if fields["version"] == VERSION and isinstance(fields.get("watch"), bool):
            return Request(watch=fields["watch"])
        if fields["version"] == VERSION and fields.get("collective") is True:
            return Request(collective=True)
        if fields["version"] == VERSION and _STEM.fullmatch(fields["stacks"]):
            return Request(stacks=fields["stacks"])
    return None


def decode(datagram: bytes, now: float) -> Order | None:
    """None for anything but a sound order."""
    try:
        fields = json.loads(datagram)
        order = Order(
            stem=fields["stem"],
            start=_number(fields["start"], now - _MAX_SECONDS, now + _MAX_SECONDS),
            seconds=_number(fields["seconds"], 0, _MAX_SECONDS),
            steps=int(_number(fields.get("steps", 0), 0, 10**6)),
            first_step=int(_number(fields.get("firstStep", 0), 0, 2**53)),
            stretch_seconds=_number(fields.get("stretchSeconds", 0), 0, _MAX_SECONDS),
            enough_bytes=int(_number(fields.get("enoughBytes", 0), 0, 2**53)),
            sharers=int(_number(fields.get("sharers", 1), 1, 2**20)),
            disk_bytes=int(_number(fields.get("diskBytes", 2**53), 0, 2**53)),
            pods_on_the_node=int(_number(fields.get("podsOnTheNode", 1), 1, 2**20)),
            is_automatic=fields.get("isAutomatic") is True,
            use_daemon=fields.get("useDaemon") is True,
            may_start_xla_s=fields.get("callsTheServer") is not True,
            only_samples=fields.get("onlySamples") is True,
            options=frozenset(name for name in _OPTIONS if name in fields.get("options", ())),
        )
        is_sound = fields["version"] == VERSION and _STEM.fullmatch(order.stem)
    except (ValueError, TypeError, LookupError, RecursionError):
        return None
    return order if is_sound else None


def _number(value: Any, least: float, most: float) -> float:
    if not least <= value <= most:
        raise ValueError(value)
    return float(value)


def reachable_first_step(order: Order, step: int, step_seconds: float | None, now: float) -> int:
    """0 if this process is too far from it, as after a restart. It then goes by the clock."""
    ahead = (order.first_step - step) * (step_seconds or 0)
    return order.first_step if step_seconds and ahead <= 2 * (order.start - now) + 5 * step_seconds + 5 else 0


def _timeout(order: Order) -> float:
    return max(order.seconds / 5, min(order.seconds, 10))


def opens(order: Order, first_step: int, step: int, now: float) -> bool:
    """Whether a window by steps opens at the end of this one. A job that has slowed down is not waited for for ever."""
    return step >= first_step or now > order.start + _timeout(order) / 2 if first_step else now >= order.start


def has_waited_too_long(order: Order, now: float) -> bool:
    """For the first step of a window by steps."""
    return now > order.start + _timeout(order)


def ended(edges: Sequence[float], queued_seconds: float, now: float) -> Sequence[float]:
    """Of steps that were only queued, as many as the device has had the time for, and one to spare."""
    return edges[: int((now - edges[0]) / queued_seconds)] if edges and queued_seconds else edges


def is_over(order: Order, edges: Sequence[float], step_seconds: float | None, last_sign: float, now: float) -> bool:
    """`edges` are the ends of steps in the window. `last_sign` is 0 for a process that is not expected to step."""
    if order.steps:
        return len(edges) > order.steps or now > order.start + order.seconds
    if now < order.start + order.seconds:
        return False
    if len(edges) >= EDGES_FOR_AN_ANSWER or now >= order.start + order.stretch_seconds:
        return True
    return now - last_sign > (3 * step_seconds if step_seconds else _FIRST_STEP_SECONDS)
