"""JAX's profiler, in the job's own process. It needs no server, and so opens no port.

To stop it takes seconds, in which JAX leaves the GIL to the job. So a thread of its own starts it, stops it and writes
the profile, and holds no lock of the probe's meanwhile.
"""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress
from typing import Any, Callable

from . import native
from .tracers import DONE, READY, RECORDING, WRITING
from .unpatched import sleep, start_new_thread

ENOUGH_BYTES = 48 << 20  # of events, which are about 300,000. More only lengthen the stop.
_POLL_SECONDS = 0.01


def _profiler() -> Any:
    return sys.modules.get("jax._src.profiler")


def platforms() -> set[str]:
    """Those whose backends the job has started."""
    return set(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", ()))


def is_possible() -> bool:
    """A profiler that starts before the backend would miss its devices."""
    library = getattr(_profiler(), "_profiler", None)
    return bool(platforms()) and hasattr(library, "ProfileOptions") and hasattr(_profiler(), "_profile_state")


def job_is_profiling() -> bool:
    """With `jax_enable_pgle`, JAX profiles each program's first runs, to compile it again."""
    state, config = _profiler()._profile_state, sys.modules.get("jax._src.config")
    guides_its_compiler = getattr(getattr(config, "enable_pgle", None), "value", False)
    return bool(state.lock.locked() or state.profile_session is not None or guides_its_compiler)


class JaxProfiler:
    name = "jax.profiler"

    def __init__(self, path: str, options: frozenset[str], make_way: Callable[[], None]) -> None:
        """A process has one session at a time. `make_way` ends ours before the job's own begins."""
        self.phase = READY
        self._path = path
        self._make_way = make_way
        self._library = _profiler()._profiler
        self._original = self._library.ProfilerSession
        self._session: Any = None
        self._options = self._library.ProfileOptions()
        self._options.python_tracer_level = 0  # the probe's samples give the lines, at next to no cost
        # A large model's programs take hundreds of megabytes. Only on CPUs do the events need them for their phases.
        self._options.enable_hlo_proto = "hlo" in options or platforms() == {"cpu"}

    def advance(self, wanted: int, is_safe: bool) -> None:
        if self.phase == READY and wanted == DONE:
            self.phase = DONE
        elif self.phase == READY and wanted == RECORDING:
            self._library.ProfilerSession = self._after_ours()  # first, so that no start of the job's slips between
            try:
                if not job_is_profiling():
                    start_new_thread(self._record, ())
                    self.phase = RECORDING
            finally:
                if self.phase == READY:
                    self._library.ProfilerSession = self._original
        elif self.phase == RECORDING and wanted == DONE:
            self.phase = WRITING

    def _after_ours(self) -> Any:
        """Python looks `__call__` up before it calls it, so the job's session starts with no frame of ours."""

        def look_up(_: object) -> Any:
            self._make_way()
            return self._original

        return type("ProfilerSession", (), {"__call__": property(look_up)})()

    def _record(self) -> None:
        partial = f"{self._path}.tmp"
        # Another session may be active, or the disk full. The sidecar then misses the profile.
        with suppress(BaseException):
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            self._session = self._original(self._options)
            while self.phase != WRITING:
                sleep(_POLL_SECONDS)
            profile, self._session = self._session.stop(), None
            with open(partial, "wb") as file:
                file.write(profile)
            os.rename(partial, self._path)
        with suppress(OSError):
            os.unlink(partial)
        self._session, self._library.ProfilerSession = None, self._original
        while self.phase < RECORDING:  # it failed before `advance` had returned
            sleep(_POLL_SECONDS)
        self.phase = DONE

    def forget_in_a_child(self) -> None:
        """The session's end would call a driver that a forked child must not use."""
        native.kept_for_ever(self._session)
        self.phase, self._library.ProfilerSession = DONE, self._original
