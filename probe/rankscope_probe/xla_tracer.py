"""XLA's profiler, through JAX or PyTorch/XLA, in the job's own process. It needs no server, and so opens no port.

To stop it takes seconds, in which JAX leaves the GIL to the job. So a thread of its own starts it, stops it and writes
the profile, and holds no lock of the probe's meanwhile.

On CUDA, XLA tears CUPTI down as it stops, which can end a job that goes on launching.
So there the training thread waits while the GPUs finish their work and the profiler stops.
"""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from time import monotonic, time
from typing import Any, Callable, NamedTuple

from . import native
from .tracers import DONE, READY, RECORDING, WRITING
from .unpatched import sleep, start_new_thread

ENOUGH_BYTES = 48 << 20  # of events, which are about 300,000. More only lengthen the stop.
_POLL_SECONDS = 0.01
_LONGEST_WAIT_SECONDS = 120.0  # of the training thread


class Runtime(NamedTuple):
    """One whose backend the job has started. A profiler that came earlier would miss the devices."""

    name: str  # of its profiler
    module: Any  # that has the class of sessions
    attribute: str
    job_s: Any  # the state of the job's own `start_trace`
    is_on_cpus: bool
    is_on_cuda: bool
    keeps_the_gil: bool = False  # while it stops


def job_uses_torch_xla() -> bool:
    native_part = sys.modules.get("_XLAC")
    return bool(getattr(native_part, "_xla_runtime_is_initialized", bool)())


def _of_torch_xla() -> Runtime | None:
    module, public = getattr(sys.modules["_XLAC"], "profiler", None), sys.modules.get("torch_xla.debug.profiler")
    if not hasattr(module, "TslProfilerSessionWrapper"):
        return None
    device, job_s = os.environ.get("PJRT_DEVICE"), getattr(public, "_profile_state", None)
    sessions = "TslProfilerSessionWrapper"
    return Runtime("torch_xla.profiler", module, sessions, job_s, device == "CPU", device == "CUDA", keeps_the_gil=True)


def runtime(runs_jax: bool) -> Runtime | None:
    """None also for a release whose profiler is not known."""
    if not runs_jax:
        return _of_torch_xla()
    public = sys.modules.get("jax._src.profiler")
    module, job_s = getattr(public, "_profiler", None), getattr(public, "_profile_state", None)
    platforms = set(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", ()))
    if not (platforms and job_s and hasattr(module, "ProfileOptions")):
        return None
    return Runtime("jax.profiler", module, "ProfilerSession", job_s, platforms == {"cpu"}, "cuda" in platforms)


class XlaProfiler:
    def __init__(self, runtime: Runtime, path: str, options: frozenset[str], make_way: Callable[[], None]) -> None:
        """A process has one session at a time. `make_way` ends ours before the job's own begins."""
        self.phase = READY
        self.name, self.runtime = runtime.name, runtime
        self._path = path
        self._make_way = make_way
        self._original = getattr(runtime.module, runtime.attribute)
        self._session: Any = None
        self._began = float("inf")
        self._arguments = []
        if hasattr(runtime.module, "ProfileOptions"):
            self._arguments = [chosen := runtime.module.ProfileOptions()]
            chosen.python_tracer_level = 0  # the probe's samples give the lines, at next to no cost
            # A large model's programs take hundreds of megabytes. Only on CPUs do events need them for their phases.
            chosen.enable_hlo_proto = "hlo" in options or runtime.is_on_cpus

    @property
    def job_is_profiling(self) -> bool:
        """With `jax_enable_pgle`, JAX profiles each program's first runs, to compile it again."""
        state, config = self.runtime.job_s, sys.modules.get("jax._src.config")
        guides_its_compiler = getattr(getattr(config, "enable_pgle", None), "value", False)
        return bool(guides_its_compiler or (state and (state.lock.locked() or state.profile_session is not None)))

    def _offer(self, sessions: Any) -> None:
        setattr(self.runtime.module, self.runtime.attribute, sessions)

    def advance(self, wanted: int, is_safe: bool) -> None:
        if self.phase == READY and wanted == DONE:
            self.phase = DONE
        elif self.phase == READY and wanted == RECORDING:
            self._offer(self._after_ours())  # first, so that no start of the job's slips between
            try:
                if not self.job_is_profiling:
                    start_new_thread(self._record, ())
                    self.phase = RECORDING
            finally:
                if self.phase == READY:
                    self._offer(self._original)
        elif self.phase == RECORDING and wanted == DONE and (is_safe or not self.runtime.is_on_cuda):
            self.phase, deadline = WRITING, monotonic() + _LONGEST_WAIT_SECONDS
            while self.runtime.is_on_cuda and not self._has_stopped and monotonic() < deadline:
                sleep(_POLL_SECONDS)

    @property
    def _has_stopped(self) -> bool:
        return self.phase == DONE or (self._session is None and self._began < float("inf"))

    def has_seen(self, moment: float) -> bool:
        """To start it may take as long as the work that is queued."""
        return self._began <= moment

    def _after_ours(self) -> Any:
        """Python looks `__call__` up before it calls it, so the job's session starts with no frame of ours."""

        def look_up(_: object) -> Any:
            self._make_way()
            return self._original

        return type("Session", (), {"__call__": property(look_up)})()

    def _record(self) -> None:
        partial = f"{self._path}.tmp"
        # Another session may be active, or the disk full. The sidecar then misses the profile.
        with suppress(BaseException):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            self._session = self._original(*self._arguments)
            self._began = time()
            while self.phase != WRITING:
                sleep(_POLL_SECONDS)
            if self.runtime.is_on_cuda:
                native.wait_for_the_gpus()
            profile, self._session = self._session.stop(), None
            with open(partial, "wb") as file:
                file.write(profile)
            os.rename(partial, self._path)
        with suppress(OSError):
            os.unlink(partial)
        self._session = None
        self._offer(self._original)
        while self.phase < RECORDING:  # it failed before `advance` had returned
            sleep(_POLL_SECONDS)
        self.phase = DONE

    def forget_in_a_child(self) -> None:
        """The session's end would call a driver that a forked child must not use."""
        native.kept_for_ever(self._session)
        self._offer(self._original)
        self.phase = DONE
