"""The few things that only C can do, through ctypes."""

from __future__ import annotations

import ctypes
import functools
import gc
import os
from contextlib import contextmanager, suppress
from itertools import repeat, starmap
from operator import methodcaller
from typing import Any, Callable, Iterator, TypeVar

_T = TypeVar("_T")
_LOG_LEVEL = "_ZN9libkineto6Logger14severityLevel_E"
_ABOVE_EVERY_LEVEL = 99
THREAD_LOCAL_CAPTURES = 1  # CU_STREAM_CAPTURE_MODE_THREAD_LOCAL


@functools.lru_cache(maxsize=None)
def libc() -> Any:
    return ctypes.CDLL(None)


def kineto_library() -> Any:
    """None where Kineto cannot be started by its name, or the cures for a fork and an exit would not work."""
    try:
        library = ctypes.CDLL("libtorch_cpu.so", os.RTLD_NOLOAD)
    except OSError:
        return None
    return library if hasattr(library, "libkineto_init") and hasattr(libc(), "on_exit") else None


@functools.lru_cache(maxsize=None)
def _nowhere() -> int | None:
    """A C stream that stays open, since another thread may hold it. It has no descriptor that the job could close."""
    libc().fmemopen.restype = ctypes.c_void_p
    stream: int | None = libc().fmemopen(None, ctypes.c_size_t(4096), b"w+")
    return stream


@contextmanager
def kineto_s_complaint_hidden() -> Iterator[None]:
    """Away from the thread that imported torch, Kineto prints an error about a callback that only MTIA needs."""
    stream = ctypes.c_void_p.in_dll(libc(), "stderr")
    usual = stream.value
    try:
        stream.value = _nowhere() or usual
        yield
    finally:
        stream.value = usual


def start_kineto(library: Any, cpu_only: bool) -> None:
    os.putenv("KINETO_USE_DAEMON", "1")
    try:
        with kineto_s_complaint_hidden():
            library.libkineto_init(ctypes.c_bool(cpu_only), ctypes.c_bool(True))
    finally:
        if "KINETO_USE_DAEMON" not in os.environ:
            os.unsetenv("KINETO_USE_DAEMON")


def silence_kineto(library: Any) -> None:
    if library and not os.environ.get("KINETO_LOG_LEVEL") and hasattr(library, _LOG_LEVEL):
        ctypes.c_int.in_dll(library, _LOG_LEVEL).value = _ABOVE_EVERY_LEVEL


def let_kineto_log(library: Any) -> None:
    """At the level that torch sets for its own profiler."""
    if library and hasattr(library, "suppressLibkinetoLogMessages"):
        library.suppressLibkinetoLogMessages()


def skip_native_exit_handlers() -> None:
    """Those that are registered so far. The exit code stays, and C's streams are still flushed."""
    libc().on_exit(libc()._exit, None)
    getattr(libc(), "__cxa_atexit")(libc().fflush, None, None)  # the last to be registered runs first


def call_and_keep_the_gil(function: Callable[[], Any], seconds: float) -> None:
    """For a built-in function. No other thread runs Python from its start until `seconds` after its end."""
    pause = functools.partial(ctypes.PyDLL(None).usleep, int(seconds * 1e6))
    list(map(methodcaller("__call__"), (function, pause)))


def trim_the_heap() -> None:
    """glibc keeps what was freed, where it counts against the limit, and where new events would not show as growth."""
    if hasattr(libc(), "malloc_trim"):
        libc().malloc_trim(ctypes.c_size_t(0))


def unlisted(lock: _T) -> _T:
    """eventlet logs an error if `gc.get_objects` has a lock that it could not replace."""
    if gc.is_tracked(lock):
        ctypes.pythonapi["PyObject_GC_UnTrack"](ctypes.py_object(lock))
    return lock


def kept_for_ever(thing: _T) -> _T:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def cuda_driver() -> Any:
    """Raises OSError unless the job has loaded it."""
    return ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)


def ignore_other_threads_graph_captures() -> None:
    """For the calling thread, as NCCL's watchdog does. Native code may begin a capture unknown to Python."""
    with suppress(OSError, AttributeError):
        cuda_driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(THREAD_LOCAL_CAPTURES)))


def wait_for_the_gpus() -> None:
    """For all the work that this process has queued. It starts no context."""
    with suppress(OSError):
        driver = cuda_driver()
        count, flags, is_active, context = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int(), ctypes.c_void_p()
        driver.cuDeviceGetCount(ctypes.byref(count))
        for device in range(count.value):
            driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(is_active))
            if is_active.value and driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0:
                driver.cuCtxPushCurrent_v2(context)
                driver.cuCtxSynchronize()
                driver.cuCtxPopCurrent_v2(None)
                driver.cuDevicePrimaryCtxRelease_v2(device)


class MainThreadCall:
    """Has the main thread call a function between two bytecodes, as it would a signal handler.

    A ctypes callback would swallow a KeyboardInterrupt that came meanwhile. A truth test lets it through.
    """

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function
        self._is_pending = False
        kept_for_ever(self)  # the interpreter's queue holds no reference

    def request(self) -> None:
        if not self._is_pending:
            self._is_pending = True
            if ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, ctypes.py_object(self)):
                self._is_pending = False  # the queue is full

    def __bool__(self) -> bool:
        self._is_pending = False
        self._function()
        return False


class MainThreadQuestion:
    """Has the main thread call a built-in function between two bytecodes. No Python runs, so no debugger sees it."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._answers: list[Any] = []
        self._is_open = False
        answering = map(bool, map(self._answers.append, starmap(function, repeat(()))))
        self._question = kept_for_ever(type("Question", (), {"__bool__": staticmethod(answering.__next__)})())

    def ask(self) -> bool:
        """False while an earlier question is open."""
        if self._is_open:
            return False
        api = ctypes.pythonapi
        self._is_open = not api.Py_AddPendingCall(api.PyObject_IsTrue, ctypes.py_object(self._question))
        return self._is_open

    def take_the_answer(self) -> Any:
        if not self._answers:
            return None
        self._is_open = False
        return self._answers.pop()
