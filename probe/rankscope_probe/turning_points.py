"""Where the job begins to write a model, or to read a loader. Many pauses are over before a sample would find them."""

from __future__ import annotations

import sys
from collections import deque
from contextlib import suppress
from itertools import islice
from time import time
from typing import Any, NamedTuple

from .shield import tolerating
from .stacks import Stack, own_stack
from .unpatched import get_ident

_MAX_KEYS = 64
_MAX_DEPTH = 3
_SAME_SAVE_SECONDS = 2.0  # between two tensors of a distributed checkpoint


class Point(NamedTuple):
    at: float
    thread: int
    stack: Stack
    is_save: bool
    is_no_grad: bool


noted: deque[Point] = deque(maxlen=4)  # until they are told
_shard_at = 0.0
_originals: dict[str, Any] = {}


def watch(torch: Any) -> None:
    """`torch.save` checks its file through this function, before it writes."""
    _originals.update(has_autograd=torch.is_grad_enabled)
    with suppress(AttributeError):
        _originals.update(check=torch.serialization._check_save_filelike, models=(torch.nn.Module, torch.nn.Parameter))
        torch.serialization._check_save_filelike = _CheckOfASave()


def first_batch_came() -> None:
    """Some jobs begin a loader anew in each step, so one is enough until it is told."""
    if _originals and all(point.is_save for point in noted.copy()) and len(noted) < 2:
        noted.append(Point(time(), get_ident(), own_stack(), False, not _originals["has_autograd"]()))


def _before_a_save(_: object) -> Any:
    global _shard_at
    with tolerating(Exception):
        call, now = sys._getframe(1), time()
        caller = call.f_back.f_globals.get("__name__", "") if call.f_back else ""
        if caller.startswith("torch.distributed.checkpoint."):
            is_a_save, _shard_at = now - _shard_at > _SAME_SAVE_SECONDS, now
        else:  # a storage pickles itself through torch.save, as each batch of a loader may
            is_a_save = caller != "torch.storage" and holds_a_model(call.f_locals["obj"], _originals["models"])
        if is_a_save:
            noted.append(Point(now, get_ident(), own_stack(), True, not _originals["has_autograd"]()))
    return _originals["check"]


class _CheckOfASave:
    """Python looks `__call__` up before it calls it, so what torch's check raises has no frame of ours."""

    __call__ = property(_before_a_save)


def holds_a_model(saved: Any, models: tuple[type, ...], depth: int = _MAX_DEPTH) -> bool:
    """By its types and keys, without running any of the job's code. Predictions and caches are saved too."""
    kind = type(saved)
    if issubclass(kind, dict):
        if any(type(key) is str and key.endswith(("weight", "param_groups")) for key in _first(dict.keys(saved))):
            return True
        if kind.__name__ == "OrderedDict" and "_metadata" in vars(saved):
            return True
        inside = _first(dict.values(saved))
    else:
        inside = _first(saved) if kind in (list, tuple) else []
    return issubclass(kind, models) or (depth > 1 and any(holds_a_model(part, models, depth - 1) for part in inside))


def _first(items: Any) -> list[Any]:
    return list(islice(items, _MAX_KEYS))
