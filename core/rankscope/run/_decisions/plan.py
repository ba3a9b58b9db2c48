"""plan.json: who is in a run and when it starts. A restarted controller resumes from it."""

import math
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

import msgspec

from rankscope import durations, names, protocol
from rankscope.api.spec import Spec
from rankscope.cluster.pods import in_rank_order
from rankscope.outcomes import Outcome
from rankscope.protocol import Grant, Problem, State
from rankscope.run._decisions.agent_id import EPHEMERAL_COLLECTOR, ephemeral_agent_id, is_ephemeral, share_of
from rankscope.run._decisions.selection import Selection
from rankscope.storage.location import POD_REPORT, POD_SUMMARIES

_SPARE_POLL = 1.0  # on a busy node one poll can go unanswered
_ARMING_SECONDS = 0.1
_ARMING_SECONDS_PER_POD = 0.002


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
    agent_ids: tuple[str, ...] = msgspec.field(default=(), name="seats")  # of the agents that are
    partial_problem: Problem | None = msgspec.field(default=None, name="hindrance")  # why its other agent is not
    leads_node: bool = False


class RunPlan(msgspec.Struct, rename="camel", frozen=True):
    run: str
    spec: dict[str, Any]
    start: float
    members: list[PlannedPod]
    expected_pods: int = 0  # minPods, or the workload's size
    format_version: int = 1

    @property
    def chosen(self) -> list[PlannedPod]:
        return [member for member in self.members if member.excluded_because is None]


def run_name(now: float, nonce: str) -> str:
    return f"{datetime.fromtimestamp(now, UTC):%Y%m%dT%H%M%SZ}-{nonce}"


def members(selected: Selection, max_pods: int | None, collectors: Collection[str] = ()) -> list[PlannedPod]:
    assessed = {item.candidate.pod.metadata.uid: item for item in selected.pods}
    leaders = {
        item.candidate.pod.spec.node_name: uid
        for uid, item in assessed.items()
        if uid in selected.chosen and uid in item.agent_ids and not item.candidate.pod.may_hold_no_rank
    }
    sample_is_full = len(selected.chosen) == max_pods

    def excluded_because(uid: str) -> Problem | None:
        if uid in selected.chosen:
            return None
        return Problem(Outcome.NOT_SAMPLED) if sample_is_full else assessed[uid].problem

    def partial_problem(uid: str) -> Problem | None:
        """A sidecar that is asked tells its own problems."""
        wanted = {ephemeral_agent_id(uid) if name == EPHEMERAL_COLLECTOR else uid for name in collectors}
        return assessed[uid].problem if uid in selected.chosen and wanted - set(assessed[uid].agent_ids) else None

    return [
        PlannedPod(
            name=pod.metadata.name,
            uid=pod.metadata.uid,
            node=pod.spec.node_name,
            image=pod.spec.containers[0].image,
            place=place,
            launched_ranks=pod.launched_ranks,
            launcher_levels=pod.launcher_levels,
            storage_limit=pod.storage_limit,
            excluded_because=excluded_because(pod.metadata.uid),
            agent_ids=assessed[pod.metadata.uid].agent_ids if pod.metadata.uid in selected.chosen else (),
            partial_problem=partial_problem(pod.metadata.uid),
            leads_node=leaders.get(pod.spec.node_name) == pod.metadata.uid,
        )
        for pod, place in in_rank_order([item.candidate.pod for item in selected.pods])
    ]


def least_lead(spec: Spec, states: list[State]) -> float:
    """How long before the start the plans must leave: each process has to poll once, and Kineto to tick."""
    arming = _ARMING_SECONDS + _ARMING_SECONDS_PER_POD * len(states)
    if spec.window.steps:
        return arming
    poll = max((process.poll_seconds for state in states for process in state.processes), default=1.0)
    return arming + min(poll, 5.0) + protocol.TICK_SECONDS


def lead(spec: Spec, states: list[State], preparation: float) -> float:
    """A late plan eats into the warm-up first, so `preparation` adds only what the warm-up cannot absorb."""
    warmup = 0 if spec.window.steps else math.ceil(durations.seconds(spec.window.warmup))
    return least_lead(spec, states) + max(warmup, preparation, 0 if spec.window.steps else _SPARE_POLL)


def report_name(agent_id: str) -> str:
    return (names.EPHEMERAL_FOLDER if is_ephemeral(agent_id) else "") + POD_REPORT


def first_names(agent_id: str, state: State | None) -> list[str]:
    """The files that an agent will probably upload."""
    if is_ephemeral(agent_id) or state is None:
        return [report_name(agent_id)]
    return [
        POD_REPORT,
        POD_SUMMARIES,
        *(protocol.trace_name(process.container, process.pid) for process in state.processes),
    ]


def for_sidecar(
    plan: RunPlan,
    spec: Spec,
    member: PlannedPod,
    agent_id: str,
    grants: dict[str, Grant],
    ca: str | None,
    timeout_seconds: float,
) -> protocol.Plan:
    return protocol.Plan(
        run=plan.run,
        start=plan.start,
        seconds=spec.window.seconds,
        warmup=durations.seconds(spec.window.warmup),
        steps=spec.window.steps,
        collectors=share_of(agent_id, spec.collectors.chosen()),
        pod=member.name,
        report_name=report_name(agent_id),
        leads_node=member.leads_node,
        grants=grants,
        storage_ca=ca,
        storage_limit=member.storage_limit,
        launcher_levels=member.launcher_levels,
        patience=timeout_seconds,
    )
