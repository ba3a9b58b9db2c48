"""What an open file says of itself: whether it is whole, and whether it is a torch trace."""

import fcntl
import gzip
import re
import signal
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from rankscope.trace.scan import TraceScan, scan
from rankscope_sidecar.files.untrusted import CHUNK

_PID = re.compile(rb'"cat": ?"(?:cpu_op|user_annotation)",[^{}]{0,400}?"pid": ?(\d{1,10})\D')
_KINETO = re.compile(rb'\s*\{.*"schemaVersion".*"(?:traceEvents|deviceProperties)"', re.DOTALL)


@dataclass(frozen=True)
class Inspection:
    whole: bool
    trace: TraceScan | None = None  # of a torch trace
    pid: int | None = None


def has_writer(file: BinaryIO) -> bool:
    """The kernel refuses a read lease on a file that is open for writing. It tells only the file's owner."""
    try:
        # Should the job open the file in this instant, the default signal, SIGIO, would end the agent.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def inspect(path: str, file: BinaryIO) -> Inspection:
    if not path.endswith((".json", ".json.gz")):
        return Inspection(whole=True)
    stream = gzip.GzipFile(fileobj=file) if path.endswith(".gz") else file
    pid, tail = None, b""

    def read(chunk: bytes) -> Iterator[bytes]:
        nonlocal pid, tail
        while chunk:
            if pid is None and (found := _PID.search(tail + chunk)):
                pid = int(found[1])
            tail = (tail + chunk)[-4096:]
            yield chunk
            chunk = stream.read(CHUNK)

    try:
        head = stream.read(CHUNK)
        if not _KINETO.match(head[:4096]):
            return Inspection(whole=bool(head) or ".pt.trace." not in path)
        seen = scan(read(head))
    except EOFError:
        return Inspection(whole=False)
    except (gzip.BadGzipFile, zlib.error):
        return Inspection(whole=True)  # not what its name says, and waiting will not change that
    return Inspection(seen.whole or (b'"traceName"' in tail and tail.rstrip().endswith(b"}")), seen, pid)
