"""The processes that py-spy sampled: whether each stood still, and which are in the same place."""

from collections import defaultdict
from dataclasses import dataclass

from rankscope import thresholds
from rankscope.stacks.model import DominantStack, without_lines


@dataclass(frozen=True)
class Process:
    pod: str  # empty with no cluster
    node: str | None
    dominant: DominantStack
    rank: int | None
    seconds: float

    def __str__(self) -> str:
        return (
            f"rank {self.rank}" if self.rank is not None else f"process {self.dominant.pid} of {self.pod or self.node}"
        )

    @property
    def is_still(self) -> bool:
        """A process that steps wakes in every step, even if no sample catches it at work."""
        dominant = self.dominant
        if (
            dominant.samples < thresholds.PYSPY_STILL_SAMPLES
            or self.seconds < thresholds.PYSPY_STILL_SECONDS
            or dominant.share < thresholds.PYSPY_STILL
        ):
            return False
        if dominant.wakeups is not None and dominant.wakeups <= 1:
            return True
        # Or it polls in native code, too often for the wake-ups to be steps that no sample saw.
        return dominant.share == 1 and (
            dominant.wakeups is None or dominant.wakeups > thresholds.PYSPY_POLLS_A_SECOND * self.seconds
        )

    @property
    def place(self) -> str:
        return self.dominant.stack[-1]


def by_likeness(processes: list[Process]) -> list[list[Process]]:
    """The largest group first. Outer frames are left out, since a sample that does not pause can lose them."""
    groups = defaultdict(list)
    for process in processes:
        if process.dominant.stack:
            groups[without_lines(process.dominant.stack[-3:])].append(process)
    return sorted(groups.values(), key=lambda group: -len(group))
