"""How much each all-to-all of a step sends and receives, during a capture. Only the tensors' sizes are read.

An all-to-all makes its options anew each time, so no other collective pays for this.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from types import FrameType
from typing import Any

from . import hooks
from .shield import tolerating
from .stacks import own_stack

_MAX_SITES = 8
_MAX_CALLS = 20_000

# By the stack of the call: its function, its earliest place in a step, its calls, and the bytes sent and received.
_sites: dict[int, list[Any]] = {}
_originals: dict[str, Any] = {}
_place: int | None = None  # among those of this step. None until a step begins.
_calls = 0


def watch(wanted: bool) -> None:
    global _place, _calls
    with suppress(AttributeError):
        module: Any = sys.modules.get("torch.distributed.distributed_c10d")
        if not _originals:
            _originals.update(own=module.AllToAllOptions, ours=_noting(module.AllToAllOptions))
        module.AllToAllOptions = _originals["ours" if wanted else "own"]
    if wanted:
        _sites.clear()
    _place, _calls = None, 0


def stepped() -> None:
    global _place
    _place = 0


def take() -> list[list[Any]]:
    """In the order in which a step calls them."""
    rows = sorted(_sites.copy().values(), key=lambda row: row[1])
    _sites.clear()
    return [[function, calls, sent, received] for function, _, calls, sent, received in rows]


def _noting(options: Any) -> Any:
    def __init__(self: Any) -> None:
        if _place is not None and _calls < _MAX_CALLS and not hooks.is_being_compiled():
            _note(sys._getframe(1))
        options.__init__(self)

    with tolerating(Exception):
        return type(options)(options.__name__, (options,), {"__init__": __init__, "__module__": options.__module__})
    return options


def _note(call: FrameType) -> None:
    global _place, _calls
    with tolerating(Exception):  # the job may pass anything, and torch has not checked it yet
        given, site, place = call.f_locals, hash(tuple(own_stack())), _place or 0
        _place, _calls = place + 1, _calls + 1
        sent, received = (
            sum(tensor.numel() * tensor.element_size() for tensor in given.get(f"{name}_tensor_list") or [given[name]])
            for name in ("input", "output")
        )
        if site in _sites or len(_sites) < _MAX_SITES:
            row = _sites.setdefault(site, [call.f_code.co_name, place, 0, 0, 0])
            row[1:] = min(row[1], place), row[2] + 1, row[3] + int(sent), row[4] + int(received)
