"""When to stop waiting for an agent that has not reported."""

from dataclasses import dataclass

from rankscope.messages import about_pods
from rankscope.messages.problems import problem_of
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Problem
from rankscope.run.decisions.window import RunWindow

AWAY_SECONDS = 60.0
LONGEST_RUN_SECONDS = 3000.0  # uploads that go on extend the deadline, up to this
LAGGARD_SECONDS = 120.0  # for the last tenth of a large run
_GONE_SECONDS = 2.0  # for the last upload of a pod that was deleted by force
_WRITING_SECONDS = 360.0  # more than a sidecar gives a trainer to write its trace


@dataclass(frozen=True)
class AgentProgress:
    """What is known of an agent that was asked to capture, until it reports."""

    last_heard: float
    away_since: float | None = None
    uploading: bool = False
    upload_error: str = ""


def loss(
    progress: AgentProgress, exists: bool, window: RunWindow, upload_timeout_seconds: float, now: float
) -> Problem | None:
    """`exists` says whether the agent's pod does."""
    if progress.away_since is None:
        if now > max(window.latest_end, progress.last_heard) + _WRITING_SECONDS + upload_timeout_seconds:
            return problem_of(Outcome.TIMED_OUT, about_pods.SIDECAR_OVERDUE())
    elif not exists:
        if now > progress.away_since + _GONE_SECONDS:
            return problem_of(Outcome.POD_GONE, about_pods.GONE_BEFORE_DELIVERY())
    elif now > max(window.soonest_end, progress.away_since) + AWAY_SECONDS:
        return problem_of(Outcome.UNREACHABLE, about_pods.SIDECAR_DISCONNECTED(seconds=AWAY_SECONDS))
    return None


def only_laggards_remain(waiting: int, asked: int) -> bool:
    return waiting * 10 <= asked


def lagging(most_done_for: float) -> Problem | None:
    if most_done_for <= LAGGARD_SECONDS:
        return None
    return problem_of(Outcome.TIMED_OUT, about_pods.POD_LAGGING(seconds=LAGGARD_SECONDS))
