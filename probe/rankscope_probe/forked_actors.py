"""When a child that multiprocessing has forked first turns autograd off, as an actor does to run its model."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any, Callable

from . import hooks

_ATTRIBUTES = {"no_grad": "prev", "set_grad_enabled": "prev", "inference_mode": "mode"}  # that each sets as it is made


class _Attribute:
    """With no `__get__` here, the context manager reads its own attribute."""

    def __init__(self, name: str, found: Callable[[], None]) -> None:
        self._name, self._found = name, found

    def __set__(self, manager: Any, value: Any) -> None:
        vars(manager)[self._name] = value
        if not hooks.is_being_compiled():
            _set(None)
            if getattr(sys.modules.get("multiprocessing.process"), "_parent_process", None):
                self._found()


def watch(found: Callable[[], None]) -> None:
    """In a child, just after the fork. `found` is called once at the most, and the hooks are then gone."""
    _set(found)


def _set(found: Callable[[], None] | None) -> None:
    for kind, name in _ATTRIBUTES.items():
        with suppress(AttributeError, LookupError):
            manager = getattr(sys.modules["torch.autograd.grad_mode"], kind)
            if found:
                setattr(manager, name, _Attribute(name, found))
            else:
                delattr(manager, name)
