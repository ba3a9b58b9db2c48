"""When a watched job reaches the places at which ranks may wait for one another. Each hook only notes the time.

They are set while a watch asks for them. Like the other hooks, none stays on the stack while the job's code runs.
"""

from __future__ import annotations

import sys
from collections import deque
from contextlib import suppress
from time import time
from typing import Any

from . import hooks

_SENDS = frozenset({"send", "recv", "isend", "irecv", "__new__"})  # the last is P2POp's

backwards: deque[float] = deque(maxlen=512)
collectives: deque[float] = deque(maxlen=2048)
has_sends = False  # as between the stages of a pipeline, which differ by design
_originals: dict[str, Any] = {}


def _before_backward(*args: Any, **kwargs: Any) -> Any:
    if not hooks.is_being_compiled():
        backwards.append(time())
    return _originals["backward"](*args, **kwargs)


def _before_collective(param: Any, param_name: str) -> None:
    global has_sends
    hooks.check_tensor(param, param_name)
    if not hooks.is_being_compiled():
        collectives.append(time())
        has_sends = has_sends or sys._getframe(1).f_code.co_name in _SENDS


def _noting_barriers(options: Any) -> Any:
    """A barrier has no tensor to check, but makes its options anew each time."""

    def __init__(self: Any) -> None:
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
    hooks.time_loaders(torch, wanted, "watch")
    hooks.mark_collectives(_before_collective if wanted else None)
