"""What this process's Kineto has been through, which decides how it can be used next.

Kineto cannot cancel a trace. So the sidecar always asks it for one step of warm-up and one of trace, and only the probe
tells it of steps: three calls warm up, start and stop the trace, at whatever moment the probe chooses.
"""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from . import native, torch_facts
from .cupti import Cupti
from .cupti_errors import CuptiErrors


class Kineto:
    def __init__(self, torch: Any, folder: str, started_early: bool) -> None:
        self.torch = torch
        self.folder = folder
        self.has_threads = started_early  # a forked child would wait for them at its exit, for ever
        self.is_polling = started_early
        self.retired: str | None = None  # why the daemon cannot be used any more
        self.cupti = Cupti(torch)
        self.cupti_errors = CuptiErrors(torch)
        self.job_is_profiling = False
        self.is_making_way = False  # the job's profiler is about to start, and waits for ours
        self.job_s_sessions = 0  # counts the job's calls that start one
        self.is_our_call = False  # to torch.profiler
        self.step = torch and torch.autograd._kineto_step
        self._library: Any = None
        if started_early:
            self._mark()

    def _mark(self) -> None:
        """Tells the sidecar, even while the two are not connected, that the process which polls has the probe."""
        with suppress(OSError):
            open(f"{self.folder}/probe_{os.getpid()}", "wb").close()

    def obstacle(self) -> str | None:
        """Why the daemon cannot be used, as a clause."""
        if self.retired:
            return self.retired
        if self.job_is_profiling:
            return "the job was using torch.profiler itself"
        if os.environ.get("KINETO_IPC_SOCKET_DIR", None if self.is_polling else self.folder) != self.folder:
            return "the job has a daemon of its own"
        if not self.is_polling and torch_facts.release(self.torch) < torch_facts.DAEMON_SINCE:
            return "its torch is older than 2.7"
        return None if self.is_polling or self.library else "its torch cannot start Kineto late"

    @property
    def library(self) -> Any:
        self._library = self._library or native.kineto_library()
        return self._library

    def start_polling(self) -> None:
        native.silence_kineto(self.library)
        if self.is_polling:
            return
        # A launcher may have passed on PYTHONPATH alone.
        os.environ.setdefault("KINETO_IPC_SOCKET_DIR", self.folder)
        os.environ.setdefault("KINETO_ONDEMAND_TRACE_DIR", self.folder)
        os.environ.setdefault("KINETO_CONFIG", f"{self.folder}/probe/kineto.conf")
        self._mark()
        self.has_threads = self.is_polling = True
        native.start_kineto(self.library, cpu_only=not torch_facts.may_use_an_accelerator(self.torch))
        self.cupti_errors.note()

    def take_over_the_steps(self, wanted: bool) -> None:
        """Torch steps Kineto for each optimizer, or for its own profiler, which would move our window."""
        self.torch.autograd.profiler._kineto_step = int if wanted else self.step

    def profiler_runs(self, whose: str) -> None:
        """Kineto decides only once whether it polls."""
        if not self.is_polling:
            self.retired = self.retired or f"{whose} torch.profiler had run before"

    def forked(self) -> None:
        if self.has_threads:
            native.skip_native_exit_handlers()
            self.retired = "it was forked from a process in which Kineto had started"
        self.is_polling = False
