"""What the probe knows of its process, which every other part of it shares."""

from __future__ import annotations

import os
from typing import Any, Callable

from . import native, steps, torch_facts
from .accelerator import Accelerator
from .counter import StepCounter
from .device_line import DeviceLine
from .kineto import Kineto
from .stacks import Stack
from .stalls import StallLog
from .steps import Source
from .unpatched import MAIN_THREAD, RLock, get_ident
from .work import Work


class State:
    """Recorder and Probe extend it, so that a hook finds all that it needs in one object."""

    __slots__ = ("__dict__", "lock")  # eventlet replaces each lock that it finds in a __dict__ with a green one

    def __init__(self, torch: Any, kineto: Kineto, on_interrupt: Callable[[], None]) -> None:
        self.torch = torch  # None while the process has imported only JAX
        self.kineto = kineto
        self._main_thread_call = native.MainThreadCall(on_interrupt)
        self.error: str | None = None

    def begin(self, is_forked: bool) -> None:
        """When torch or JAX has been imported, and again in each forked child."""
        self.is_forked, self.is_launcher = is_forked, False
        self.lock = native.unlisted(RLock())
        self.counter = StepCounter()
        self.stalls = StallLog()
        self.work = Work(self.torch, self.counter.sources)
        self.accelerator: Accelerator | None = None
        self.device: DeviceLine | None = None
        self.trains_with_jax = False
        self.is_marked = False  # the hooks of marks.py are set
        self._has_stepped_an_optimizer = self._has_an_optimizer = self.is_ending = False
        self._main_thread = self.training_thread = get_ident() if is_forked else MAIN_THREAD
        self.training_thread_id = os.getpid()  # the kernel's
        self.loop: Stack = []  # where its first optimizer stepped

    @property
    def has_an_optimizer(self) -> bool:
        return self._has_an_optimizer or self._has_stepped_an_optimizer

    @property
    def runs_jax(self) -> bool:
        return self.trains_with_jax or self.torch is None

    def step_source(self) -> Source | None:
        counter = self.counter
        if not self._has_stepped_an_optimizer:
            counter.find_the_rhythm()
            # A forked child has only its parent's.
            self._has_an_optimizer = not self.is_forked and torch_facts.has_an_optimizer(self.torch)
        return steps.choose(list(counter.sources.values()), self._has_an_optimizer)

    def last_sign(self, since: float) -> float:
        """When the job last showed that it is on its way to a step. 0 if nothing says that it makes steps."""
        times = [source.last for source in list(self.counter.sources.values()) if source.times]
        return max([since, *times]) if times or self._has_an_optimizer else 0

    @property
    def trains_on_the_main_thread(self) -> bool:
        return self.training_thread == self._main_thread

    def interrupt_the_main_thread(self) -> None:
        if self.trains_on_the_main_thread:
            self._main_thread_call.request()
