"""Total a trace's collectives by kind, size and process group, and each group's by step."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from rankscope.records.summary import Collective, Transfers
from rankscope.trace.events import Call
from rankscope.trace.intervals import Floats
from rankscope.trace.kinds import POINT_TO_POINT, operation

_MAX = 500
_MAX_GROUPS = 8
_WIDTHS = {"double": 8, "long": 8, "float8": 1, "bfloat16": 2, "half": 2, "short": 2, "float": 4, "char": 1, "int": 4}


@dataclass(frozen=True)
class Described:
    """A trace's collectives, each with what is known of it."""

    kinds: list[Collective]  # with no count and no time
    which: NDArray[np.intp]  # each collective's place in `kinds`
    starts: Floats
    ends: Floats

    @property
    def totals(self) -> list[Collective]:
        counts, spent = (np.bincount(self.which, weights) for weights in (None, self.ends - self.starts))
        found = [
            msgspec.structs.replace(kind, count=int(count), us=round(float(us), 3))
            for kind, count, us in zip(self.kinds, counts, spent, strict=True)
        ]
        return sorted(found, key=lambda collective: -collective.us)[:_MAX]

    def by_step(self, edges: Floats, kept: NDArray[np.intp]) -> list[Transfers]:
        """For the `kept` steps between the edges, and the busiest groups. A collective counts where it ends."""
        if not len(kept) or not self.kinds:
            return []
        step, lengths = np.searchsorted(edges, self.ends), self.ends - self.starts
        by_group = defaultdict(list)
        for at, kind in enumerate(self.kinds):
            if kind.kind not in POINT_TO_POINT:
                by_group[kind.group].append(at)
        spent, sent = np.bincount(self.which, lengths), np.array([bus_bytes(kind) for kind in self.kinds])
        found = []
        for group in sorted(by_group, key=lambda group: -spent[by_group[group]].sum())[:_MAX_GROUPS]:
            own = np.isin(self.which, by_group[group])
            us, moved = (
                np.bincount(step[own], weights, len(edges) + 1)[kept + 1]
                for weights in (lengths[own], sent[self.which[own]])
            )
            found.append(
                Transfers(group, min(2**53, round(moved.mean())), us.clip(max=1e15).round().astype(int).tolist())
            )
        return found


def bus_bytes(collective: Collective) -> float:
    """What a call sends over a rank's link, as nccl-tests counts it. An all-gather's size is one rank's part."""
    size = collective.group_size
    others = (size - 1) / size if size else 1
    factors = {"all_reduce": 2 * others, "all_gather": max(size - 1, 0), "reduce_scatter": others, "all_to_all": others}
    return collective.bytes * factors.get(collective.kind, 1)


def _bytes(call: Call) -> int:
    dtype = call.dtype.lower()
    return call.elements * next((width for name, width in _WIDTHS.items() if name in dtype), 1)


def describe(
    calls: list[Call], timed: list[Floats], announced: list[Floats] | None = None, launched: Floats | None = None
) -> Described:
    """Old kernels carry no arguments. Theirs come from the annotation that the host was in when it `launched` them."""
    starts, ends, _, own = timed
    pairs = np.column_stack((own, np.full(len(own), -1)))
    if announced and launched is not None and len(announced[0]):
        order = np.argsort(announced[0], kind="stable")
        at = order[(np.searchsorted(announced[0][order], launched, side="right") - 1).clip(min=0)]
        inside = (announced[0][at] <= launched) & (launched <= announced[1][at])
        pairs[inside, 1] = announced[3][at][inside]
    distinct, which = np.unique(pairs[:, 0] * (len(calls) + 1) + pairs[:, 1] + 1, return_inverse=True)

    kinds: dict[Collective, int] = {}
    places = []
    for pair in distinct:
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
        kind = Collective(operation(call.name), group, described, call.group_size, _bytes(call), 0, 0)
        places.append(kinds.setdefault(kind, len(kinds)))
    return Described(list(kinds), np.array(places, np.intp)[which], starts.copy(), ends.copy())


def without_stray_sends(found: list[Collective], steps: int) -> list[Collective]:
    """A pipeline sends in every step. A rarer SendRecv is of an all-to-all whose annotation lies outside the window."""
    if sum(collective.count for collective in found if collective.kind in POINT_TO_POINT) >= steps:
        return found
    return [
        msgspec.structs.replace(collective, kind="other") if collective.kind == "send_recv" else collective
        for collective in found
    ]
