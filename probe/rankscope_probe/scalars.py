"""Reads one number from a tensor with no wait for a device, and no change to the tensor or its graph.

On the host it reads the bytes, so no operator runs, and no mode or profiler of the job's sees it. From a GPU it queues
a copy into pinned memory on the job's own stream, and reads that once an event behind it has passed.
"""

from __future__ import annotations

import ctypes
from collections import deque
from typing import Any, Callable

from . import graphs, native, torch_facts

# The word that holds a number of each type, and the bits of its exponent, which are all set unless it is finite.
_FORMATS = {
    "float32": (ctypes.c_uint32, 0x7F80 << 16),
    "float64": (ctypes.c_uint64, 0x7FF0 << 48),
    "bfloat16": (ctypes.c_uint16, 0x7F80),
    "float16": (ctypes.c_uint16, 0x7C00),
}
_SLOTS = 16

Listener = Callable[[Any, bool, bool], None]  # takes what was given with the tensor, whether it is finite, and zero


class Scalars:
    def __init__(self, torch: Any) -> None:
        self.uses_a_device = False
        self._torch, self._tensor = torch, torch.Tensor
        self._formats = {getattr(torch, name): found for name, found in _FORMATS.items()}
        self._set_eval_frame = torch_facts.eval_frame_setter(torch)
        self._pinned: Any = None
        self._free: dict[tuple[Any, int], list[tuple[Any, Any]]] = {}  # slots and their events, by type and device
        self._slots = 0
        self.pending: deque[tuple[Any, Any, tuple[Any, int], Listener, Any]] = deque()

    def read(self, tensor: Any, listener: Listener, about: Any) -> None:
        """On the training thread. A subclass is left alone, since to ask it anything may run the job's code."""
        if type(tensor) is not self._tensor or tensor.numel() != 1 or not (found := self._formats.get(tensor.dtype)):
            return
        if tensor.is_cpu:
            if address := tensor.data_ptr():
                bits = found[0].from_address(address).value
                listener(about, bits & found[1] != found[1], not bits)
        elif tensor.is_cuda:
            self.uses_a_device = True
            self._on_the_device(self._queue_a_copy, tensor, listener, about)

    def collect(self) -> None:
        """On the training thread."""
        self._on_the_device(self._take_the_copies)

    def _on_the_device(self, action: Callable[..., None], *args: Any) -> None:
        torch = self._torch
        if graphs.capturing or not graphs.asking.acquire(blocking=False):
            return
        compiler = self._set_eval_frame(None)
        try:
            if not torch._C._len_torch_dispatch_stack() and not torch.cuda.is_current_stream_capturing():
                with torch._C.DisableTorchFunction():
                    action(*args)
        finally:
            self._set_eval_frame(compiler)
            graphs.asking.release()

    def _queue_a_copy(self, tensor: Any, listener: Listener, about: Any) -> None:
        torch, kind = self._torch, (tensor.dtype, tensor.device.index)
        if kind[1] != torch.cuda.current_device():  # another device's stream may be in any state
            return
        if not (free := self._free.setdefault(kind, [])):
            if self._slots == _SLOTS:
                return
            # Neither is ever freed. That is a call to the driver, which fails in a forked child.
            if self._pinned is None:
                self._pinned = native.kept_for_ever(
                    torch.empty(8 * _SLOTS, dtype=torch.uint8, device="cpu", pin_memory=True)
                )
            slot = self._pinned[8 * self._slots : 8 * self._slots + 8].view(tensor.dtype)[:1]
            free.append((slot, native.kept_for_ever(torch.cuda.Event())))
            self._slots += 1
        slot, event = free.pop()
        slot.copy_(tensor.detach().view(1), non_blocking=True)
        event.record()
        self.pending.append((slot, event, kind, listener, about))

    def _take_the_copies(self) -> None:
        while self.pending and self.pending[0][1].query():
            slot, event, kind, listener, about = self.pending.popleft()
            self.read(slot, listener, about)
            self._free[kind].append((slot, event))
