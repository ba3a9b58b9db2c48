"""Tell ranks from launchers and loader workers, by ancestry and by what their traces hold. No I/O."""

from collections.abc import Callable, Sequence
from enum import Enum, auto

import msgspec

from rankscope.outcomes import Outcome
from rankscope.protocol import Plan, Problem
from rankscope.trace._scan import TraceScan
from rankscope.wording import some
from rankscope_sidecar.collectors.torch.request_state import RequestResult
from rankscope_sidecar.kineto.codec import FALLBACK_SECONDS


class Role(Enum):
    RANK = auto()
    IDLE = auto()  # a rank that did nothing, or a spare worker: only the world size can tell
    LOST = auto()  # it may be a rank, and there is no trace to say
    HELPER = auto()


class TracedProcess(msgspec.Struct):
    """A process that was offered the request."""

    container: str
    pid: int
    ancestors: tuple[int, ...]
    result: RequestResult | None = None
    scan: TraceScan | None = None
    environment: tuple[int | None, int | None] = (None, None)  # RANK and WORLD_SIZE, where the exit guard noted them
    address: str = ""  # of its socket
    taken: bool = False  # True once it has been given the request
    warming_from: float = 0
    was_busy: bool = False
    idle_since: float | None = None  # after it was busy
    partial_bytes: int | None = None  # the size of its .tmp trace
    partial_changed: float = 0

    def is_below(self, other: "TracedProcess") -> bool:
        return self.container == other.container and other.pid in self.ancestors

    def __str__(self) -> str:
        return f"{self.container}/{self.pid}"


def role(process: TracedProcess, everyone: Sequence[TracedProcess]) -> Role:
    seen = process.scan
    if seen and seen.training:
        return Role.RANK  # even with relatives that train: Lightning's rank 0 starts the others
    above = [other for other in everyone if process.is_below(other)]
    below = [other for other in everyone if other.is_below(process)]
    if any(other.scan and other.scan.training for other in above + below):
        return Role.HELPER
    if any(other.scan and other.scan.operators for other in above):
        return Role.HELPER
    if seen and seen.operators:
        return Role.RANK
    # With nothing to go by, the top of a tree is its launcher, and the third level its loader workers.
    if (below and not above) or len(above) > 1:
        return Role.HELPER
    return Role.IDLE if process.result is RequestResult.WHOLE and seen else Role.LOST


_LOSSES = {
    RequestResult.GONE: (Outcome.PROCESS_GONE, "ended before its trace was written"),
    RequestResult.BUSY: (Outcome.BUSY, "was already profiling, and did not take the request"),
    RequestResult.INTERRUPTED: (Outcome.BUSY, "gave up the capture, as it does when its own torch.profiler starts"),
    RequestResult.LATE: (Outcome.MISSED_WINDOW, "did not get the request in time, or dropped it"),
    RequestResult.NO_STEP: (Outcome.TIMED_OUT, "made no optimizer step in a fifth of spec.window.stepsTimeout"),
    RequestResult.STUCK: (
        Outcome.TIMED_OUT,
        "has not finished the capture, which cannot be cancelled and goes on using its memory",
    ),
}


def losses(everyone: Sequence[TracedProcess]) -> list[Problem]:
    trainers = [process for process in everyone if role(process, everyone) is not Role.HELPER]
    problems = [
        Problem(outcome, f"Process {some(lost)} {what}.")
        for result, (outcome, what) in _LOSSES.items()
        if (lost := [process for process in trainers if process.result is result])
    ]
    if not everyone:
        return [Problem(Outcome.NO_PROCESS, "No process polled while the request was on offer.")]
    if not problems and all(role(process, everyone) is Role.IDLE for process in trainers):
        return [Problem(Outcome.EMPTY, "No process ran a torch operator in the window.")]
    return problems


def warnings(ranks: Sequence[TracedProcess], plan: Plan, start: float) -> list[str]:
    """What makes a delivered trace worth less than it seems."""

    def stopped_early(seen: TraceScan) -> bool:
        return not plan.steps and seen.ended is not None and seen.ended < start + 0.9 * plan.seconds - 0.1

    # Two whole steps lie between three ends of steps, unless the window itself is cut at steps.
    least_steps = 2 if plan.steps else 3
    for_more_steps = (
        f"a process that had made none when it was asked is captured for {FALLBACK_SECONDS} s instead. "
        "If the job had only just started, capture again, or raise spec.window.delay"
        if (plan.steps or 0) >= least_steps
        else "lengthen spec.window"
    )
    wants_memory = bool(plan.collectors.get("torch", {}).get("memory"))
    checks: list[tuple[Callable[[TraceScan], bool], str]] = [
        (lambda seen: not seen.whole, "is cut off, and is stored as it is"),
        (
            lambda seen: seen.gpu and not seen.kernels,
            "has no GPU kernels: another profiler (nsys, DCGM) may hold CUPTI, or the driver forbids profiling",
        ),
        (
            lambda seen: wants_memory and not seen.allocations,
            "has no memory events: this torch records them only under its own torch.profiler",
        ),
        (stopped_early, "stops early, as when the GPU buffer is full: raise spec.collectors.torch.gpuBufferMB"),
        (
            lambda seen: seen.whole and seen.steps < least_steps,
            f"holds fewer than two whole optimizer steps: {for_more_steps}",
        ),
    ]
    return [
        f"The trace of {some(affected)} {what}."
        for applies, what in checks
        if (affected := [rank for rank in ranks if rank.scan and applies(rank.scan)])
    ]
