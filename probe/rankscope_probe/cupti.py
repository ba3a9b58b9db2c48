"""Have Kineto tear CUPTI down after a trace, where that is safe. Left attached, it keeps slowing every launch.

A teardown while a traced CUDA graph runs ends the job with a launch failure, also on CUDA 13.0. Before CUDA 12.6, a job
with graphs also crashes when CUPTI is started again after one.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from . import torch_facts

_VARIABLE = "TEARDOWN_CUPTI"
_RESTARTS_WITH_GRAPHS_SINCE = (12, 6)
_TEARDOWN_SECONDS = 2.0  # after a trace, by when Kineto's thread waits for the job's next call to CUDA


class Cupti:
    def __init__(self, torch: Any) -> None:
        self.is_attached = False  # by a trace of ours
        self._torch = torch
        self._release = torch_facts.cuda_release(torch)
        self._has_made_a_graph = self._is_tracing = False
        self._may_be_torn_down = False  # after this trace. To call that off may come too late.
        self._torn_down_at: float | None = None

    def note_a_graph(self) -> None:
        self._has_made_a_graph = True
        if self._is_tracing or self._torn_down_at is not None:  # or the job's own profiler would find our choice
            self.leave_attached()

    def leave_attached(self) -> None:
        """Kineto reads the variable only after a trace."""
        if self.is_needed:
            self.is_attached |= self._is_tracing
            os.putenv(_VARIABLE, "0")

    @property
    def is_needed(self) -> bool:
        """Whether a trace would start CUPTI."""
        return bool(self._release) and torch_facts.may_use_an_accelerator(self._torch)

    @property
    def _has_graphs(self) -> bool:
        inductor = sys.modules.get("torch._inductor.config")
        return self._has_made_a_graph or bool(inductor and inductor.triton.cudagraphs)

    @property
    def _will_be_torn_down(self) -> bool:
        """The pod, the script or torch.compile may have ruled that out."""
        return not self._has_graphs and os.environ.get(_VARIABLE, "1") == "1"

    def allows_a_trace(self, is_automatic: bool) -> bool:
        if not self.is_needed or self._will_be_torn_down:
            return True
        is_a_restart = self._torn_down_at is not None
        would_crash = is_a_restart and self._has_graphs and self._release < _RESTARTS_WITH_GRAPHS_SINCE
        return not is_automatic and not would_crash

    def prepare(self) -> None:
        """Before a trace. Kineto reads the variable after it, and again at the next one, so it stays set."""
        if self.is_needed:
            self._is_tracing, self.is_attached = True, not self._will_be_torn_down
            self._may_be_torn_down = not self.is_attached
            os.putenv(_VARIABLE, "0" if self.is_attached else "1")

    def note_the_end(self, now: float) -> None:
        """Of a capture, whose trace has been written."""
        if self._is_tracing and self._may_be_torn_down:
            self._torn_down_at = now
        self._is_tracing = False

    def may_await_a_call(self, stepped_at: float) -> bool:
        """A teardown waits for the job's next call to CUDA. If none comes, Kineto's exit handler waits for ever."""
        return self._torn_down_at is not None and stepped_at < self._torn_down_at + _TEARDOWN_SECONDS
