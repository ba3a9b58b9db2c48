"""Flame graphs in which a suspect is set against its peers."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from rankscope.report.heatmap import LEVELS
from rankscope.stacks.formats import boxes
from rankscope.stacks.model import Stack

Shares = Mapping[Stack, float]  # of the time, for each stack

_PARTS = 10_000  # into which the time is divided
_NARROWEST = 40  # of those parts
_DEEPEST = 24


@dataclass(frozen=True)
class Box:
    name: str
    depth: int
    left: float  # from 0 to 1, as are the shares
    share: float
    other_share: float | None  # of the same calls, in the graph that this one is set against
    shade: str


@dataclass(frozen=True)
class Flame:
    title: str
    boxes: list[Box]

    @property
    def depth(self) -> int:
        return max((box.depth for box in self.boxes), default=0) + 1


def flame(title: str, own: Shares, other: Shares | None = None, tint: str = "more") -> Flame:
    """A box is tinted by how much more of the time it has here than in the other graph."""
    there = Counter[Stack]()
    for stack, share in (other or {}).items():
        for depth in range(len(stack)):
            there[stack[: depth + 1]] += round(share * _PARTS)
    found, path = [], list[str]()
    counts = sorted((stack, round(share * _PARTS)) for stack, share in own.items())
    for name, depth, left, width in boxes(counts, 0, 0, _NARROWEST):
        path[depth:] = [name]
        theirs = there[tuple(path)] / _PARTS if other else None
        level = 0 if theirs is None else bisect_right(LEVELS, width / _PARTS - theirs)
        if depth < _DEEPEST:
            found.append(Box(name, depth, left / _PARTS, width / _PARTS, theirs, f"{tint}{level}" if level else "even"))
    return Flame(title, found)
