"""The slower steps just after a rare pause, as while a checkpoint is written in the background. No I/O."""

from collections import deque

from rankscope import thresholds
from rankscope.watch.blocks import Block

_USUAL_BLOCKS = 3  # in a row, which end it


class PostPause:
    def __init__(self) -> None:
        self._pauses = deque[tuple[float, float]](maxlen=64)  # each one's end and seconds
        self._until = self._pause_seconds = 0.0
        self._usual_blocks = 0

    def holds(self, block: Block, usual_seconds: float) -> bool:
        """Whether the block is to be passed over. `usual_seconds` is the longest usual step, or 0 if none is known."""
        if usual_seconds and (seconds := block.longest - usual_seconds) >= thresholds.LONG_PAUSE_SECONDS:
            alike = sum(
                block.start - end < thresholds.RARE_PAUSE_SECONDS and other > seconds / 2 for end, other in self._pauses
            )
            self._pauses.append((block.end, seconds))
            if block.start >= self._until or seconds > self._pause_seconds / 2:
                # A checkpoint may well follow an evaluation. More such steps may themselves be the slowdown.
                self._until = block.end + thresholds.AFTER_A_PAUSE_SECONDS if alike <= 1 else 0
                self._pause_seconds, self._usual_blocks = seconds, 0
                return False
        if block.end > self._until:
            return False
        is_usual = block.step_seconds(with_pauses=False) <= usual_seconds
        self._usual_blocks = self._usual_blocks + 1 if is_usual else 0
        if self._usual_blocks >= _USUAL_BLOCKS:
            self._until = 0
        return not is_usual
