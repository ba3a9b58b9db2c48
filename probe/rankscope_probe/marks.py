"""When the job reaches the places at which ranks may wait for one another. A hook notes the time, or marks the device.

They are set while a watch, or a capture on a device, needs them.
Like the other hooks, none stays on the stack while the job's code runs.
"""

from __future__ import annotations

import sys
from collections import deque
from contextlib import suppress
from time import time
from types import FrameType
from typing import Any

from . import hooks, learning, sends
from .device_steps import BACKWARD, COLLECTIVE, GRADIENTS
from .gradients import LastGradient
from .shield import tolerating
from .stacks import Stack, own_stack, places_in_the_job
from .stalls import Places
from .unpatched import get_ident

_HANDS_OUT = frozenset({"broadcast", "send", "isend"})
_LARGE_BYTES = 256 << 10
_MAX_CALLS = 16

backwards: deque[float] = deque(maxlen=512)
collectives: deque[float] = deque(maxlen=2048)
gradients: deque[float] = deque(maxlen=512)
blocking_calls: dict[int, Places] = {}  # in a capture on a device: where each size of tensor was first sent
wants_a_sending = False  # the stack of the next broadcast or send, which may be of the weights
sendings: deque[tuple[Stack, int | None]] = deque(maxlen=1)  # with the rank that a broadcast comes from
_originals: dict[str, Any] = {}


def _before_backward(*args: Any, **kwargs: Any) -> Any:
    if not hooks.is_being_compiled():
        if _last_gradient.passes_left:
            _last_gradient.look(sys._getframe(1))
        if learning.current:
            learning.current.before_backward(sys._getframe(1))
        if device := hooks.device:
            if BACKWARD in device.kinds:
                device.mark(BACKWARD)
        else:
            backwards.append(time())
    return _originals["backward"](*args, **kwargs)


def before_the_last_gradient(gradient: Any) -> None:
    if not hooks.is_being_compiled():
        if device := hooks.device:
            if GRADIENTS in device.kinds:
                device.mark(GRADIENTS)
        else:
            gradients.append(time())


_last_gradient = LastGradient(before_the_last_gradient)


def _before_collective(param: Any, param_name: str) -> None:
    global wants_a_sending
    hooks.check_tensor(param, param_name)
    if not hooks.is_being_compiled():
        if device := hooks.device:
            if COLLECTIVE in device.kinds:
                device.mark(COLLECTIVE)
            if device.times_every_step:
                _note_the_caller(param, sys._getframe(1))
        else:
            collectives.append(time())
        function = sys._getframe(1).f_code.co_name
        if function in sends.CALLS:
            sends.note(sys._getframe(1))
        if function in _HANDS_OUT and wants_a_sending:
            wants_a_sending = False
            source = sys._getframe(1).f_locals.get("src")
            sendings.append((own_stack(), source if type(source) is int and 0 <= source < 1 << 24 else None))


def _note_the_caller(tensor: Any, call: FrameType) -> None:
    with tolerating(Exception):  # a subclass of the job's may not know its size
        size = tensor.numel() * tensor.element_size()
        is_new = size >= _LARGE_BYTES and size not in blocking_calls and len(blocking_calls) < _MAX_CALLS
        if is_new:
            blocking_calls[size] = () if call.f_locals.get("async_op") else places_in_the_job(get_ident())


def _noting_barriers(options: Any) -> Any:
    """A barrier has no tensor to check, but makes its options anew each time."""

    def __init__(self: Any) -> None:
        if device := hooks.device:
            if COLLECTIVE in device.kinds:
                device.mark(COLLECTIVE)
        else:
            collectives.append(time())
        options.__init__(self)

    return type(options)(options.__name__, (options,), {"__init__": __init__, "__module__": options.__module__})


def watch(torch: Any, wanted: bool) -> None:
    with suppress(AttributeError):
        original = _originals.setdefault("backward", torch.autograd._tensor_or_tensors_to_tuple)
        torch.autograd._tensor_or_tensors_to_tuple = _before_backward if wanted else original
    with suppress(AttributeError):
        module: Any = sys.modules.get("torch.distributed.distributed_c10d")
        original = _originals.setdefault("barrier", module.BarrierOptions)
        module.BarrierOptions = _noting_barriers(original) if wanted else original
    _last_gradient.watch(torch, wanted)
    hooks.time_loaders(torch, wanted, "watch")
    hooks.mark_collectives(_before_collective if wanted else None)
