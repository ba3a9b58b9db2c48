"""When the job last showed that it makes progress: by a step, by a batch, or by moving through torch's code."""

from __future__ import annotations

import re
from typing import Callable, Collection

from .stalls import Places
from .steps import Source

_QUIET_SECONDS = 1.5  # before a stack is looked at
_REMEMBERED_SECONDS = 12 * 3600.0
_COMPUTES = re.compile(r"/(?!distributed/|utils/data/|multiprocessing/)")  # below torch's folder
_COMPILES = re.compile(r"/torch/(_dynamo/convert_frame|_inductor/compile_fx)\.py$")


class Signs:
    def __init__(self, torch_folder: str, now: float) -> None:
        self._torch_folder = torch_folder
        self.at = now
        self.longest_pause = 0.0  # that the job has come back from, since its first step
        self._paused_at = now
        self._has_stepped = False
        self._stack: Places = ()

    def look(self, sources: Collection[Source], has_stepped: bool, now: float, sample: Callable[[], Places]) -> None:
        latest = max((source.last for source in sources if source.times), default=0.0)
        if latest > self.at:
            self._stack = ()
        elif now - self.at > _QUIET_SECONDS:
            earlier, self._stack = self._stack, sample()
            if earlier and self._stack and self._stack != earlier and _is_work(self._stack, self._torch_folder):
                latest = now
        if latest > self.at:
            is_forgotten = now - self._paused_at > _REMEMBERED_SECONDS
            if self._has_stepped and (latest - self.at > self.longest_pause * 0.9 or is_forgotten):
                self.longest_pause, self._paused_at = latest - self.at, now
            self.at = latest
        self._has_stepped = has_stepped


def _is_work(stack: Places, torch_folder: str) -> bool:
    """A loop that only polls for something moves too."""
    innermost = stack[-1][1]
    computes = innermost.startswith(torch_folder) and _COMPUTES.match(innermost, len(torch_folder))
    return bool(computes) or any(_COMPILES.search(file) for _, file, _ in stack)
