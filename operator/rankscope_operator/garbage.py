"""When Python looks for cycles, and gives memory back. With 16,000 pods, a full collection takes seconds."""

import asyncio
import ctypes
import gc
import itertools
import time
from contextlib import suppress

from rankscope.run.agents import AgentRegistry

_MANY_AGENTS = 2048
_EVERY_SECONDS, _AT_LEAST_EVERY_SECONDS = 600.0, 3600.0
_TRIM_SECONDS = 15
_NEVER = 2**31 - 1
_MANY_YOUNG = 50_000  # objects. Each pulse stays until the next, and would be looked through twice meanwhile.


def is_due(seconds: float, is_in_a_large_run: bool, was_in_one: bool) -> bool:
    """After `seconds` without. In a large run the heap is largest, and the controller has the least time to spare."""
    return seconds >= _AT_LEAST_EVERY_SECONDS if is_in_a_large_run else was_in_one or seconds >= _EVERY_SECONDS


def _trim() -> None:
    """glibc keeps what thousands of handshakes or reports have taken at once, which can be 400 MiB."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


async def collect_between_runs(agents: AgentRegistry) -> None:
    """Until it is cancelled. A small fleet leaves the choice to Python."""
    young, middle, old = gc.get_threshold()
    collected_at, was_in_one = time.monotonic(), False
    for second in itertools.count():
        await asyncio.sleep(1)
        is_large, is_in_one = len(agents.connections) > _MANY_AGENTS, len(agents.handlers) > _MANY_AGENTS
        gc.set_threshold(*((_MANY_YOUNG, middle, _NEVER) if is_large else (young, middle, old)))
        if not is_large:
            collected_at = time.monotonic()
        elif is_due(time.monotonic() - collected_at, is_in_one, was_in_one):
            gc.collect()
            collected_at = time.monotonic()
        if is_large and second % _TRIM_SECONDS == 0:
            await asyncio.to_thread(_trim)
        was_in_one = is_in_one
