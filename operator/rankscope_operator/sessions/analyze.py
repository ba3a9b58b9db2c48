"""Diagnose a run, and leave the analysis and the report in its folder. Nothing here can fail the run."""

import asyncio
import hashlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from rankscope import report
from rankscope.api.status import Status
from rankscope.diagnosis import diagnose
from rankscope.diagnosis.model import Analysis, Profile, read_analysis
from rankscope.manifest import Artifact
from rankscope.run._decisions.deadlines import AgentProgress
from rankscope.run._decisions.outcomes import RunResult
from rankscope.storage import Location, StorageError
from rankscope.storage.location import ANALYSIS, REPORT
from rankscope.storage.store import read_at_most
from rankscope_operator import collectors
from rankscope_operator.collectors import Contribution, Material, Observation
from rankscope_operator.kube.client import ApiError
from rankscope_operator.sessions.active_run import ActiveRun
from rankscope_operator.sessions.context import SessionContext
from rankscope_operator.sessions.findings import job_size, ranks_of, with_contributions
from rankscope_operator.sessions.status_writer import Key
from rankscope_operator.storage.destinations import DestinationRefused

log = logging.getLogger(__name__)

_MOST_ANALYSIS_BYTES = 4 << 20


@dataclass(frozen=True)
class RunAnalysis:
    analysis: Analysis
    files: dict[str, tuple[bytes, str]] = field(default_factory=dict)  # body and content type, by path

    @property
    def artifacts(self) -> list[Artifact]:
        return [
            Artifact(
                path=path, pod=None, collector="analysis", bytes=len(body), sha256=hashlib.sha256(body).hexdigest()
            )
            for path, (body, _) in self.files.items()
        ]


async def _baseline(context: SessionContext, name: str) -> Profile:
    """Raises ValueError with the reason why there is none."""
    namespace = context.key.namespace
    try:
        found = await context.kube.find(Key(namespace, name, "").path)
        if found is None:
            raise ValueError("there is no such ProfileSession in this namespace.")
        status = Status.read(found)
        if not (status.report and status.run and status.url):
            raise ValueError("it has no finished run with an analysis.")
        bucket = await context.buckets.open(status.run.destination, namespace)
        folder = Location.parse(status.url)
        if not bucket.location.join(namespace).contains(folder):
            raise ValueError("the chart's destination has changed since it ran.")
        body = await asyncio.to_thread(read_at_most, bucket.store, folder.key(ANALYSIS), _MOST_ANALYSIS_BYTES)
    except (ApiError, StorageError, DestinationRefused) as error:
        raise ValueError(str(error)) from None
    if (profile := read_analysis(body).profile) is None:
        raise ValueError("it had too little data.")
    return profile


def _contributions(run: ActiveRun, agents: dict[str, AgentProgress]) -> Iterator[Contribution]:
    reports = {member.name: progress.report for member in run.plan.chosen if (progress := agents.get(member.uid))}
    for name, options in run.spec.collectors.chosen().items():
        if contribute := getattr(collectors.find(name), "contribute", None):
            data = {
                pod: result.data
                for pod, report in reports.items()
                for result in (report.results if report else ())
                if result.collector == name and result.data
            }
            try:
                yield contribute(Material(run.plan, options, data, run.observations.get(name, Observation()).value))
            except Exception as error:
                log.exception("The analysis of %s failed", name)
                yield Contribution(notes=[f"The analysis of {name} failed with {type(error).__name__}."])


def _work_out(
    context: SessionContext, run: ActiveRun, done: RunResult, baseline: tuple[str, Profile] | None, remark: str
) -> RunAnalysis:
    agents = run.by_pod
    ranks, contributions = ranks_of(done, agents), list(_contributions(run, agents))
    has_traces = ranks or any(artifact.collector == "torch" for artifact in done.artifacts)
    analysis = with_contributions(
        diagnose(ranks, baseline, job_size(done)) if has_traces else None, contributions, len(done.artifacts)
    )
    extra = {path: content for part in contributions for path, content in part.files.items()}
    notes = [remark] * bool(remark) + analysis.notes
    if absent := sum(pod.outcome.is_problem for pod in done.pods):
        notes.append(f"{absent} of {len(done.pods)} pods did not deliver everything, and the slow rank may be there.")
    verdict = analysis.verdict + ("; not compared with the baseline" if remark else "")
    analysis = msgspec.structs.replace(analysis, verdict=verdict, notes=notes)
    page = report.render(
        f"{context.key.namespace}/{context.key.name}, run {run.plan.run}",
        analysis,
        ranks,
        links=[*extra, *(artifact.path for artifact in done.artifacts)],
        sections=[section for part in contributions for section in part.sections],
        problems=[(pod.pod, pod.message) for pod in done.pods if pod.outcome.is_problem],
    )
    files = extra | {
        ANALYSIS: (msgspec.json.encode(analysis), "application/json"),
        REPORT: (page.encode(), "text/html; charset=utf-8"),
    }
    return RunAnalysis(analysis, files)


async def answer(context: SessionContext, run: ActiveRun, done: RunResult) -> RunAnalysis | None:
    if not done.artifacts:
        return None
    baseline, remark = None, ""
    if requested := run.spec.baseline:
        try:
            baseline = requested.name, await _baseline(context, requested.name)
        except ValueError as error:
            remark = f"The baseline {requested.name} could not be used: {error}"
    try:
        return await asyncio.to_thread(_work_out, context, run, done, baseline, remark)
    except Exception as error:
        log.exception("The analysis of %s failed", run.folder.url)
        return RunAnalysis(
            Analysis(f"no answer: the analysis failed with {type(error).__name__}; the traces are whole", [])
        )
