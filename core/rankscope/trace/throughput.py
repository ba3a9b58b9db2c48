"""How fast copies, matrix products and collectives go."""

import re
from collections import defaultdict

import numpy as np

from rankscope.records.summary import Bandwidth, Copies, Products
from rankscope.trace.collectives import Described
from rankscope.trace.kinds import Kind
from rankscope.trace.peaks import peak_tflops
from rankscope.trace.shapes import Shapes
from rankscope.trace.timeline import Timeline, Trait

_MAX = 12
_COPY = re.compile(r"Memcpy (\wto\w)\b(?:.*(Pageable|Pinned))?")


def copies(timeline: Timeline) -> list[Copies]:
    """The longest first."""
    found = timeline.device.at((timeline.kinds == Kind.COPY.value) & timeline.counts)
    columns = np.array([np.bincount(found.names, weights) for weights in (None, found.amounts, found.lengths)])
    sums = defaultdict[tuple[str, str], np.ndarray](lambda: np.zeros(3))
    for number in columns[0].nonzero()[0].tolist():
        if told := _COPY.match(timeline.names.labels[number]):
            sums[told[1], (told[2] or "").lower()] += columns[:, number]
    mean = timeline.window.mean
    rows = [
        Copies(*key, round(mean(n), 1), round(mean(size)), round(mean(us), 1)) for key, (n, size, us) in sums.items()
    ]
    return sorted(rows, key=lambda row: -row.us)[:_MAX]


def products(timeline: Timeline, shapes: Shapes, gpu: str) -> list[Products]:
    """The arithmetic of the operators whose shapes are known, over the time of the kernels that they launched."""
    operators = timeline.operators.at(timeline.operators.amounts > 0)
    if not operators.size:
        return []
    at = operators.starts.searchsorted(timeline.launched, side="right") - 1
    own = timeline.is_kernel & timeline.counts & (at >= 0) & (timeline.launched <= operators.ends[at])
    lengths = timeline.device.lengths[own]
    us = np.bincount(at[own], lengths, operators.size)
    is_tf32 = np.bincount(at[own], timeline.has(Trait.TENSOR_CORES)[own], operators.size) > 0
    keys = operators.amounts.astype(np.intp) * 2 + is_tf32
    calls, spent = np.bincount(keys, us > 0), np.bincount(keys, us)
    sums = defaultdict[str, list[float]](lambda: [0, 0])
    for key in calls.nonzero()[0].tolist():
        precision = shapes.precisions[key // 2]
        entry = sums["tf32" if precision == "fp32" and key % 2 else precision]
        entry[0] += calls[key] * shapes.flop[key // 2]
        entry[1] += spent[key]
    mean = timeline.window.mean
    rows = [
        Products(precision, float(f"{mean(flop):.5g}"), round(mean(time), 1), peak_tflops(gpu, precision))
        for precision, (flop, time) in sums.items()
    ]
    return sorted(rows, key=lambda row: -row.us)


def bandwidths(described: Described, only_group_size: int) -> list[Bandwidth]:
    """For the collectives that move most. `only_group_size` stands in where a call does not give its group's."""
    kinds, lengths = described.kinds, described.ends - described.starts
    quickest = np.full(len(kinds), np.inf)
    np.minimum.at(quickest, described.which[lengths >= 1], lengths[lengths >= 1])
    moved = np.bincount(described.which, minlength=len(kinds)) * np.array([float(kind.bytes) for kind in kinds])
    # Where every call has a size of its own, only the best of about one size tells anything about the link.
    best: dict[tuple[str, int, int], Bandwidth] = {}
    weights = defaultdict[tuple[str, int, int], float](float)
    for kind, us, size in zip(kinds, quickest.tolist(), moved.tolist(), strict=True):
        members = kind.group_size or only_group_size
        if kind.bytes and us < np.inf and members != 1 and kind.kind not in ("barrier", "other"):
            key = kind.kind, members, kind.bytes.bit_length() // 2
            weights[key] += size
            if key not in best or kind.bytes / us > best[key].bytes / best[key].us:
                best[key] = Bandwidth(kind.kind, members, kind.bytes, round(us, 1))
    return [best[key] for key in sorted(best, key=lambda key: -weights[key])[:_MAX]]
