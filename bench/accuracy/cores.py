"""Keep the ranks of a healthy job equally fast.

On a shared machine, one core can be a fifth slower than another for many seconds. The rank on it is then a true
straggler that nobody planted. So the ranks' training threads change cores many times in a step.
"""

import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

_TURN_SECONDS = 0.008


@contextmanager
def taking_turns(pids: Sequence[int]) -> Iterator[None]:
    """With more ranks than cores, this is left to the kernel."""
    cores, done = sorted(os.sched_getaffinity(0)), threading.Event()

    def rotate() -> None:
        for turn in itertools.count():
            if len(pids) > len(cores) or done.wait(_TURN_SECONDS):
                return
            for at, pid in enumerate(pids):
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(pid, {cores[(at + turn) % len(pids)]})

    thread = threading.Thread(target=rotate, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
