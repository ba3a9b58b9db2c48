"""plan.json: who is in a run and when it starts. A restarted controller resumes from it."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from rankscope import durations
from rankscope.api.spec import Window
from rankscope.records import protocol
from rankscope.records.protocol import Problem, State
from rankscope.run.decisions.ids import AgentId, AgentKind
from rankscope.storage.location import POD_PROBE, POD_SUMMARIES

_SPARE_POLL_SECONDS = 1.0  # on a busy node one poll can go unanswered
_ARMING_SECONDS = 0.1
_ARMING_SECONDS_PER_POD = 0.0005
_SPARE_SECONDS_PER_POD, _MOST_SPARE_SECONDS = 0.0015, 1.5  # for a controller that has other work


class PlannedPod(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    name: str
    uid: str
    node: str | None = None
    image: str = ""
    place: int | None = None  # among the pods that hold ranks; None for a head or a launcher
    launched_ranks: int | None = None
    launcher_levels: int = 0
    storage_limit: int | None = None
    excluded_because: Problem | None = msgspec.field(default=None, name="leftOut")  # why it is not asked to capture
    agent_ids: tuple[str, ...] = msgspec.field(default=(), name="seats")  # of its agents that are asked
    partial_problem: Problem | None = msgspec.field(default=None, name="hindrance")  # why its other agent is not
    leads_node: bool = False
    lacks_probe: bool = False  # True if torch is asked to capture in a process of it that has no probe
    role: str = ""
    part: str = ""
    known_ranks: tuple[protocol.Trainer, ...] = ()  # by its probes, in a run of py-spy

    @property
    def agents(self) -> list[AgentId]:
        return list(map(AgentId.parse, self.agent_ids))

    @property
    def may_hold_no_rank(self) -> bool:
        return self.place is None


class RunPlan(msgspec.Struct, rename="camel", frozen=True):
    run: str
    spec: dict[str, Any]
    start: float
    members: list[PlannedPod]
    expected_pods: int = 0  # minPods, or the workload's size
    format_version: int = 1
    first_step: int | None = None
    stretch_seconds: float = 0
    is_in_a_long_step: bool = False  # by the probes, a step may outlast the window
    notes: list[str] = []  # what is known beforehand to limit the answer

    @property
    def chosen(self) -> list[PlannedPod]:
        return [pod for pod in self.members if pod.excluded_because is None]

    def pods_by_agent(self) -> dict[AgentId, PlannedPod]:
        return {agent: pod for pod in self.chosen for agent in pod.agents}


def run_name(now: float, nonce: str) -> str:
    return f"{datetime.fromtimestamp(now, UTC):%Y%m%dT%H%M%SZ}-{nonce}"


def min_lead(window: Window, states: Sequence[State]) -> float:
    """How long before the start the plans must leave: each process has to poll once, and Kineto to tick."""
    arming = _ARMING_SECONDS + _ARMING_SECONDS_PER_POD * len(states)
    arming += min(_SPARE_SECONDS_PER_POD * len(states), _MOST_SPARE_SECONDS)
    poll = min(max((process.poll_seconds for state in states for process in state.processes), default=1.0), 5.0)
    if window.steps:
        return arming + (poll if _has_probes(states) else 0)  # without one, the ranks are asked only at the start
    return arming + poll + protocol.TICK_SECONDS


def _has_probes(states: Sequence[State]) -> bool:
    return any(process.has_probe for state in states for process in state.processes)


def lead(window: Window, states: Sequence[State], preparation_seconds: float) -> float:
    """A late plan eats into the warm-up first, so the preparation adds only what the warm-up cannot absorb."""
    warmup = max(math.ceil(durations.seconds(window.warmup)), _SPARE_POLL_SECONDS)
    slack = 0 if window.steps and not _has_probes(states) else warmup
    return min_lead(window, states) + max(slack, preparation_seconds)


def first_uploads(agent: AgentId, state: State | None) -> list[str]:
    """The names of the files that an agent will probably upload."""
    if agent.kind is AgentKind.EPHEMERAL or state is None:
        return [agent.report_name]
    traces = (protocol.trace_name(process.container, process.pid) for process in state.processes)
    return [agent.report_name, POD_SUMMARIES, *([POD_PROBE] if _has_probes([state]) else []), *traces]
