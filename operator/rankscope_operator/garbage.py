"""When Python looks for cycles. With 16,000 pods, a full collection stops the controller for seconds."""

import asyncio
import gc
import time

from rankscope.run.agents import AgentRegistry

_MANY_AGENTS = 2048
_EVERY_SECONDS, _AT_LEAST_EVERY_SECONDS = 600.0, 3600.0
_NEVER = 2**31 - 1


def is_due(seconds: float, is_in_a_large_run: bool, was_in_one: bool) -> bool:
    """After `seconds` without. In a large run the heap is largest, and the controller has the least time to spare."""
    return seconds >= _AT_LEAST_EVERY_SECONDS if is_in_a_large_run else was_in_one or seconds >= _EVERY_SECONDS


async def collect_between_runs(agents: AgentRegistry) -> None:
    """Until it is cancelled. A small fleet leaves the choice to Python."""
    young, middle, old = gc.get_threshold()
    collected_at, was_in_one = time.monotonic(), False
    while True:
        await asyncio.sleep(1)
        is_large, is_in_one = len(agents.connections) > _MANY_AGENTS, len(agents.handlers) > _MANY_AGENTS
        gc.set_threshold(young, middle, _NEVER if is_large else old)
        if not is_large:
            collected_at = time.monotonic()
        elif is_due(time.monotonic() - collected_at, is_in_one, was_in_one):
            gc.collect()
            collected_at = time.monotonic()
        was_in_one = is_in_one
