"""The status for each moment of a run."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TypedDict

import msgspec

from rankscope.api.status import (
    MAX_FINDINGS,
    MAX_RESULTS,
    CodePlace,
    Condition,
    ConditionType,
    FindingEntry,
    Phase,
    PodCounts,
    PodResult,
    Reason,
    RunRecord,
    Span,
    Status,
    StepPhases,
)
from rankscope.messages.wording import clip, redact
from rankscope.records.analysis import MAX_VERDICT_CHARACTERS, Analysis
from rankscope.records.outcomes import Outcome
from rankscope.records.summary import Phases
from rankscope.run.decisions.outcomes import RunResult
from rankscope.run.decisions.plan import PlannedPod
from rankscope.storage.location import REPORT, pod_path

_RESULTS_BYTES = 36_000  # the whole status stays under 64 KiB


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
    step_micros: int | None
    step_phases: StepPhases | None
    report: str | None


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)


def with_phase(status: Status, phase: Phase, reason: Reason, message: str, now: float, fields: StatusFields) -> Status:
    """The one place where a phase and its conditions are set."""
    holds = {
        ConditionType.COMPLETE: phase.is_final,
        ConditionType.READY: phase in (Phase.SUCCEEDED, Phase.PARTIALLY_SUCCEEDED),
        ConditionType.RECONCILING: not phase.is_final,
        ConditionType.STALLED: phase is Phase.FAILED,
    }
    conditions = []
    for kind, true in holds.items():
        earlier = status.condition(kind)
        unchanged = earlier and (earlier.status == "True") == true
        conditions.append(
            Condition(
                type=kind,
                status="True" if true else "False",
                reason=reason,
                message=clip(redact(message), 1500) if true or kind is ConditionType.READY else "",
                observed_generation=status.observed_generation,
                last_transition_time=earlier.last_transition_time if earlier and unchanged else moment(int(now)),
            )
        )
    return status.model_copy(update={"phase": phase, "conditions": conditions, **fields})


def listed(results: list[PodResult]) -> list[PodResult]:
    """As many as the status has room for, those with problems first."""

    def urgency(result: PodResult) -> int:
        if result.outcome and result.outcome.is_problem:
            return 0
        return 2 if result.outcome in (Outcome.NOT_SAMPLED, Outcome.NO_RANK) else 1

    kept, room = [], _RESULTS_BYTES
    for result in sorted(results, key=urgency)[:MAX_RESULTS]:
        room -= len(msgspec.json.encode(result.as_json()))
        if room < 0:
            break
        kept.append(result)
    return kept


def of_planned_pods(members: list[PlannedPod], selected: int, message: str) -> StatusFields:
    """The fields about pods, before any has reported. `message` is for those that have no outcome yet."""
    results = [
        PodResult(
            pod=member.name,
            node=member.node,
            outcome=member.excluded_because.outcome if member.excluded_because else None,
            message=member.excluded_because.outcome.explain(clip(redact(member.excluded_because.detail), 400))
            if member.excluded_because
            else message,
        )
        for member in members
    ]
    return {"pods": PodCounts(matched=len(members), selected=selected), "results": listed(results)}


def of_result(done: RunResult, selected: int, url: str, pending: Mapping[str, str] | None = None) -> StatusFields:
    """The fields about pods, once some have reported. `pending` has a message for each other, by UID."""
    delivering = {artifact.pod for artifact in done.artifacts}
    results = [
        PodResult(pod=pod.pod, node=pod.node, message=pending[pod.uid])
        if pending and pod.uid in pending
        else PodResult(
            pod=pod.pod,
            node=pod.node,
            outcome=pod.outcome,
            message=pod.message,
            ranks=len(pod.ranks),
            url=url + pod_path(pod.pod) if pod.pod in delivering else None,
        )
        for pod in done.pods
    ]
    captured = sum(result.outcome is Outcome.CAPTURED for result in results)
    return {
        "pods": PodCounts(matched=len(results), selected=selected, captured=captured),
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
            pod=finding.pod,
            node=finding.node,
            percent=None if finding.share is None else min(round(finding.share * 100), 10**6),
            message=clip(finding.message, 400),
            evidence=clip(finding.evidence, 400),
            next_step=clip(finding.next_step, 300),
            share=finding.share,
            reason=finding.reason,
            where=CodePlace.of(finding.where),
        )
        for finding in analysis.findings
        if finding in kept
    ]
    return {
        "verdict": clip(analysis.verdict, MAX_VERDICT_CHARACTERS),
        "findings": findings,
        "lost_share": None if analysis.lost_share is msgspec.UNSET else analysis.lost_share,
        "notes": [clip(note, 300) for note in analysis.notes[:6]] or None,
        "step_micros": round(analysis.profile.phases.total) if analysis.profile else None,
        "step_phases": _step_phases(profile.phases) if (profile := analysis.profile) and profile.has_phases else None,
        "report": url and url + REPORT,
    }
