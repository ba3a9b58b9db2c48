"""How a call ended, and what that means to the user. No I/O."""

from dataclasses import dataclass, field
from enum import StrEnum, auto

from rankscope.messages import about_collectors
from rankscope.messages.problems import problem_of
from rankscope.messages.wording import clip, redact
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Problem


class Ending(StrEnum):
    PROFILE = auto()
    NO_PROFILE = auto()  # in the reply; an old server has written a file instead
    EMPTY = auto()
    ABSENT = auto()
    STRANGER = auto()
    BUSY = auto()
    TOO_LARGE = auto()
    TOO_LATE = auto()
    TIMED_OUT = auto()
    SERVER_GONE = auto()
    POD_GONE = auto()
    FAILED = auto()


@dataclass(frozen=True)
class Reply:
    ending: Ending
    detail: str = ""
    size: int = 0
    late: float = 0  # seconds of the window that had passed when the call was made
    complaints: list[str] = field(default_factory=list)


def refusal(code: str, detail: str) -> Reply:
    """`code` is the name of a gRPC status."""
    endings = {
        "UNIMPLEMENTED": Ending.STRANGER,
        "UNAVAILABLE": Ending.SERVER_GONE,
        "CANCELLED": Ending.SERVER_GONE,
        "DEADLINE_EXCEEDED": Ending.TIMED_OUT,
        "RESOURCE_EXHAUSTED": Ending.TOO_LARGE,
    }
    busy = "another profiling session" in detail.lower()
    return Reply(Ending.BUSY if busy else endings.get(code, Ending.FAILED), clip(redact(f"{code}: {detail}"), 200))


def problem(reply: Reply, port: int, cap: int) -> Problem:
    server = f"the profiler server on port {port}"
    outcome, text = {
        Ending.NO_PROFILE: (
            Outcome.EMPTY,
            f"{server} sent no profile and wrote none. It saw nothing, or it is too old to send one and does not "
            "share the pod's first /rankscope folder: then upgrade JAX or PyTorch/XLA.",
        ),
        Ending.EMPTY: (Outcome.EMPTY, f"{server} recorded no event."),
        Ending.ABSENT: (
            Outcome.NOT_PREPARED,
            f"no profiler server answers on port {port}, and no probe has met XLA. Call "
            f"jax.profiler.start_server({port}), or keep the result of torch_xla.debug.profiler.start_server({port}).",
        ),
        Ending.STRANGER: (
            Outcome.NOT_PREPARED,
            f"the gRPC server on port {port} is not a profiler.",
        ),
        Ending.BUSY: (Outcome.BUSY, f"{server} is in another profiling session, such as a jax.profiler.trace."),
        Ending.TOO_LARGE: (
            Outcome.PROFILER_FAILED,
            f"the reply of {server} is one message, and receiving it takes more than the {cap >> 20} MiB that the "
            "sidecar can spare. Shorten the window, lower the tracer levels, or raise the chart's "
            "sidecar.resources.limits.memory and create the pod again.",
        ),
        Ending.TOO_LATE: (Outcome.MISSED_WINDOW, f"the window had closed before {server} could be called."),
        Ending.TIMED_OUT: (Outcome.TIMED_OUT, f"{server} took the call and never sent a profile."),
        Ending.SERVER_GONE: (Outcome.PROCESS_GONE, f"{server} went away during the capture."),
        Ending.POD_GONE: (Outcome.POD_GONE, f"the job was ending before {server} had sent a profile."),
        Ending.FAILED: (Outcome.PROFILER_FAILED, f"the call to {server} failed."),
    }[reply.ending]
    fix = about_collectors.CORRECT_THE_PORT() if reply.ending in (Ending.ABSENT, Ending.STRANGER) else None
    return problem_of(outcome, f"xla: {text}", fix, f"({reply.detail})" if reply.detail else None)
