"""What a process leaves at its very end: the stacks at a fatal signal, or else one byte, which is its exit code."""

import os
import re
from contextlib import suppress

from rankscope_sidecar.files import untrusted
from rankscope_sidecar.probes.server import ProbeServer

_MAX_BYTES = 256 << 10
_LAST_OF_A_DUMP = re.compile(rb"  (File|Binary file) |Extension modules: |Fatal Python error: ")


def read(probes: ProbeServer, container: str, pid: int) -> bytes:
    with suppress(OSError), untrusted.open_regular(probes.folder_of(container), f"probe_{pid}.fatal") as file:
        return file.read(_MAX_BYTES)
    return _dump_in(probes.errors_of(container, pid))


def _dump_in(errors: int | None) -> bytes:
    """By the job's own faulthandler. A forked child writes there too, and the rank then says more."""
    if errors is not None:
        with suppress(OSError):
            tail = os.pread(errors, _MAX_BYTES, max(0, os.fstat(errors).st_size - _MAX_BYTES))
            if _LAST_OF_A_DUMP.match(tail.rstrip().rpartition(b"\n")[2]):
                return tail
    return b""
