"""A schedule's ProfileSessions: the next one, the baseline among them, and those to prune."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from rankscope import names
from rankscope.api.schedule import MAX_USUAL_STEPS, ScheduleSpec, Template, TemplateMetadata, UsualStep
from rankscope.api.status import FindingEntry, Phase, Status
from rankscope.cluster import Json
from rankscope.records.analysis import FindingType
from rankscope_operator.generations import has_ended, readable_status


@dataclass(frozen=True)
class PastRun:
    name: str
    uid: str
    template: str | None  # its fingerprint
    baseline: str | None
    status: Status
    ended: bool

    @property
    def regression(self) -> FindingEntry | None:
        return next((item for item in self.status.findings or () if item.type is FindingType.REGRESSION), None)

    @property
    def is_good(self) -> bool:
        """A job of a thousand pods may lose one every night, and must still get a baseline."""
        pods = self.status.pods
        nearly_whole = pods is not None and 0 < pods.matched * 0.9 <= pods.captured < pods.matched
        delivered = self.status.phase is Phase.SUCCEEDED or nearly_whole
        return delivered and self.status.report is not None and not self.regression


def fingerprint(template: Template) -> str:
    """Without the defaults, so that a new field in a later release does not make it another template."""
    spec = template.spec.model_dump(mode="json", exclude_defaults=True)
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:16]


def owner(session: Json) -> str | None:
    """The UID of its ProfileSchedule."""
    owners = session["metadata"].get("ownerReferences") or ()
    return next((item["uid"] for item in owners if item["kind"] == names.SCHEDULE_KIND), None)


def runs_of(schedule_uid: str, sessions: list[Json]) -> list[PastRun]:
    """The newest first."""
    runs = []
    for session in sessions:
        metadata = session["metadata"]
        if owner(session) != schedule_uid or metadata.get("deletionTimestamp"):
            continue
        status, ended = readable_status(session) or Status(), has_ended(session)
        template = (metadata.get("annotations") or {}).get(names.TEMPLATE_ANNOTATION)
        baseline = session["spec"].get("baseline", {}).get("name")
        runs.append(PastRun(metadata["name"], metadata["uid"], template, baseline, status, ended))
    return sorted(runs, key=lambda run: run.name, reverse=True)


def measured(runs: list[PastRun], template: Template) -> list[PastRun]:
    """Those with a step time. Another template may mean another job or costlier options, so its runs do not count."""
    current = fingerprint(template)
    return [run for run in runs if run.ended and run.status.step_micros and run.template == current]


def last_good(runs: list[PastRun], template: Template) -> str | None:
    return next((run.name for run in measured(runs, template) if run.is_good), None)


def usual_steps(known: list[UsualStep], runs: list[PastRun], template: Template) -> list[UsualStep]:
    """`known` are from the status, which outlasts the runs."""
    current = fingerprint(template)
    steps = {step.run: step for step in known if step.template == current}
    for run in measured(runs, template):
        if run.is_good and run.status.step_micros:
            steps[run.name] = UsualStep(run=run.name, step_micros=run.status.step_micros, template=current)
    return [steps[name] for name in sorted(steps, reverse=True)[:MAX_USUAL_STEPS]]


def surplus(runs: list[PastRun], spec: ScheduleSpec) -> list[PastRun]:
    needed = {last_good(runs, spec.template), *(run.name for run in measured(runs, spec.template)[:1])}
    needed |= {run.baseline for run in runs if not run.ended}
    needed.add(spec.template.spec.baseline.name if spec.template.spec.baseline else None)
    succeeded = [run for run in runs if run.ended and run.status.phase is Phase.SUCCEEDED]
    failed = [run for run in runs if run.ended and run.status.phase is not Phase.SUCCEEDED]
    with_findings = [run.name for run in runs if run.ended and run.status.findings]
    needed.update(with_findings[: spec.findings_history_limit])
    old = succeeded[spec.successful_history_limit :] + failed[spec.failed_history_limit :]
    return [run for run in old if run.name not in needed]


def session_name(schedule: str, occurrence: datetime) -> str:
    """An occurrence has one name, so the API server refuses to run it twice."""
    return f"{schedule}-{int(occurrence.timestamp()) // 60}"


def session_for(
    schedule: Json, template: Template, occurrence: datetime, baseline: str | None, usual: Sequence[UsualStep] = ()
) -> Json:
    name, marks = schedule["metadata"]["name"], template.metadata or TemplateMetadata()
    parent = {"kind": names.SCHEDULE_KIND, "name": name, "uid": schedule["metadata"]["uid"], "controller": True}
    steps = {names.USUAL_STEPS_ANNOTATION: ",".join(str(step.step_micros) for step in usual)} if usual else {}
    return {
        "apiVersion": names.API_VERSION,
        "kind": names.SESSION_KIND,
        "metadata": {
            "name": session_name(name, occurrence),
            "labels": (marks.labels or {}) | {names.SCHEDULE_LABEL: name},
            "annotations": (marks.annotations or {}) | {names.TEMPLATE_ANNOTATION: fingerprint(template)} | steps,
            "ownerReferences": [{"apiVersion": names.API_VERSION, **parent}],
        },
        "spec": schedule["spec"]["template"]["spec"] | ({"baseline": {"name": baseline}} if baseline else {}),
    }
