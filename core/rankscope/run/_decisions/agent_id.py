"""A pod has up to two agents: its sidecar, and a visitor for py-spy. Each has a seat in a run, and a name for it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from rankscope.protocol import CollectorResult, PodReport, Problem
from rankscope.run._decisions.deadlines import AgentProgress

_VISITOR = "/visitor"
EPHEMERAL_COLLECTOR = "pyspy"


def ephemeral_agent_id(uid: str) -> str:
    return uid + _VISITOR


def is_ephemeral(agent_id: str) -> bool:
    return agent_id.endswith(_VISITOR)


def uid_of(agent_id: str) -> str:
    return agent_id.removesuffix(_VISITOR)


def share_of(agent_id: str, collectors: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: options for name, options in collectors.items() if (name == EPHEMERAL_COLLECTOR) == is_ephemeral(agent_id)
    }


def by_pod(agents: Mapping[str, AgentProgress], more: Mapping[str, list[Problem]]) -> dict[str, AgentProgress]:
    """One watch for each pod, by its UID. `more` has problems that no agent reported."""
    seated: dict[str, list[AgentProgress]] = {}
    for agent_id in sorted(agents):
        seated.setdefault(uid_of(agent_id), []).append(agents[agent_id])
    merged = {}
    for uid, found in seated.items():
        reports = [progress.report for progress in found if progress.report]
        problems = [progress.loss for progress in found if progress.loss and not progress.report] + more.get(uid, [])
        if not reports or (len(found) == 1 and not problems):
            merged[uid] = found[0]
            continue
        report: PodReport = msgspec.structs.replace(
            reports[0],
            results=[*(result for report in reports for result in report.results), CollectorResult("", problems)],
            uploads=[upload for report in reports for upload in report.uploads],
        )
        merged[uid] = AgentProgress(found[0].last_heard, report=report)
    return merged
