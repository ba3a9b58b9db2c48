"""Tell ranks from launchers and loader workers, by ancestry and by what their traces hold. No I/O."""

from collections.abc import Sequence
from enum import Enum, auto

import msgspec

from rankscope.messages import about_collectors
from rankscope.messages.problems import problem_of
from rankscope.messages.text import Text
from rankscope.messages.wording import some
from rankscope.records.outcomes import Outcome
from rankscope.records.probe_evidence import SPARED
from rankscope.records.protocol import Problem
from rankscope.trace.scan import TraceScan
from rankscope_sidecar.collectors.torch.request_state import ProbeNotes, RequestResult

Key = tuple[str, int]  # container and PID


class Role(Enum):
    RANK = auto()
    SAMPLED = auto()  # a rank with no trace, whose probe's samples stand in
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
    probe: ProbeNotes | None = None  # None if it has no probe
    surely_trains: bool = False  # as its probe tells

    def is_below(self, other: "TracedProcess") -> bool:
        return self.container == other.container and other.pid in self.ancestors

    def __str__(self) -> str:
        return f"{self.container}/{self.pid}"


def role(process: TracedProcess, everyone: Sequence[TracedProcess]) -> Role:
    seen = process.scan
    if process.probe and process.probe.cut in SPARED and process.probe.opened and not (seen and seen.operators):
        return Role.SAMPLED
    if process.surely_trains:
        return Role.RANK if seen and seen.operators else _without_operators(process)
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
    # Its probe would have told if it trained. Beside a process that ran a model, it is a health check or the like.
    if process.probe and any(other.scan and other.scan.operators for other in everyone):
        return Role.HELPER
    return _without_operators(process)


def _without_operators(process: TracedProcess) -> Role:
    return Role.IDLE if process.result is RequestResult.WHOLE and process.scan else Role.LOST


_LOSSES: dict[RequestResult, tuple[Outcome, Text | str]] = {
    RequestResult.GONE: (Outcome.PROCESS_GONE, "ended before its trace was written"),
    RequestResult.BUSY: (Outcome.BUSY, "was already profiling, and did not take the request"),
    RequestResult.INTERRUPTED: (Outcome.BUSY, "gave up the capture, as it does when its own torch.profiler starts"),
    RequestResult.LATE: (Outcome.MISSED_WINDOW, "did not get the request in time, or dropped it"),
    RequestResult.NO_STEP: (Outcome.TIMED_OUT, about_collectors.NO_STEP_IN_TIME()),
    RequestResult.STUCK: (
        Outcome.TIMED_OUT,
        "has not finished the capture, which cannot be cancelled and goes on using its memory",
    ),
    RequestResult.SILENT: (Outcome.TIMED_OUT, "did not answer: it is stopped, or one of its threads keeps the GIL"),
    RequestResult.STARTING: (Outcome.EMPTY, "has made no step and has not started CUDA, which a profiler would do"),
    RequestResult.NO_KINETO: (Outcome.NOT_PREPARED, "has a torch that was built without Kineto, its profiler"),
    RequestResult.FAILED: (Outcome.PROFILER_FAILED, "wrote no trace"),
}


def losses(everyone: Sequence[TracedProcess]) -> list[Problem]:
    trainers = [process for process in everyone if role(process, everyone) is not Role.HELPER]
    problems = [
        problem_of(outcome, f"Process {some(lost)}", f"{what}." if isinstance(what, str) else what)
        for result, (outcome, what) in _LOSSES.items()
        if (lost := [process for process in trainers if process.result is result])
    ]
    if failed := next(
        (
            process
            for process in trainers
            if process.result is RequestResult.FAILED and process.probe and process.probe.error
        ),
        None,
    ):
        assert failed.probe
        detail = f"The probe in {failed} has switched itself off, after {failed.probe.error}."
        problems.insert(0, Problem(Outcome.ERROR, detail))
    if unseen := [
        process
        for process in trainers
        if process.result is RequestResult.SAMPLED and role(process, everyone) is Role.LOST
    ]:
        problems.append(Problem(Outcome.TIMED_OUT, f"Process {some(unseen)} made no step before the window ended."))
    if not everyone:
        return [Problem(Outcome.NO_PROCESS, "No process could be asked while the request was on offer.")]
    if not problems and all(role(process, everyone) is Role.IDLE for process in trainers):
        return [Problem(Outcome.EMPTY, "No process ran a torch operator in the window.")]
    return problems
