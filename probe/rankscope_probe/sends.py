"""The job's point-to-point calls: which ranks it sends to, and how long it waits in them."""

from __future__ import annotations

import sys
from collections import deque
from functools import partial
from numbers import Integral
from time import time
from types import FrameType
from typing import Any

from .shield import tolerating

CALLS = frozenset({"send", "recv", "isend", "irecv"})
_BLOCKING = ("send", "recv")
_MAX_RANKS = 64
_UNKNOWN = -1

were_made = False
are_all_timed = True  # the job waits for `isend` and `irecv` in native code, which no hook sees
destinations: set[int] = set()
starts: deque[float] = deque(maxlen=2048)
ends: deque[float] = deque(maxlen=2048)


class _Return:
    """It goes with the frame that holds it. Its finalizer is native, so it cannot swallow a signal's exception."""

    __del__: Any = staticmethod(partial(next, map(ends.append, iter(time, None))))


def note(call: FrameType) -> None:
    """`call` is the frame of one of CALLS. A later torch's `send` and `recv` call `isend` and `irecv`."""
    global were_made, are_all_timed
    were_made = True
    if call.f_code.co_name.endswith("send"):
        destinations.add(_destination(call) if len(destinations) < _MAX_RANKS else _UNKNOWN)
    if call.f_back and call.f_back.f_globals is call.f_globals and call.f_back.f_code.co_name in _BLOCKING:
        call = call.f_back
    if call.f_code.co_name in _BLOCKING:
        starts.append(time())
        call.f_locals["__rankscope__"] = _Return()
    else:
        are_all_timed = False


def _destination(call: FrameType) -> int:
    given = call.f_locals
    if isinstance(rank := given.get("dst"), Integral):  # to read a tensor could wait for its device
        return int(rank) if 0 <= int(rank) < 1 << 24 else _UNKNOWN
    with tolerating(Exception):
        c10d = sys.modules["torch.distributed.distributed_c10d"]
        if isinstance(place := given["group_dst"], Integral):
            return int(c10d.get_global_rank(given["group"], place))
    return _UNKNOWN
