"""Summarises trace files, one to a core."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rankscope.errors import UserError
from rankscope.records.protocol import RANK_SUMMARY
from rankscope.records.summary import Summary
from rankscope.trace.readers import files_beside
from rankscope.trace.readers.ascend.layout import folder_of
from rankscope.trace.readers.format import Beside, MergedTrace, TraceError
from rankscope.trace.summarise import summaries


@dataclass(frozen=True)
class Refusal:
    cause: str  # completes a sentence that begins with the file's name
    merged: bool = False


def read(path: Path) -> list[Summary] | Refusal:
    try:
        if path.name.endswith(RANK_SUMMARY):
            return [msgspec.json.decode(path.read_bytes(), type=Summary)]
        whole = Path(os.path.abspath(path))
        with path.open("rb") as file, ExitStack() as opened:
            others = {other.name: opened.enter_context(other.open("rb")) for other in files_beside(whole)}
            return summaries(file, Beside(folder_of(whole).name, others))
    except TraceError as error:
        return Refusal(str(error), merged=isinstance(error, MergedTrace))
    except (msgspec.DecodeError, RecursionError) as error:
        return Refusal(f"is not a rank's summary: {error}.")
    except OSError as error:
        return Refusal(f"cannot be read: {error.strerror or error}.")


def _end_with_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker at once, without a traceback

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def read_all(paths: Sequence[Path], jobs: int | None) -> Generator[list[Summary] | Refusal, None, None]:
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
