"""Learns a job's normal step, and tells a lasting change from it. No I/O, and no clock but that of the steps.

The steps are averaged over parts of 1, 2, 4 and so on to 128 blocks, each with and without pauses. A slowdown is five
parts in a row that are all longer than nearly every earlier part of their size. So a steady job shows one in seconds,
and a noisy one in the larger parts. A checkpoint lies in one part only, unless it is so frequent that the earlier parts
hold one too.
"""

from array import array
from collections import deque
from dataclasses import dataclass
from statistics import median

from rankscope import thresholds
from rankscope.records.pulses import Steps
from rankscope.watch.blocks import Block, Blocks
from rankscope.watch.creep import Best
from rankscope.watch.post_pause import PostPause
from rankscope.watch.ramps import Ramps

_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
_MAX_NORMAL_PARTS = 240


@dataclass(frozen=True)
class Slowdown:
    start: float
    before: float  # seconds a step
    during: float
    # It has ended when the parts of this many blocks are below this again.
    below: float
    blocks: int
    with_pauses: bool
    pause_every: float | None = None  # seconds, if the loss comes in pauses


@dataclass(frozen=True)
class Over:
    at: float
    has_recovered: bool  # if not, it has lasted so long that it is the job's normal


class _Parts:
    def __init__(self, size: int) -> None:
        self.size = size
        self._open: Block | None = None
        self._blocks = 0

    def add(self, block: Block, blocks: int = 1) -> Block | None:
        part = self._open = self._open or Block(block.start)
        part.extend(block)
        self._blocks += blocks
        if self._blocks < self.size:
            return None
        self._open, self._blocks = None, 0
        return part


class _Normal:
    """The earlier parts of one size: the mean step of each."""

    def __init__(self) -> None:
        self.values = array("f")
        self.centre = 0.0
        self._added = 0

    def add(self, value: float) -> None:
        values = self.values
        values.append(value)
        self._added += 1
        if len(values) > _MAX_NORMAL_PARTS:
            del values[0]
        elif self._added <= _MAX_NORMAL_PARTS // 2 and len(values) > 2 * thresholds.NORMAL_PARTS:
            # A job's start is slower than anything after it, and says nothing of that.
            highest = max(values[len(values) // 2 :])
            while len(values) > 2 * thresholds.NORMAL_PARTS and values[0] > 1.05 * highest:
                del values[0]
        if len(values) < 32 or self._added % 8 == 0:
            self.centre = median(values)

    def limit(self, least: float) -> float:
        """The fewer the parts, the more of their spread is still unseen."""
        ordered = sorted(self.values)
        top, low = ordered[int(thresholds.SLOWDOWN_QUANTILE * len(ordered))], ordered[len(ordered) // 10]
        spread = max(top - self.centre, self.centre - low)
        return self.centre + max(self.centre * least / 2, spread * (1.1 + 10 / len(ordered)))


class _Scale:
    def __init__(self, size: int) -> None:
        self.parts = _Parts(size)
        self.latest = deque[Block]()
        self.normals = {False: _Normal(), True: _Normal()}  # without pauses, and with them
        self._normal_seconds = 0.0
        self._steps = {False: deque[float](), True: deque[float]()}  # the mean step of each of the latest
        self._bests = {False: Best(), True: Best()}

    @property
    def knows_the_normal(self) -> bool:
        return (
            len(self.normals[False].values) >= thresholds.NORMAL_PARTS
            and self._normal_seconds >= thresholds.NORMAL_SECONDS
        )

    def forget_the_latest(self) -> None:
        self.parts = _Parts(self.parts.size)
        self.latest.clear()
        for steps in self._steps.values():
            steps.clear()

    def add(self, part: Block, least: float) -> Slowdown | None:
        latest = self.latest
        latest.append(part)
        for with_pauses, steps in self._steps.items():
            steps.append(part.step_seconds(with_pauses))
        seconds = sum(part.steady_seconds for part in latest)
        while (
            len(latest) > thresholds.SLOWDOWN_PARTS
            and seconds - latest[0].steady_seconds >= thresholds.SLOWDOWN_SECONDS
        ):
            old = latest.popleft()
            seconds -= old.steady_seconds
            self._normal_seconds += old.steady_seconds
            for with_pauses, normal in self.normals.items():
                normal.add(self._steps[with_pauses].popleft())
        if (
            len(latest) < thresholds.SLOWDOWN_PARTS
            or seconds < thresholds.SLOWDOWN_SECONDS
            or not self.knows_the_normal
        ):
            return None
        return self._slowdown(False, least) or self._slowdown(True, least) or self._creep(least)

    def is_above_the_normal(self, least: float) -> bool:
        """Its latest two parts, which may be chance, but are not one checkpoint."""
        normal, steps = self.normals[True], self._steps[True]
        step = min(steps[-1], steps[-2]) if len(steps) > 1 and self.knows_the_normal else 0
        return step > normal.centre * (1 + least) and step > normal.limit(least)

    def _creep(self, least: float) -> Slowdown | None:
        for with_pauses, best in self._bests.items():
            if best.is_far_behind(list(self._steps[with_pauses]), least):
                return self._since(best.seconds, with_pauses, least)
        return None

    def _slowdown(self, with_pauses: bool, least: float) -> Slowdown | None:
        normal, values = self.normals[with_pauses], self._steps[with_pauses]
        if min(values) <= normal.centre or median(values) < normal.centre * (1 + least):
            return None
        return self._since(normal.centre, with_pauses, least) if min(values) > normal.limit(least) else None

    def _since(self, before: float, with_pauses: bool, least: float) -> Slowdown:
        latest = self.latest
        during = median(self._steps[with_pauses])
        # Small pauses that come by chance count for little.
        seconds, pause = sum(part.seconds for part in latest), median(part.longest for part in latest) - before
        pauses = (seconds - sum(part.steady_seconds for part in latest)) / pause
        return Slowdown(
            start=latest[0].start,
            before=before,
            during=during,
            below=before + max(before * least / 2, (during - before) / 4),
            blocks=self.parts.size,
            with_pauses=with_pauses,
            pause_every=seconds / pauses if with_pauses and pauses >= thresholds.SLOWDOWN_PARTS - 1 else None,
        )


class StepChanges:
    def __init__(self, least: float, going_on: Slowdown | None = None) -> None:
        """`least` is the smallest growth that counts, as a share of a step."""
        self.least = least
        self.start_again()
        self._open(going_on)

    def start_again(self) -> None:
        """Learn the normal step anew. A slowdown that is open can still recover."""
        self._blocks = Blocks()
        self._scales = list(map(_Scale, _SIZES))
        self._skipped_steps, self._skipped_seconds = 0, 0.0
        self._post_pause = PostPause()
        self._ramps, self._has_ramped = Ramps(), False

    def forget(self) -> None:
        """Both the normal step and the slowdown."""
        self.start_again()
        self._open(None)

    def _open(self, slowdown: Slowdown | None) -> None:
        self.slowdown = slowdown
        self._since = _Parts(slowdown.blocks if slowdown else 1)
        self._latest_since = deque[Block](maxlen=thresholds.RECOVERY_PARTS)
        for scale in self._scales:
            scale.forget_the_latest()

    @property
    def knows_the_normal(self) -> bool:
        return self._has_ramped or self._scales[0].knows_the_normal

    @property
    def may_be_slowing(self) -> bool:
        return self._scales[0].is_above_the_normal(self.least)

    def add(self, steps: Steps) -> Slowdown | Over | None:
        if steps.is_first:  # a restarted job may be another one
            self.start_again()
        if self._skipped_steps < thresholds.WARM_UP_STEPS or self._skipped_seconds < thresholds.WARM_UP_SECONDS:
            self._skipped_steps += steps.count
            self._skipped_seconds += steps.seconds
            return None
        if steps.is_captured:
            self._blocks.interrupt()
            return None
        self._ramps.add(steps)
        if (block := self._blocks.add(steps)) is None:
            return None
        if self.slowdown:
            return self._follow(self.slowdown, block) if block.start >= self.slowdown.start else None
        if self._post_pause.holds(block, self._scales[0].normals[False].centre * (1 + self.least / 2)):
            return None
        if slowdown := next(filter(None, self._judge(block)), None):
            if self._ramps.explains(slowdown.start, slowdown.before, slowdown.during, self.least):
                self._scales, self._has_ramped = list(map(_Scale, _SIZES)), True
                return None
            self._open(slowdown)
        return slowdown

    def _judge(self, block: Block) -> list[Slowdown | None]:
        """Each scale's part is two of the one before it."""
        found, blocks = [], 1
        for scale in self._scales:
            if (part := scale.parts.add(block, blocks)) is None:
                break
            found.append(scale.add(part, self.least))
            block, blocks = part, scale.parts.size
        return found

    def _follow(self, slowdown: Slowdown, block: Block) -> Over | None:
        if part := self._since.add(block):
            latest = self._latest_since
            latest.append(part)
            is_normal = [part.step_seconds(slowdown.with_pauses) <= slowdown.below for part in latest]
            if sum(is_normal) > thresholds.RECOVERY_PARTS * 2 / 3:
                at = latest[is_normal.index(True)].start
                self._open(None)
                return Over(at, has_recovered=True)
        if block.end - slowdown.start < max(
            thresholds.NEW_NORMAL_SECONDS, 3 * thresholds.SLOWDOWN_PARTS * slowdown.blocks * slowdown.during
        ):
            return None
        self.forget()
        return Over(block.end, has_recovered=False)
