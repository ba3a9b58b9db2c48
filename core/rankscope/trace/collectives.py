"""Total a trace's collectives by kind, size and process group."""

import hashlib
from collections import defaultdict
from dataclasses import replace

import msgspec
import numpy as np

from rankscope.summary import Collective
from rankscope.trace.events import Call
from rankscope.trace.intervals import Floats
from rankscope.trace.kinds import POINT_TO_POINT, operation

_MOST = 500
_WIDTHS = {"double": 8, "long": 8, "float8": 1, "bfloat16": 2, "half": 2, "short": 2, "float": 4, "char": 1, "int": 4}


def _bytes(call: Call) -> int:
    dtype = call.dtype.lower()
    return call.elements * next((width for name, width in _WIDTHS.items() if name in dtype), 1)


def totals(
    calls: list[Call], timed: list[Floats], announced: list[Floats] | None, launched: Floats | None
) -> list[Collective]:
    """Old kernels carry no arguments. Theirs come from the annotation that the host was in when it `launched` them."""
    starts, ends, _, own = timed
    pairs = np.column_stack((own, np.full(len(own), -1)))
    if announced and launched is not None and len(announced[0]):
        order = np.argsort(announced[0], kind="stable")
        at = order[(np.searchsorted(announced[0][order], launched, side="right") - 1).clip(min=0)]
        inside = (announced[0][at] <= launched) & (launched <= announced[1][at])
        pairs[inside, 1] = announced[3][at][inside]
    distinct, which = np.unique(pairs[:, 0] * (len(calls) + 1) + pairs[:, 1] + 1, return_inverse=True)

    sums: dict[tuple[str, str, str, int, int], list[float]] = defaultdict(lambda: [0, 0.0])
    for pair, count, us in zip(distinct, np.bincount(which), np.bincount(which, ends - starts), strict=True):
        number, hint = divmod(int(pair), len(calls) + 1)
        call = calls[number]
        if hint and not call.elements:
            told = calls[hint - 1]
            name = call.name if operation(told.name) == "other" else told.name
            call = replace(call, name=name, elements=told.elements, dtype=told.dtype)
        group = (
            hashlib.sha256(f"{call.group} {call.group_ranks}".encode()).hexdigest()[:10]
            if call.group or call.group_ranks
            else ""
        )
        described = call.group_name if call.group_name not in ("", "undefined") else call.group
        entry = sums[operation(call.name), group, described, call.group_size, _bytes(call)]
        entry[0] += int(count)
        entry[1] += float(us)
    found = [Collective(*key, int(count), round(us, 3)) for key, (count, us) in sums.items()]
    return sorted(found, key=lambda collective: -collective.us)[:_MOST]


def without_stray_sends(found: list[Collective], steps: int) -> list[Collective]:
    """A pipeline sends in every step. A rarer SendRecv is of an all-to-all whose annotation lies outside the window."""
    if sum(one.count for one in found if one.kind in POINT_TO_POINT) >= steps:
        return found
    return [msgspec.structs.replace(one, kind="other") if one.kind == "send_recv" else one for one in found]
