"""A large run's analysis in a process of its own.

On a thread it would take the interpreter from the event loop at each of that loop's system calls. With thousands of
agents, the loop would then miss their heartbeats. The process also gives all its memory back.
"""

import asyncio
import gc
import multiprocessing
import os
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection

from rankscope.analysis.collected import Contribution
from rankscope.analysis.run import RunAnalysis, analyze_run
from rankscope.analysis.suspects import Read
from rankscope.storage.manifest import Manifest


def analyze_apart(
    manifest: Manifest,
    digests: Mapping[str, bytes],
    data: Mapping[str, Mapping[str, str]],
    contributions: Sequence[Contribution],
    read: Read,
    is_wanted: Callable[[], bool] = lambda: True,
) -> RunAnalysis:
    """As `analyze_run`. Raises EOFError or ConnectionError if the process fails, which then logs why."""
    context = multiprocessing.get_context("spawn")  # a fork would copy each page in which it counts a reference
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs,), daemon=True)
    with theirs:
        process.start()
    try:
        with ours:
            ours.send((manifest, digests, data, contributions))
            while is_wanted():
                if ours.poll(0.5):
                    if isinstance(asked := ours.recv(), RunAnalysis):
                        return asked
                    ours.send(read(asked))
            raise asyncio.CancelledError
    finally:
        process.kill()
        process.join()


def _serve(controller: Connection) -> None:
    def read(path: str) -> bytes | None:
        controller.send(path)
        body: bytes | None = controller.recv()
        return body

    gc.disable()
    os.nice(5)  # where cores are short, the controller comes first
    manifest, digests, data, contributions = controller.recv()
    controller.send(analyze_run(manifest, digests, data, contributions, read))
