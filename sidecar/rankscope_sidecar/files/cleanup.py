"""What piles up in the shared folders: traces that came too late or failed to upload, and ended processes' files."""

import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from rankscope_sidecar.kineto.endpoint import is_bound

PREFIX = "rankscope-"
KEPT_SECONDS = 6 * 3600  # time enough to copy one out with kubectl cp
_NOTES_KEPT_SECONDS = 600


def stem(run: str) -> str:
    """The start of the names of a run's files, for a profiler or a script that takes only plain names."""
    return PREFIX + re.sub(r"[^\w-]", "_", run)


def is_spent(name: str, age: float, is_listening: Callable[[], bool]) -> bool:
    if name.startswith(PREFIX):
        return age > KEPT_SECONDS
    # Every process that ever imported torch leaves these, and a loader may spawn new ones for weeks.
    if name.startswith("dynoconfigclient"):
        return age > _NOTES_KEPT_SECONDS and not is_listening()
    return name.startswith(("exiting_", "probe_")) and age > _NOTES_KEPT_SECONDS


def sweep(folder: str, now: float, probed: Collection[int] = ()) -> None:
    """`probed` has the PIDs of the processes whose probe is connected."""
    in_use = {f"probe_{pid}" for pid in probed}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                age = now - entry.stat(follow_symlinks=False).st_mtime
                if entry.name not in in_use and is_spent(entry.name, age, partial(is_bound, entry.path)):
                    os.unlink(entry.path)
