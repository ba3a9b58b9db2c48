"""Summarises trace files, one to a core."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path

from rankscope.errors import UserError
from rankscope.records.summary import Summary
from rankscope.storage.layout import MERGED_KEY
from rankscope.trace.reader import TraceError, read_header
from rankscope.trace.summarise import summarise


@dataclass(frozen=True)
class Refusal:
    cause: str  # completes a sentence that begins with the file's name
    merged: bool = False


def read(path: Path) -> Summary | Refusal:
    try:
        with path.open("rb") as file:
            if file.seekable():
                if MERGED_KEY in read_header(file):
                    return Refusal("is a merged trace. Name the ranks' own files.", merged=True)
                file.seek(0)
            return summarise(file)
    except TraceError as error:
        return Refusal(str(error))
    except OSError as error:
        return Refusal(f"cannot be read: {error.strerror or error}.")


def _end_with_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker at once, without a traceback

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def read_all(paths: Sequence[Path], jobs: int | None) -> Generator[Summary | Refusal, None, None]:
    """In the order of the paths."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(jobs or cores, len(paths))
    if workers <= 1:
        yield from map(read, paths)
        return
    pool = ProcessPoolExecutor(workers, initializer=_end_with_the_parent)
    try:
        yield from pool.map(read, paths)
    except BrokenProcessPool:
        raise UserError("A process that read traces was killed. If memory ran out, lower --jobs.") from None
    finally:
        pool.shutdown(cancel_futures=True)
