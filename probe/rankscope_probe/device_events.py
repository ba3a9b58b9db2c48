"""Events on the job's own stream, which are read once the device has passed them. Nothing here waits for the device."""

from __future__ import annotations

from collections import deque
from contextlib import contextmanager
from time import time
from typing import Any, Iterator, Tuple

from . import graphs, native, shield, torch_facts
from .accelerator import Accelerator
from .default_stream import DefaultStream
from .device_steps import Clock, Passed
from .unpatched import get_ident

Place = Tuple[str, int, int]  # the kind of a mark, its step, and its number among those of its kind in that step

_MAX_PENDING = 2048


class DeviceEvents:
    """After the device's first error it does nothing. If that is sticky, the job's own next call raises it too."""

    def __init__(self, torch: Any, accelerator: Accelerator) -> None:
        self.has_failed = False
        self.clock = Clock()
        self.reached: dict[str, tuple[int, int]] = {}  # by kind, the step and the number of the latest that was passed
        self.pending: deque[tuple[Place, bool, float, Any]] = deque()  # with whether it is timed, and the host's time
        self._module, self._index = accelerator.module, accelerator.index
        self._is_capturing = getattr(accelerator.module, "is_current_stream_capturing", bool)
        self._set_eval_frame = torch_facts.eval_frame_setter(torch)
        self._free: list[Any] = []
        self._latest: tuple[Any, float] | None = None  # the last timed event that was read, and the device's time
        self._awaited: tuple[Any, float] = None, 0.0  # an event that the device had not passed at that time
        # To make a stream's object takes several times as long as to record on it, so that of the latest mark is kept.
        kind = accelerator.module.__name__.rpartition(".")[2]
        self._stream_key = getattr(torch._C, f"_{kind}_getCurrentStream", accelerator.module.current_stream)
        self._key: Any = object()
        self._stream: Any = None
        self._is_default = False
        self._asking_thread: int | None = None
        self._is_nvidia_s = bool(torch_facts.cuda_release(torch))
        self._of_the_driver: DefaultStream | None = None

    def record(self, place: Place, is_timed: bool) -> bool:
        """On a thread of the job's. False if there is no mark."""
        if self.has_failed or graphs.capturing or len(self.pending) >= _MAX_PENDING:
            return False
        compiler = self._set_eval_frame(None)
        try:
            if (key := self._stream_key(self._index)) != self._key:
                self._stream, self._key = self._module.current_stream(self._index), key
                self._is_default = self._stream is not None and self._stream == self._default_stream()
            if not self._is_default and self._is_capturing():  # the default stream cannot be captured
                return False
            event, now = self._free.pop() if self._free else self._new_event(), time()
            event.record(self._stream)
            self.pending.append((place, is_timed, now, event))
            return True
        except Exception as error:
            self._fail(error)
            return False
        finally:
            self._set_eval_frame(compiler)

    def _new_event(self) -> Any:
        """It is never destroyed. That is a call to the driver, which fails in a forked child or after an error."""
        return native.kept_for_ever(self._module.Event(enable_timing=True))

    def _fail(self, error: Exception) -> None:
        if shield.is_the_job_s(error):
            raise error
        self.has_failed = True

    @contextmanager
    def asking(self, from_outside: bool) -> Iterator[bool]:
        """Whether the device may be asked now. `from_outside` is for the probe's own thread."""
        lock = graphs.asking
        if not lock.acquire(blocking=False):
            yield False
            return
        compiler = self._set_eval_frame(None)
        try:
            yield self._may_ask(from_outside)
        except Exception as error:
            self._fail(error)
        finally:
            self._set_eval_frame(compiler)
            lock.release()

    def _may_ask(self, from_outside: bool) -> bool:
        try:
            if self.has_failed or graphs.capturing:
                return False
            if from_outside and self._asking_thread != get_ident():
                native.ignore_other_threads_graph_captures()
                self._module.set_device(self._index)  # a new thread's is 0, where any call would start a context
                self._asking_thread = get_ident()
            return from_outside or not self._is_capturing()
        except Exception as error:
            self._fail(error)
            return False

    def take_the_passed(self, asks_of_each: bool) -> list[tuple[Place, Passed]]:
        """While `asking`. It returns the timed ones. The others count as passed once a later one is."""
        passed, (awaited, awaited_at) = 0, self._awaited
        for at, (_, is_timed, _, event) in enumerate(self.pending.copy()):
            if is_timed or asks_of_each:
                now = time()
                if not event.query():
                    self._awaited = event, now
                    break
                passed = at + 1
        now, timed = time(), []
        for _ in range(passed):
            place, is_timed, host, event = self.pending.popleft()
            self.reached[place[0]] = place[1:]
            if is_timed:
                device = self._time_of(event)
                self.clock.note(device, max(host, awaited_at) if event is awaited else host, now)
                timed.append((place, Passed(place[0], host, device)))
            else:
                self._free.append(event)
        return timed

    def _time_of(self, event: Any) -> float:
        device = 0.0
        if self._latest:
            earlier, then = self._latest
            device = then + earlier.elapsed_time(event) / 1000
            self._free.append(earlier)
        self._latest = event, device
        return device

    def places_not_passed(self) -> list[Place]:
        """While `asking`. Marks on other streams may have been passed before the earliest of these."""
        waiting = []
        for place, _, _, event in self.pending.copy():
            if event.query():
                self.reached[place[0]] = place[1:]
            else:
                waiting.append(place)
        return waiting

    def has_work(self, may_block: bool) -> bool | None:
        """While `asking`, and after `take_the_passed`. None if kernels may follow the last mark unseen.

        Of the streams only the default one is asked. Native code may be capturing any other, and not the default one.
        """
        if self.pending:
            return True
        if self._is_nvidia_s:
            self._of_the_driver = self._of_the_driver or DefaultStream.of(self._index)
        if self._of_the_driver:
            if self._of_the_driver.has_work(may_block):
                return True
        elif (default := self._default_stream()) is not None and not default.query():
            return True
        return False if self._is_default else None

    def _default_stream(self) -> Any:
        with shield.tolerating(AttributeError):  # not every device has one
            return self._module.default_stream(self._index)
        return None
