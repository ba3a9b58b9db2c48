"""Where JAX calls the probe. A step is a call of a jitted function that holds a backward pass.

No function of the job's is wrapped, and no array is kept or read. No hook is on the stack while JAX or the job runs.
"""

from __future__ import annotations

import sys
import weakref
from functools import partial
from time import time
from typing import Any, Callable, Protocol

from . import hooks, jax_calls, shield


class Listener(Protocol):
    def jax_stepped(self, key: int) -> None: ...
    def jax_failed(self, error: Exception) -> None: ...


class _Function:
    """One that the job has jitted."""

    __slots__ = ("after_step", "key", "reference")

    def __init__(self, function: Any) -> None:
        self.key = 0  # of its source of steps, if it holds a backward pass
        self.after_step = -2  # at its last call
        self.reference = weakref.ref(function, partial(_functions.pop, id(function)))


_probe: Listener | None = None
_steps = 0
_functions: dict[int, _Function] = {}  # by the id of the Python function
_searched: weakref.WeakSet[Any] = weakref.WeakSet()  # the jaxprs
_compiled_keys: dict[str, int] = {}  # of the updates that were lowered ahead of time, by their executable's name
_calls_a_compiled: Any = None  # the code of `Compiled.__call__`


def _after_a_call(jitted: Any, args: Any, kwargs: Any, output: Any, depth: int = 1) -> None:
    """jit's C++ path calls this once it has dispatched the work, also for each operation of jax.numpy."""
    if _probe is None:
        return
    try:
        call = sys._getframe(depth - 1).f_back
        if call and (id(call.f_code), call.f_lasti) not in jax_calls.sites:
            jax_calls.note_the_site(call)
        if function := _functions.get(id(getattr(jitted, "_fun", jitted))):
            _count(function)
        elif call and call.f_code is _calls_a_compiled:
            _meet_a_compiled(jitted, call.f_locals["self"])
    except Exception as error:
        _give_up(error)


def _count(function: _Function) -> None:
    global _steps
    jax_calls.called_at = now = time()
    if not function.key:
        jax_calls.is_evaluating |= function.after_step < _steps - 1
        function.after_step = _steps
        return
    _steps += 1
    jax_calls.is_evaluating = False
    if source := hooks.only_counted.get(function.key):
        source.calls += 1
        source.times.append(now)
    elif _probe:
        _probe.jax_stepped(function.key)


def _after_a_slow_call(names: dict[str, Any]) -> None:
    """The first call with each signature goes through Python, and so does each call of a function with effects."""
    if names["executable"] is None:  # it is being traced
        return
    python_function, jaxpr = names["fun"], names["jaxpr"]
    if (function := _functions.get(id(python_function))) is None:
        if "/jax/_src/" in _place_of(jaxpr) and not jax_calls.has_a_backward_pass(jaxpr):
            return
        function = _functions[id(python_function)] = _Function(python_function)
    if not function.key and jaxpr not in _searched:
        function.key = _key_of(jaxpr)
        if not function.key:
            _searched.add(jaxpr)
    _count(function)


def _place_of(jaxpr: Any) -> str:
    return str(jaxpr.jaxpr.debug_info.func_src_info)


def _key_of(jaxpr: Any) -> int:
    """By its place, since a job may make the function anew for each step. Loaders have the keys below 0."""
    return abs(hash(_place_of(jaxpr))) + 1 if jax_calls.has_a_backward_pass(jaxpr) else 0


def _before_a_lowering(names: dict[str, Any]) -> None:
    if (name := f"jit({names['self'].fun_name})") not in _compiled_keys and (key := _key_of(names["self"].jaxpr)):
        _compiled_keys[name] = key


def _meet_a_compiled(jitted: Any, compiled: Any) -> None:
    function = _functions[id(jitted)] = _Function(jitted)
    function.key = _compiled_keys.get(compiled._executable.unsafe_call.name, 0)
    _count(function)


def _give_up(error: Exception) -> None:
    global _probe
    if sys.is_finalizing():  # a finalizer may call JAX after the probe's modules are cleared
        return
    if shield.is_the_job_s(error):
        raise error
    probe, _probe, jax_calls.is_followed = _probe, None, False
    if probe:
        probe.jax_failed(error)


def _told_of(original: Any, caller: str, hook: Callable[[dict[str, Any]], None]) -> Any:
    """Python looks `__call__` up before it calls it, so `original` runs with no frame of ours beneath it."""

    def look_up(_: object) -> Any:
        try:
            if _probe and (call := sys._getframe(1)).f_code.co_name == caller:
                hook(call.f_locals)
        except Exception as error:
            _give_up(error)
        return original

    return type("Hook", (), {"__call__": property(look_up)})()


def _with_ours(check: Any) -> Any:
    """To call a class runs `__new__` and then `__init__`, so what JAX's check raises has no frame of ours."""
    ours = _after_a_call

    def __new__(cls: Any, *call: Any) -> Any:
        ours(call[0], None, None, None, depth=2)
        return object.__new__(cls)

    return type("Hook", (), {"__new__": __new__, "__init__": staticmethod(check)}) if check else ours


class _SharedHook:
    """jit has one hook, which JAX sets or clears whenever `jax_debug_nans` or `jax_debug_infs` is set."""

    def __init__(self, state: Any) -> None:
        self._state = state

    def set_global(self, check: Any) -> None:
        self._state.set_global(_with_ours(check))

    def set_local(self, check: Any) -> None:
        self._state.set_local(_with_ours(check))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._state, name)


def are_possible() -> bool:
    """Whether this JAX has the places that the hooks need."""
    api, pjit = sys.modules.get("jax._src.api"), sys.modules.get("jax._src.pjit")
    state = getattr(api, "_post_hook_state", None)
    return hasattr(pjit, "_get_fastpath_data") and all(
        hasattr(state, name) for name in ("get_global", "set_global", "set_local")
    )


def install(listener: Listener) -> None:
    global _probe, _calls_a_compiled
    api: Any = sys.modules["jax._src.api"]
    pjit: Any = sys.modules["jax._src.pjit"]
    stages: Any = sys.modules["jax._src.stages"]
    _probe, jax_calls.is_followed = listener, True
    try:
        api._post_hook_state = _SharedHook(api._post_hook_state)
        api._post_hook_state.set_global(api._post_hook_state.get_global())
        pjit._get_fastpath_data = _told_of(pjit._get_fastpath_data, "cache_miss", _after_a_slow_call)
        pjit._resolve_and_lower = _told_of(pjit._resolve_and_lower, "lower", _before_a_lowering)
        _calls_a_compiled = stages.Compiled.__call__.__code__
    except Exception as error:
        _give_up(error)
