"""Whether an NVIDIA GPU's default stream has work, asked of the driver.

A launch that waits for room in a full stream holds that stream's lock, and in a hang it does so for ever. Torch's own
query would wait for it with the GIL held, and so stop every thread of the job, its watchdogs too.
"""

from __future__ import annotations

from collections import deque
from ctypes import byref, c_int, c_void_p
from itertools import chain, starmap
from time import monotonic
from typing import Any

from .native import THREAD_LOCAL_CAPTURES, cuda_driver
from .unpatched import get_ident, sleep, start_new_thread

_NOT_READY = 600
_CALLS = 3
_ANSWER_SECONDS = 0.25  # many turns at the GIL


class DefaultStream:
    def __init__(self, driver: Any, index: int) -> None:
        """The job has a context on that device."""
        self._driver, self._context = driver, c_void_p()
        self._answers: deque[int] | None = None  # to the latest calls
        self._asked_by: int | None = None  # the thread that has the context
        _check(driver.cuDevicePrimaryCtxRetain(byref(self._context), index))

    @classmethod
    def of(cls, index: int) -> DefaultStream | None:
        try:
            return cls(cuda_driver(), index)
        except OSError:
            return None

    def has_work(self, may_block: bool) -> bool:
        """Unless it may block, a thread with no Python frame asks. A question that gets no answer means work."""
        if self._is_open:
            return True
        driver = self._driver
        if may_block and self._asked_by == get_ident():  # one call, since each gives up the GIL
            return _check(driver.cuStreamQuery(None)) == _NOT_READY
        calls = chain(
            starmap(driver.cuThreadExchangeStreamCaptureMode, [(byref(c_int(THREAD_LOCAL_CAPTURES)),)]),
            starmap(driver.cuCtxSetCurrent, [(self._context,)]),
            starmap(driver.cuStreamQuery, [(None,)]),
        )
        answers: deque[int] = deque()
        self._answers, deadline = answers, monotonic() + _ANSWER_SECONDS
        if may_block:
            self._asked_by = get_ident()
            answers.extend(calls)
        else:
            start_new_thread(answers.extend, (calls,))
        while self._is_open and monotonic() < deadline:
            sleep(0.001)
        return self._is_open or _check(answers[-1]) == _NOT_READY

    @property
    def _is_open(self) -> bool:
        return self._answers is not None and len(self._answers) < _CALLS


def _check(code: int) -> int:
    if code not in (0, _NOT_READY):
        raise RuntimeError(f"CUDA's driver answered {code}")
    return code
