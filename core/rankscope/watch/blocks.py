"""A job's steps, gathered into blocks of about a second, with its single long steps told apart. No I/O."""

from collections import deque
from dataclasses import dataclass

from rankscope import thresholds
from rankscope.records.pulses import Steps

_BLOCK_SECONDS = 1.0
_NEIGHBOURS = 5


@dataclass(slots=True)
class Block:
    start: float
    end: float = 0
    steps: int = 0
    seconds: float = 0
    steady_seconds: float = 0  # with each pause counted as a usual step
    longest: float = 0  # step

    def extend(self, later: "Block") -> None:
        self.end = later.end
        self.steps += later.steps
        self.seconds += later.seconds
        self.steady_seconds += later.steady_seconds
        self.longest = max(self.longest, later.longest)

    def step_seconds(self, with_pauses: bool = True) -> float:
        return (self.seconds if with_pauses else self.steady_seconds) / self.steps


class Blocks:
    """A pause is a step much longer than those just before it. So a lasting change is one only at first."""

    def __init__(self) -> None:
        self._latest = deque[float](maxlen=_NEIGHBOURS)
        self._deviation = 0.05  # of a usual step from its neighbours, as a share
        self._open: Block | None = None

    def interrupt(self) -> None:
        self._open = None

    def add(self, steps: Steps) -> Block | None:
        step = steps.seconds / steps.count
        usual = sorted(self._latest)[len(self._latest) // 2] if self._latest else step
        excess = step / usual - 1
        is_pause = excess > max(thresholds.PAUSE, thresholds.PAUSE_ABOVE_NOISE * self._deviation)
        self._deviation += 0.03 * (min(abs(excess), 3 * self._deviation + 0.005) - self._deviation)
        self._latest.append(step)

        steady = usual * steps.count if is_pause else steps.seconds
        block = self._open = self._open or Block(steps.start)
        block.extend(Block(steps.start, steps.end, steps.count, steps.seconds, steady, step))
        # By the usual step, since a block that closed early for a long one would make the blocks less alike.
        if block.steady_seconds + usual * steps.count / 2 < _BLOCK_SECONDS:
            return None
        self._open = None
        return block
