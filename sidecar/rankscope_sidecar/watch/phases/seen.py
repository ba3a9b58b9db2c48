"""The samples since a rank's last step, each with the time that it stands for."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from rankscope.records.frame import Frame
from rankscope.stacks.phases import Shown, line_of, shown_by

_MAX_SAMPLES = 64


@dataclass(eq=False)
class Seen:
    at: float
    stack: tuple[Frame, ...]  # the outermost frame first
    loop_depth: int  # how many of its frames the optimizer's step has too
    is_save: bool = False  # `torch.save` began just then
    is_no_grad: bool = False
    is_idle: bool = False  # since the sample before it
    writes: bool = False  # until the sample after it
    has_work: bool | None = None  # its device
    seconds: float = 0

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


class Stretch:
    def __init__(self, start: float) -> None:
        self.start = self._until = start
        self.samples: list[Seen] = []

    def add(self, seen: Seen) -> None:
        """Two samples share the time between them, but a save has none of the time before it."""
        gap = max(0, seen.at - self._until)
        earlier_share = 0 if not self.samples else 1 if seen.is_save else 0.5
        if self.samples:
            self.samples[-1].seconds += gap * earlier_share
        seen.seconds, self._until = gap * (1 - earlier_share), max(self._until, seen.at)
        self.samples.append(seen)
        if len(self.samples) > _MAX_SAMPLES:
            at = min(range(_MAX_SAMPLES - 2), key=self._cost_of_joining)  # the latest may yet be told more about
            self.samples[at].seconds += self.samples.pop(at + 1).seconds

    def _cost_of_joining(self, at: int) -> tuple[bool, float]:
        first, second = self.samples[at : at + 2]
        kinds = [(seen.branch, seen.is_no_grad, seen.is_save, seen.shown.compiles) for seen in (first, second)]
        return kinds[0] != kinds[1], first.seconds + second.seconds

    def seconds_until(self, end: float) -> list[float]:
        """Of each sample."""
        seconds = [seen.seconds for seen in self.samples]
        return [*seconds[:-1], seconds[-1] + max(0, end - self._until)] if seconds else []
