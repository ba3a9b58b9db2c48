"""How much each all-to-all of a step sends and receives, during a capture. Only the tensors' sizes are read.

A call of c10d's makes its options anew each time, and a functional one, compiled or not, goes through an operator of
its own. So no other collective pays for this.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from functools import reduce
from operator import mul
from types import FrameType
from typing import Any, Callable

from . import hooks
from .shield import tolerating
from .stacks import own_stack

_MAX_SITES = 8
_MAX_CALLS = 20_000
_NAMESPACES = ("_c10d_functional", "_c10d_functional_autograd")
_FUNCTIONAL = "all_to_all_single"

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
    with suppress(AttributeError, LookupError):
        for operator in _functional_operators():
            own = operator._op.own if isinstance(operator._op, _Functional) else operator._op
            operator._op = _Functional(own) if wanted else own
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
        if _is_wanted():
            _note(sys._getframe(1), _of_c10d)
        options.__init__(self)

    with tolerating(Exception):
        return type(options)(options.__name__, (options,), {"__init__": __init__, "__module__": options.__module__})
    return options


def _functional_operators() -> list[Any]:
    """Python calls the packet, and compiled code its overload."""
    if "torch.distributed._functional_collectives" not in sys.modules:
        return []
    namespaces = (getattr(sys.modules["torch"].ops, name) for name in _NAMESPACES)
    packets = [getattr(namespace, _FUNCTIONAL) for namespace in namespaces if hasattr(namespace, _FUNCTIONAL)]
    return [*packets, *(packet.default for packet in packets)]


class _NotedCall:
    """Python looks `__call__` up and then calls what this returns, so it is off the stack while the operator runs."""

    def __get__(self, operator: Any, owner: Any = None) -> Any:
        if operator is None:
            return self
        if _is_wanted():
            _note(sys._getframe(1), _of_an_operator)
        return operator.own


class _Functional:
    """It stands in for the native function of one of torch's operators, which takes its hash from that."""

    __call__: Any = _NotedCall()

    def __init__(self, own: Any) -> None:
        self.own = own

    def __hash__(self) -> int:
        return hash(self.own)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "own"), name)


def _is_wanted() -> bool:
    return _place is not None and _calls < _MAX_CALLS and not hooks.is_being_compiled()


def _of_c10d(call: FrameType) -> tuple[str, int, int] | None:
    given = call.f_locals
    sent, received = (
        sum(tensor.numel() * tensor.element_size() for tensor in given.get(f"{name}_tensor_list") or [given[name]])
        for name in ("input", "output")
    )
    return call.f_code.co_name, int(sent), int(received)


def _of_an_operator(call: FrameType) -> tuple[str, int, int] | None:
    """None while a compiler traces it with fake tensors. To read their symbolic sizes would add guards."""
    if call.f_back and call.f_back.f_code.co_name == "__torch_dispatch__":  # it passes on a call that was noted
        return None
    tensor, rows = call.f_locals["args"][:2]
    if type(tensor).__name__ in ("FakeTensor", "FunctionalTensor"):
        return None
    row = reduce(mul, tensor.shape[1:], tensor.element_size())
    return (_FUNCTIONAL, tensor.shape[0] * row, sum(rows) * row) if {*map(type, rows)} == {int} else None


def _note(call: FrameType, read: Callable[[FrameType], tuple[str, int, int] | None]) -> None:
    global _place, _calls
    with tolerating(Exception):  # the job may pass anything, and torch has not checked it yet
        if not (found := read(call)):
            return
        (function, sent, received), site, place = found, hash(tuple(own_stack())), _place or 0
        _place, _calls = place + 1, _calls + 1
        if site in _sites or len(_sites) < _MAX_SITES:
            row = _sites.setdefault(site, [function, place, 0, 0, 0])
            row[1:] = min(row[1], place), row[2] + 1, row[3] + sent, row[4] + received
