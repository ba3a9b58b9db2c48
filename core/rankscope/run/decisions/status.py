"""The status for each moment of a run."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TypedDict

import msgspec

from rankscope.api.conditions import Condition, set_condition
from rankscope.api.message_parts import MessageParts, parts_of
from rankscope.api.status import (
    MAX_FINDINGS,
    MAX_RESULTS,
    CodePlace,
    ConditionType,
    FindingEntry,
    GpuName,
    Phase,
    PodCounts,
    PodResult,
    Reason,
    RunRecord,
    Span,
    Status,
    StepPhases,
    Throughput,
)
from rankscope.messages.catalog import read_each
from rankscope.messages.problems import explained
from rankscope.messages.text import Text, join
from rankscope.messages.wording import clip
from rankscope.records.analysis import MAX_VERDICT_CHARACTERS, Analysis
from rankscope.records.outcomes import Outcome
from rankscope.records.summary import Phases
from rankscope.run.decisions.outcomes import RunResult
from rankscope.run.decisions.plan import PlannedPod
from rankscope.storage.location import REPORT, pod_path

_RESULTS_BYTES = 32_000  # the whole status stays under 64 KiB


class StatusFields(TypedDict, total=False):
    """The fields of a Status that a run sets beside its phase. None clears one."""

    url: str | None
    run: RunRecord | None
    window: Span | None
    pods: PodCounts
    ranks: int
    results: list[PodResult]
    verdict: str
    findings: list[FindingEntry]
    notes: list[str] | None
    lost_share: float | None
    note_parts: list[MessageParts] | None
    step_micros: int | None
    throughput: Throughput | None
    step_phases: StepPhases | None
    report: str | None


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)


def with_phase(
    status: Status, phase: Phase, reason: Reason, message: Text | str, now: float, fields: StatusFields
) -> Status:
    """The one place where a phase and its conditions are set."""
    holds = {
        ConditionType.COMPLETE: phase.is_final,
        ConditionType.READY: phase in (Phase.SUCCEEDED, Phase.PARTIALLY_SUCCEEDED),
        ConditionType.RECONCILING: not phase.is_final,
        ConditionType.STALLED: phase is Phase.FAILED,
    }
    conditions, text = status.conditions, join(message)
    for kind, true in holds.items():
        # Front ends read the message of Ready, so the others save the room for its codes.
        told = text if kind is ConditionType.READY else str(text) if true else ""
        conditions = set_condition(
            Condition, conditions, kind, true, reason, told, status.observed_generation, moment(now)
        )
    return status.model_copy(update={"phase": phase, "conditions": conditions, **fields})


def pod_result(pod: str, node: str | None, text: Text, outcome: Outcome | None = None) -> PodResult:
    return PodResult(pod=pod, node=node, outcome=outcome, message=str(text), message_parts=parts_of(text))


def _urgency(outcome: Outcome | None) -> int:
    if outcome and outcome.is_problem:
        return 0
    return 2 if outcome in (Outcome.NOT_SAMPLED, Outcome.NO_RANK) else 1


def listed(results: list[PodResult]) -> list[PodResult]:
    """As many as the status has room for, those with problems first."""
    kept, room = [], _RESULTS_BYTES
    for result in sorted(results, key=lambda result: _urgency(result.outcome))[:MAX_RESULTS]:
        room -= len(msgspec.json.encode(result.as_json()))
        if room < 0:
            break
        kept.append(result)
    return kept


def of_planned_pods(members: list[PlannedPod], selected: int, message: Text) -> StatusFields:
    """The fields about pods, before any has reported. `message` is for those that have no outcome yet."""
    urgent = sorted(members, key=lambda pod: _urgency(pod.excluded_because.outcome if pod.excluded_because else None))
    results = [
        pod_result(member.name, member.node, explained(problem), problem.outcome)
        if (problem := member.excluded_because)
        else pod_result(member.name, member.node, message)
        for member in urgent[:MAX_RESULTS]
    ]
    return {"pods": PodCounts(matched=len(members), selected=selected), "results": listed(results)}


def of_result(done: RunResult, selected: int, url: str, pending: Mapping[str, Text] | None = None) -> StatusFields:
    """The fields about pods, once some have reported. `pending` has a message for each other, by UID."""
    delivering, pending = {artifact.pod for artifact in done.artifacts}, pending or {}
    urgent = sorted(done.pods, key=lambda pod: _urgency(None if pod.uid in pending else pod.outcome))
    results = [
        pod_result(pod.pod, pod.node, pending[pod.uid])
        if pod.uid in pending
        else pod_result(pod.pod, pod.node, pod.text, pod.outcome).model_copy(
            update={"ranks": len(pod.ranks), "url": url + pod_path(pod.pod) if pod.pod in delivering else None}
        )
        for pod in urgent[:MAX_RESULTS]
    ]
    captured = sum(pod.outcome is Outcome.CAPTURED and pod.uid not in pending for pod in done.pods)
    return {
        "pods": PodCounts(matched=len(done.pods), selected=selected, captured=captured),
        "ranks": sum(len(pod.ranks) for pod in done.pods),
        "results": listed(results),
    }


def _step_phases(phases: Phases) -> StepPhases:
    return StepPhases(**{name: round(us) for name, us in msgspec.structs.asdict(phases).items()})


def of_analysis(analysis: Analysis, url: str | None) -> StatusFields:
    """`url` is the run's, if the report reached it."""
    # The whole job's findings are few, and a crowd of stragglers must not push them out.
    kept = sorted(analysis.findings, key=lambda finding: finding.rank is not None)[:MAX_FINDINGS]
    findings = [
        FindingEntry(
            type=finding.type,
            cause=finding.cause,
            rank=finding.rank,
            role=finding.role,
            pod=finding.pod,
            node=finding.node,
            percent=None if finding.share is None else min(round(finding.share * 100), 10**6),
            message=clip(finding.message, 400),
            evidence=clip(finding.evidence, 400),
            next_step=clip(finding.next_step, 300),
            share=finding.share,
            reason=finding.reason,
            where=CodePlace.of(finding.where),
            fault=finding.fault,
            gpu=GpuName.of(finding.gpu),
        )
        for finding in analysis.findings
        if finding in kept
    ]
    notes = [note.bounded(300) for note in read_each(analysis.notes[:6], analysis.note_parts)]
    return {
        "verdict": clip(analysis.verdict, MAX_VERDICT_CHARACTERS),
        "findings": findings,
        "lost_share": analysis.known_lost_share,
        "notes": list(map(str, notes)) or None,
        "note_parts": [parts_of(note) or [] for note in notes] or None,
        "step_micros": round(analysis.profile.phases.total) if analysis.profile else None,
        "throughput": Throughput.of_a_run(analysis),
        "step_phases": _step_phases(profile.phases) if (profile := analysis.profile) and profile.has_phases else None,
        "report": url and url + REPORT,
    }
