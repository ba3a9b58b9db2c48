"""Keep the probe's errors from the job, and the job's own from the probe."""

from __future__ import annotations

import os
import signal
import traceback
from contextlib import contextmanager
from typing import Any, Iterator

from . import error_text


def is_the_job_s(error: BaseException) -> bool:
    """A signal handler can run in the middle of a hook, and so can a debugger. What they raise is the job's."""
    if type(error).__module__ == "bdb":
        return True
    handlers: Any = [signal.getsignal(number) for number in signal.valid_signals()]
    handlers = [getattr(handler, "func", handler) for handler in handlers]
    handlers += [getattr(type(handler), "__call__", None) for handler in handlers]  # noqa: B004
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


@contextmanager
def tolerating(*kinds: type[Exception]) -> Iterator[None]:
    """Like `suppress`, for code that may run on a thread of the job's."""
    try:
        yield
    except kinds as error:
        if is_the_job_s(error):
            raise


def describe(error: BaseException) -> str:
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    return error_text.scrubbed(ascii(error))[:200] + f" at {os.path.basename(frame.f_code.co_filename)!a}:{line}"
