"""Keeps a series of spans short however long a job runs. No I/O."""

from collections.abc import Sequence
from typing import Protocol, Self, TypeVar

MAX_SPANS = 240
_JOINED_AT_ONCE = 24
_FINEST = 0.01  # of the whole series: all that is younger is kept equally fine
_OF_A_CHANGE = 30  # times as long may neighbours that are alike be, before two that differ are joined


class Span(Protocol):
    @property
    def start(self) -> float: ...

    @property
    def end(self) -> float: ...

    def joined(self, later: Self) -> Self: ...

    def differs(self, later: Self) -> float:
        """From 0 to 1."""


_Span = TypeVar("_Span", bound=Span)


def thinned(spans: Sequence[_Span]) -> list[_Span]:
    """Neighbours are joined if they are short for their age. Changes and gaps stay sharp for longest."""
    kept = list(spans)
    while len(kept) > MAX_SPANS:
        kept = _with_some_joined(kept)
    return kept


def _with_some_joined(spans: list[_Span]) -> list[_Span]:
    now = spans[-1].end
    least_age = _FINEST * (now - spans[0].start) or 1

    def cost(at: int) -> float:
        first, second = spans[at], spans[at + 1]
        length = second.end - first.start
        change = max(first.differs(second), (second.start - first.end) / (length or 1))
        return length / (max(0, now - second.end) + least_age) * (1 + _OF_A_CHANGE * change)

    chosen: set[int] = set()
    for at in sorted(range(len(spans) - 1), key=cost)[: 2 * _JOINED_AT_ONCE]:
        if len(chosen) < _JOINED_AT_ONCE and chosen.isdisjoint((at - 1, at + 1)):
            chosen.add(at)
    left = (at for at in range(len(spans)) if at - 1 not in chosen)
    return [spans[at].joined(spans[at + 1]) if at in chosen else spans[at] for at in left]
