"""Where the job takes its model's state, which tells a checkpoint from a log if `torch.save` does not write it."""

from __future__ import annotations

import sys
from contextlib import suppress
from time import time
from types import FrameType
from typing import Any

from . import hooks
from .shield import tolerating
from .stacks import own_stack
from .turning_points import Point
from .unpatched import get_ident

_MAX_PLACES = 2  # a checkpoint's, beside that of an average which is updated in every step

taken: dict[tuple[int, ...], Point] = {}  # by the lines that led there, until they are told


class _Noted:
    """A method that is noted when it is looked up, so that no frame of ours is on the stack while it runs."""

    def __init__(self, method: Any, has_autograd: Any, is_state: Any = lambda _: True) -> None:
        self._method, self._has_autograd, self._is_state = method, has_autograd, is_state

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if not hooks.is_being_compiled() and instance is not None and len(taken) < _MAX_PLACES:
            with tolerating(Exception):
                call = sys._getframe(1)
                is_a_submodule = call.f_back and call.f_back.f_code is call.f_code
                if not is_a_submodule and self._is_state(instance) and (place := _lines(call)) not in taken:
                    taken[place] = Point(time(), get_ident(), own_stack(), False, not self._has_autograd())
        return self._method.__get__(instance, owner)


def _lines(frame: FrameType | None) -> tuple[int, ...]:
    lines = []
    while frame:
        lines.append(frame.f_lineno)
        frame = frame.f_back
    return tuple(lines)


def watch(torch: Any) -> None:
    """`state_dict` calls the first method of each module, and `pickle` the second of each parameter."""
    for owner, name in (torch.nn.Module, "_save_to_state_dict"), (torch.nn.Parameter, "__reduce_ex__"):
        with suppress(AttributeError):
            setattr(owner, name, _Noted(getattr(owner, name), torch.is_grad_enabled))


def watch_jax() -> None:
    """An array leaves its device through one of these. A loss or a metric has fewer dimensions than weights have."""
    array = getattr(sys.modules.get("jax._src.array"), "ArrayImpl", None)
    for name in ("__reduce__", "__array__"):
        with suppress(AttributeError, TypeError):
            setattr(array, name, _Noted(getattr(array, name), lambda: True, lambda values: values.ndim > 1))
