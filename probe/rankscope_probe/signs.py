"""When the job last showed progress. No I/O.

It advances by a step, a batch, bytes, or new code. If it is only busy, it may also be in a loop that never ends.
"""

from __future__ import annotations

import re
from typing import Callable, Collection

from .idleness import DEBUGGER, USER
from .sight import PEERS, Sight
from .stalls import Places
from .steps import Source
from .usage import Usage

_QUIET_SECONDS = 1.5  # before a stack is looked at
_FAMILY_SECONDS = 4.0  # between two readings of all its processes
_REMEMBERED_SECONDS = 12 * 3600.0
_BUSY_CORES = 0.05  # more than the probe and a kernel's own threads use, and less than a download does
_COMPUTING_CORES = 0.3  # more than a loop that polls uses
_THREAD_BYTES = 4 << 10  # a second: more than a loop that polls reads
_FAMILY_BYTES = 512 << 10  # more than an experiment tracker's monitors do
_MEMORY_BYTES = 1 << 20
_OTHER_WORK_SECONDS = 300.0  # for which a script may be busy outside torch. NCCL gives up on it after ten minutes.
_MAX_STACKS = 512
_COMPUTES = re.compile(r"/(?!distributed/|utils/(data/|file_baton)|multiprocessing/)")  # below torch's folder
_COMPILES = re.compile(r"/torch/(_dynamo/convert_frame|_inductor/compile_fx|utils/cpp_extension)\.py$")
_XLA_COMPILES = "/jax/_src/compiler.py"  # in one native call, which can take many minutes
_RUNS_A_PROGRAM = re.compile(r"/(subprocess|IPython/utils/_process_\w+)\.py$")
_OF_A_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python[\d.]+t?/|^<frozen")
_STILL, _BUSY, _ADVANCES = range(3)


class _Meter:
    """Rates since its last reading in this pause."""

    def __init__(self, read: Callable[[], Usage], seconds: float) -> None:
        self._read, self._seconds = read, seconds
        self.reset()

    def reset(self) -> None:
        self._last: tuple[float, Usage] | None = None
        self._rates = Usage()

    def rates(self, now: float) -> Usage:
        if self._last is None or now - self._last[0] >= self._seconds:
            earlier, self._last = self._last, (now, self._read())
            self._rates = self._last[1].rate_since(earlier[1], now - earlier[0]) if earlier else Usage()
        return self._rates


class Signs:
    def __init__(self, torch_folder: str, now: float, thread: Callable[[], Usage], family: Callable[[], Usage]) -> None:
        self.torch_folder = torch_folder
        self.at = self.advanced_at = now
        self.longest_pause = 0.0  # that the job has come back from, since its first step
        self.step_seconds = 0.0  # the usual one, within which nothing is looked at
        self.sight = Sight()
        self._paused_at = self._stepped_at = now
        self._has_stepped = False
        self._is_between_trainings = False  # it has waited for its user since its last step
        self._seen: set[int] = set()  # the stacks of this pause
        self._new: int | None = None  # the latest of them, if the last look was the first to find it
        self._thread, self._family = _Meter(thread, 0), _Meter(family, _FAMILY_SECONDS)

    def look(
        self,
        sources: Collection[Source],
        has_stepped: bool,
        now: float,
        see: Callable[[], Sight],
        may_spin: Callable[[], bool],
    ) -> None:
        """`may_spin` says that it may be waiting for a GPU, which takes a whole core."""
        latest, earlier = max((source.last for source in sources if source.times), default=0.0), self.sight
        if latest > self._stepped_at:
            self._stepped_at = self.advanced_at = latest
            if earlier.places or earlier.waits_for:
                self.sight, self._is_between_trainings, self._seen = Sight(), False, set()
                self._thread.reset()
                self._family.reset()
        elif earlier.waits_for or now - self._stepped_at > max(_QUIET_SECONDS, 1.5 * self.step_seconds):
            self.sight = see()
            self._is_between_trainings |= self.sight.waits_for == USER
            if not self.sight.waits_for and (work := self._work(earlier.places, now, may_spin())):
                latest = now
                self.advanced_at = now if work == _ADVANCES else self.advanced_at
        # A debugger holds up the other ranks too, so none of them hangs while it does.
        if self.sight.waits_for != earlier.waits_for or self.sight.waits_for == DEBUGGER:
            self.excuse(now)
        elif latest > self.at:
            is_forgotten = now - self._paused_at > _REMEMBERED_SECONDS
            if self._has_stepped and (latest - self.at > self.longest_pause * 0.9 or is_forgotten):
                self.longest_pause, self._paused_at = latest - self.at, now
            self.at = latest
        self._has_stepped = has_stepped

    def note_progress(self, at: float) -> None:
        """Of the device, which works through its queue while the host waits."""
        self.at, self.advanced_at = max(self.at, at), max(self.advanced_at, at)

    def note_other_work(self, now: float) -> None:
        if now - self._stepped_at < _OTHER_WORK_SECONDS:
            self.excuse(now)

    def excuse(self, now: float) -> None:
        """The time since the last sign was no pause of the job's own."""
        self.at = self.advanced_at = now

    def _work(self, earlier: Places, now: float, may_spin: bool) -> int:
        sight, stack, own = self.sight, self.sight.places, self._thread.rates(now)
        has_moved, is_new = bool(earlier) and stack != earlier, self._is_new(stack)
        if sight.spins:
            return _STILL
        if is_new or own.io_bytes > _THREAD_BYTES:
            return _ADVANCES
        if sight.blocked_on == PEERS:  # the libraries of collectives have threads that spin
            return _BUSY if has_moved and self._computes(stack) else _STILL
        is_busy = own.cpu_seconds > (_COMPUTING_CORES if self._trains else _BUSY_CORES) and (has_moved or not may_spin)
        if is_busy and own.memory_bytes > _MEMORY_BYTES:
            return _ADVANCES
        family = Usage() if own.cpu_seconds > _COMPUTING_CORES else self._family.rates(now)
        others_are_busy = family.cpu_seconds > _COMPUTING_CORES and not (may_spin and self._trains)
        compiles = any(_COMPILES.search(file) for _, file, _ in stack)
        is_in_xla = any(file.endswith(_XLA_COMPILES) for _, file, _ in stack)
        if is_in_xla and max(own.cpu_seconds, family.cpu_seconds) > _COMPUTING_CORES:
            return _ADVANCES
        if family.io_bytes > _FAMILY_BYTES or (compiles and (has_moved or family.cpu_seconds > _COMPUTING_CORES)):
            return _ADVANCES
        if has_moved and self._computes(stack):
            return _BUSY
        runs_a_program = not sight.clogged_child and any(_RUNS_A_PROGRAM.search(file) for _, file, _ in stack)
        if not self._trains:  # a start, and a notebook's other cells, do all kinds of work
            return _ADVANCES if is_busy or others_are_busy or (runs_a_program and self._has_stepped) else _STILL
        # As in an evaluation, or an upload. A batch that takes this long with nothing read never comes.
        works = runs_a_program or ((is_busy or others_are_busy) and not sight.is_fetching)
        return _BUSY if works and now - max(self._stepped_at, self.advanced_at) < _OTHER_WORK_SECONDS else _STILL

    @property
    def _trains(self) -> bool:
        return self._has_stepped and not self._is_between_trainings

    def _computes(self, stack: Places) -> bool:
        folder = self.torch_folder
        return bool(folder and stack and stack[-1][1].startswith(folder) and _COMPUTES.match(stack[-1][1], len(folder)))

    def _is_new(self, stack: Places) -> bool:
        """A loop that polls or retries comes back to the same lines. The first stack of a pause is only its start.

        Such a loop also has lines at which it is seldom seen. So a new one counts only if the next look bears it out.
        """
        key, seen = hash(tuple(place for place in stack if not _OF_A_LIBRARY.search(place[1])) or stack), self._seen
        is_new = 0 < len(seen) < _MAX_STACKS and key not in seen
        if len(seen) < _MAX_STACKS:
            seen.add(key)
        earlier, self._new = self._new, key if is_new else None
        return earlier is not None and earlier in seen and (is_new or key == earlier)
