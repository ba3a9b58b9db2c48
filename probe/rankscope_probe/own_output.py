"""The end of a process's output, where that is a plain file. A pipe or a terminal is never touched."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import Iterable

from . import error_text

_READ_BYTES = 8000
_MAX_CHARACTERS = 3000
OWN = ("/proc/self/fd/1", "/proc/self/fd/2")


def tail(paths: Iterable[str]) -> str:
    """Each file is opened anew, so the job's own position in it stays."""
    texts = {}
    for path in paths:
        with suppress(OSError):
            if stat.S_ISREG((status := os.stat(path)).st_mode) and status.st_size:
                with open(path, "rb") as file:
                    start = file.seek(max(0, status.st_size - _READ_BYTES))
                    text = file.read(_READ_BYTES).decode(errors="replace").replace("\r", "\n")
                texts[status.st_ino] = text.partition("\n")[2] if start else text  # half a secret has lost its shape
    return "".join(error_text.scrubbed(text)[-_MAX_CHARACTERS // len(texts) :] for text in texts.values())


def own_tail() -> str:
    """Empty if its lines are mixed with those of the other ranks."""
    return "" if _is_shared_with_the_parent() else tail(OWN)


def _is_shared_with_the_parent() -> bool:
    with suppress(OSError):
        return os.path.samefile(OWN[1], f"/proc/{os.getppid()}/fd/2")
    return False
