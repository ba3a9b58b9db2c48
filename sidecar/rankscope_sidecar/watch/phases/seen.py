"""A rank's samples, and the time that each stands for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

from rankscope.records.frame import Frame
from rankscope.stacks.phases import Shown, line_of, shown_by

_MAX_SAMPLES = 64


@dataclass(eq=False)
class Seen:
    at: float
    stack: tuple[Frame, ...]  # the outermost frame first
    loop_depth: int  # how many of its frames the optimizer's step has too
    is_a_turning_point: bool = False  # a save or a loader began just then
    is_save: bool = False
    is_no_grad: bool = False
    is_idle: bool = False  # since the sample before it
    writes: bool = False  # until the sample after it
    has_work: bool | None = None  # its device
    loops: int = 0  # as in its Sight
    inner_loops: int = 0
    seconds: float = 0  # that it stands for, with those that were thinned out beside it

    @cached_property
    def paths(self) -> list[int]:
        """What tells its first frame from any other, then its first two, and so on."""
        return list(accumulate(self.stack, lambda path, frame: hash((path, frame)), initial=0))[1:]

    @property
    def branch(self) -> int:
        """The line at which it leaves the training loop. All that one call from there does has the same."""
        return self.paths[min(self.loop_depth, len(self.paths) - 1)]

    @cached_property
    def shown(self) -> Shown:
        return shown_by(self.stack)

    @cached_property
    def line(self) -> Frame | None:
        return line_of(self.stack, self.loop_depth)


def seconds_of(samples: Sequence[Seen], start: float, end: float) -> list[float]:
    """Two samples share the time between them, but a turning point has none of the time before it."""
    between = (later.at if later.is_a_turning_point else (seen.at + later.at) / 2 for seen, later in pairwise(samples))
    edges = [start, *(min(max(at, start), end) for at in between), end] if samples else []
    return [max(0, later - earlier) for earlier, later in pairwise(edges)]


def thin_out(samples: list[Seen]) -> None:
    """One between two of its kind says least. The latest may yet be told more about."""

    def worth(at: int) -> tuple[int, float]:
        three = samples[at - 1 : at + 2]
        kinds = {(seen.branch, seen.is_no_grad, seen.is_save, seen.writes, seen.shown.compiles) for seen in three}
        return len(kinds), three[-1].at - three[0].at

    while len(samples) > _MAX_SAMPLES:
        at = min(range(1, len(samples) - 2), key=worth)
        samples[at - 1].seconds += samples.pop(at).seconds
