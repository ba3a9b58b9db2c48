"""Group a job's stacks by likeness, and find the rank that a stuck job waits for."""

import re
from collections import defaultdict
from dataclasses import dataclass

from rankscope.messages.wording import count, some
from rankscope.records.analysis import Finding, FindingType
from rankscope.stacks.model import DominantStack, without_lines

MIN_SECONDS = 1.0
_MIN_SAMPLES = 10
_CAVEAT = "If a step or a checkpoint can take that long, capture a longer window to be sure."
_POLLS_PER_SECOND = 50
# Where a rank waits for the others. py-spy's frames name a file from its package's root.
_IN_COLLECTIVE = re.compile(r"distributed|_engine_run_backward|\bbackward \(torch|synchronize \(torch|parallel/")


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
    def whereabouts(self) -> str:
        return f"pod {self.pod}, node {self.node}" if self.pod else f"node {self.node}"

    @property
    def is_still(self) -> bool:
        """A process that steps wakes in every step, even if no sample catches it at work."""
        dominant = self.dominant
        if dominant.samples < _MIN_SAMPLES or self.seconds < MIN_SECONDS or dominant.share < 0.95:
            return False
        if dominant.wakeups is not None and dominant.wakeups <= 1:
            return True
        # Or it polls in native code, too often for the wake-ups to be steps that no sample saw.
        return dominant.share == 1 and (dominant.wakeups is None or dominant.wakeups > _POLLS_PER_SECOND * self.seconds)

    @property
    def is_waiting(self) -> bool:
        return any(_IN_COLLECTIVE.search(frame) for frame in self.dominant.stack[-2:])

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


def _tie(groups: list[list[Process]]) -> list[Finding]:
    places = some((f"{some(group, 2)} in {group[0].place}" for group in groups), 3)
    evidence = f"All stood still for the whole {groups[0][0].seconds:g} s, and no place holds most of them."
    next_step = f"The one that is not waiting for the device or for a collective holds the others up. {_CAVEAT}"
    return [Finding(FindingType.HANG, f"the job is stuck: {places}", evidence, next_step)]


def find_hangs(groups: list[list[Process]]) -> list[Finding]:
    everyone = [process for group in groups for process in group]
    waiting = [process for process in everyone if process.is_waiting]
    if not waiting:
        # On GPUs the ranks block wherever they first read a result, in the job's own code. Processes with no rank
        # may be idle workers of any kind, so they are not outvoted and do not vote.
        groups = [ranked for group in groups if (ranked := [process for process in group if process.rank is not None])]
        groups.sort(key=lambda group: -len(group))
        everyone = [process for group in groups for process in group]
        if len(groups) > 1 and len(groups[0]) == len(groups[1]):
            return _tie(groups) if all(process.is_still for process in everyone) else []
        waiting = groups[0] if len(groups) > 1 else []
    if not waiting or not all(process.is_still for process in waiting):
        return []
    held = {id(process) for process in waiting}
    odd = [process for process in everyone if id(process) not in held]
    if not odd and len(groups) > 1 and len(groups[-1]) < len(groups[0]):
        odd, waiting = groups[-1], [process for group in groups[:-1] for process in group]  # a mismatched collective
    others = (
        f"{count(len(waiting), 'process')} stood still for the whole {waiting[0].seconds:g} s, in {waiting[0].place}"
    )
    if not odd:
        return [
            Finding(
                FindingType.HANG,
                f"the job is stuck: every captured rank waits in {waiting[0].place}",
                f"{others}, and none is elsewhere.",
                f"Look for a rank that has died or was not captured, and then at the network. {_CAVEAT}",
            )
        ]
    return [
        Finding(
            FindingType.HANG,
            f"the job is stuck: {process} ({process.whereabouts}) sits in {process.place}, while "
            f"the others wait in {waiting[0].place}",
            f"{others}. This one was called by {some(reversed(process.dominant.stack[:-1]), 3) or 'nothing else'}.",
            f"See what that line waits for; its stack dump has the other threads. {_CAVEAT}",
            rank=process.rank,
            pod=process.pod or None,
            node=process.node,
        )
        for process in odd[:8]
    ]
