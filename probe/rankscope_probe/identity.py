"""Who this process is, as the sidecar needs to know it."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from time import time
from typing import Any

from . import jax_calls, placement, torch_facts, usage

_MAX_ANCESTORS = 32
# Only what names the job leaves the process.
_JOB_FLAG = re.compile(r"--(?:standalone|(?:nnodes|rdzv.(?:endpoint|id)|master.(?:addr|port))[= ]\S{1,300})")
_JOB_VARIABLES = (
    *("SLURM_JOB_ID", "SLURMD_NODENAME", "SLURM_STEP_NUM_NODES"),
    *("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE"),
    *("PET_NNODES", "PET_RDZV_ENDPOINT", "PET_RDZV_ID", "PET_MASTER_ADDR", "PET_MASTER_PORT"),
)


class Identity:
    def __init__(self, torch: Any, is_forked: bool) -> None:
        self.torch = torch
        self._born, self._started = time(), usage.started_at()
        self._ancestors: list[int] | None = None
        # A forked child has its parent's process group, and is not that rank.
        self._inherited_group = id(torch_facts.process_group(torch)) if is_forked else None
        self._has_inherited_jax = is_forked and jax_calls.process_and_count() is not None
        self._in_group: tuple[int, int] | None = None  # it is kept when the group is destroyed

    def describe(self, is_launcher: bool, has_sends: bool = False) -> dict[str, Any]:
        if self._ancestors is None:
            self._ancestors = _ancestors()
        group = torch_facts.process_group(self.torch)
        if group is not None and id(group) != self._inherited_group:
            self._in_group = group.rank(), group.size()
        elif self._in_group is None and not self._has_inherited_jax:
            self._in_group = jax_calls.process_and_count()
        return {
            "pid": os.getpid(),
            "ancestors": self._ancestors,
            "born": self._born,
            "started": self._started,
            "groupRank": self._in_group,
            "axes": placement.axes(self._in_group[0], has_sends) if self._in_group else [],
            "actor": placement.actor(),
            "environmentRank": torch_facts.rank_in_the_environment(),
            "jobFlags": " ".join(_JOB_FLAG.findall(" ".join(map(str, sys.argv)))[:8]) if is_launcher else "",
            "jobVariables": {name: text[:300] for name in _JOB_VARIABLES if (text := os.environ.get(name))},
        }


def _ancestors() -> list[int]:
    """The nearest first."""
    found = [os.getppid()]
    with suppress(OSError):
        while found[-1] > 1 and len(found) < _MAX_ANCESTORS:
            with open(f"/proc/{found[-1]}/stat", "rb") as file:
                found.append(int(file.read().rpartition(b")")[2].split()[1]))
    return [pid for pid in found if pid]
