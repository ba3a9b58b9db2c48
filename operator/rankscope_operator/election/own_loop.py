"""Work that must not queue behind thousands of sidecars. One turn of the main event loop can then take seconds."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress


async def on_its_own_loop(work: Coroutine[None, None, None], still_here: Callable[[], None]) -> None:
    """Runs it on a thread, and raises its error. The caller's loop calls `still_here` about once a second."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def run() -> None:
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(task)

    thread = asyncio.get_running_loop().run_in_executor(None, run)
    try:
        while not thread.done():
            still_here()
            await asyncio.wait([thread], timeout=1)
    finally:
        loop.call_soon_threadsafe(task.cancel)
        try:
            await thread
        finally:
            if not loop.is_running():
                loop.close()
