"""Finalizing: compare the reports with the bucket, analyse, store the manifest last, and only then end the status."""

import platform
from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from rankscope import __version__
from rankscope.analysis.run import RunAnalysis
from rankscope.api.status import Phase, Reason, RunRecord, Span
from rankscope.messages import about_runs
from rankscope.messages.text import join
from rankscope.messages.wording import some
from rankscope.records import protocol
from rankscope.records.analysis import Analysis
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import PodReport
from rankscope.run.decisions import crashes, outcomes, preflight, reports, status
from rankscope.run.decisions.ids import AgentId
from rankscope.run.decisions.reports import Ending
from rankscope.run.states import calling
from rankscope.run.states.actions import (
    Action,
    Analyze,
    FindDepartures,
    FindFates,
    ListUploads,
    ReadBaseline,
    ReadReports,
    ResetStatus,
    SetStatus,
    StoreFiles,
    Warn,
)
from rankscope.run.states.calling import call
from rankscope.run.states.events import (
    Analyzed,
    BaselineRead,
    DeparturesFound,
    Event,
    Failed,
    FatesFound,
    FilesStored,
    Observation,
    ReportsRead,
    StorageHangs,
    UploadsListed,
)
from rankscope.run.states.model import ArmedRun, Ended, Finalizing, Setting, Step
from rankscope.storage.location import MANIFEST, artifact_path, is_safe_name
from rankscope.storage.manifest import Manifest

_EARLIEST_SECONDS = 600.0  # before the planned start. A pod may send any time.
_MAX_LISTED_FILES, _SAMPLED_FILES = 20_000, 128


def enter(
    setting: Setting,
    run: ArmedRun,
    endings: Mapping[AgentId, Ending],
    observations: Mapping[str, Observation],
    now: float,
) -> Step:
    by_pod = reports.by_pod(run.plan, endings, [observation.problems for observation in observations.values()])
    state = Finalizing(setting=setting, run=run, endings=by_pod, observations=observations, ended_at=now)
    if run.spec.check_only:
        return call(state, ReadReports(list(run.pods)))
    if not by_pod:
        return _conclude(state, None)
    if crashes.has_a_trainer_ended(by_pod):
        return call(state, FindFates(run.spec, frozenset(by_pod)))
    return _find_departures(state)


def _find_departures(state: Finalizing) -> Step:
    if outcomes.lost_a_process(state.endings):
        return call(state, FindDepartures(state.run.spec, frozenset(state.endings), ended_only=False))
    return _list_uploads(state)


def advance(state: Finalizing, event: Event, now: float) -> Step:
    match state.pending, event:
        case ReadReports(), ReportsRead():
            return _end_check(state.run, event.reports)
        case FindFates(), FatesFound():
            crash = crashes.find(state.run.plan, state.endings, event.fates, in_pods=bool(state.setting.namespace))
            return _find_departures(replace(state, crash=crash))
        case FindDepartures(), DeparturesFound():
            return _list_uploads(replace(state, departed=event.pod_uids))
        case ListUploads(), UploadsListed():
            return _conclude(state, event.sizes)
        case ReadBaseline(), BaselineRead():
            baseline = structs.replace(event.baseline, usual_steps_us=list(state.setting.usual_steps_us))
            return _analyze(replace(state, baseline=baseline))
        case Analyze(), Analyzed():
            if event.listed and (sizes := event.listed.sizes) is not None and not _has_all(state, sizes):
                return _conclude(replace(state, listing=None), sizes)
            return _store(replace(state, analysis=event.analysis))
        case StoreFiles(), FilesStored():
            return _end(state)
        case StoreFiles(), Failed():
            return _not_stored(state, event, now)
        case _, StorageHangs():
            return state, [calling.hanging_status(event, Phase.UPLOADING)]
    return state, []


def start_again() -> Step:
    message = about_runs.STARTING_AGAIN()
    return Ended(start_again=True), [ResetStatus(), SetStatus(Phase.PENDING, Reason.WAITING_FOR_PODS, message)]


def _list_uploads(state: Finalizing) -> Step:
    """An earlier controller may have begun multipart uploads that this one does not know. Only a large file has one."""
    run = state.run
    large = [
        artifact_path(pod.name, run.plan.run, upload.name)
        for pod in (run.plan.chosen if run.is_resumed else ())
        if isinstance(report := state.endings.get(pod.uid), PodReport)
        for upload in report.uploads
        if upload.bytes >= protocol.PART_BYTES and is_safe_name(upload.name)
    ]
    on_their_word = outcomes.conclude(run.plan, state.endings, None, state.departed, state.crash)
    if not on_their_word.artifacts:
        return call(state, ListUploads(large))
    return _read_baseline(replace(state, result=on_their_word, listing=ListUploads(large, _sample(on_their_word))))


def _sample(result: outcomes.RunResult) -> tuple[tuple[str, int], ...]:
    """To list the files of a very large run would take longer than its analysis."""
    files = [*result.artifacts, *result.derived]
    spread = files[:: len(files) // _SAMPLED_FILES] if len(files) > _MAX_LISTED_FILES else []
    return tuple((artifact.path, artifact.bytes) for artifact in spread)


def _has_all(state: Finalizing, sizes: Mapping[str, int]) -> bool:
    """If not, the analysis that began on the agents' word is made again."""
    assert state.result
    return all(
        sizes.get(artifact.path) == artifact.bytes for artifact in (*state.result.artifacts, *state.result.derived)
    )


def _conclude(state: Finalizing, sizes: Mapping[str, int] | None) -> Step:
    result = outcomes.conclude(state.run.plan, state.endings, sizes, state.departed, state.crash)
    state = replace(state, result=result)
    if result.artifacts:
        return _read_baseline(state)
    if crash := state.crash:
        state = replace(state, analysis=RunAnalysis(Analysis(crash.message, [crash])))
    return _store(state)


def _read_baseline(state: Finalizing) -> Step:
    return call(state, ReadBaseline(state.run.spec.baseline.name)) if state.run.spec.baseline else _analyze(state)


def _analyze(state: Finalizing) -> Step:
    run, endings = state.run, state.endings
    digests, data = reports.digests(run.plan, endings), reports.collector_data(run.plan, endings)
    beside = state.observations, state.setting.history, state.listing, state.crash
    return call(state, Analyze(run.plan, run.spec, _manifest(state), digests, data, *beside))


def _store(state: Finalizing) -> Step:
    files = state.analysis.files if state.analysis else {}
    return call(state, StoreFiles(files | {MANIFEST: (_manifest(state).encode(), "application/json")}))


def _span(state: Finalizing) -> Span:
    window = state.run.window
    if (end := window.end if state.endings else window.start) is None:
        closed = (report.closed for report in state.endings.values() if isinstance(report, PodReport))
        end = min(max(filter(None, closed), default=0), state.ended_at)
    # The step at which a window by steps opens may come a little before the time that was planned for it.
    found = (report for report in state.endings.values() if isinstance(report, PodReport) and state.run.plan.first_step)
    opened = [result.opened + report.clock_offset for report in found for result in report.results if result.opened]
    start = max(min([window.start, *opened]), window.start - _EARLIEST_SECONDS)
    return Span(start=status.moment(start), end=status.moment(max(start, end)))


def _manifest(state: Finalizing) -> Manifest:
    result, analysis = state.result, state.analysis
    assert result
    sidecars = sorted({pod.sidecar_version for pod in result.pods if pod.sidecar_version})
    return Manifest(
        namespace=state.setting.namespace,
        name=state.setting.name,
        run=state.run.plan.run,
        phase=result.phase,
        message=str(result.message),
        message_parts=result.message.messages,
        spec=state.run.plan.spec,
        window=_span(state).model_dump(),
        versions={"operator": __version__, "python": platform.python_version(), "sidecar": ", ".join(sidecars)},
        pods=result.pods,
        artifacts=result.artifacts,
        derived=result.derived + (analysis.artifacts if analysis else []),
        verdict=analysis.analysis.verdict if analysis else None,
        world_size=result.world_size,
        baseline=state.baseline,
    )


def _not_stored(state: Finalizing, failure: Failed, now: float) -> Step:
    result = state.result
    assert result
    # With nothing to index, the cause in the status matters more than the manifest.
    timeout = state.setting.upload_timeout_seconds if result.artifacts else 0
    if retried := calling.retry(state, failure, timeout, Phase.UPLOADING, now):
        return retried
    if result.artifacts:
        result = replace(result, phase=Phase.PARTIALLY_SUCCEEDED, reason=Reason.STORAGE_FAILED)
    result = replace(result, message=join(result.message, "There is no manifest.", failure.message))
    return _end(replace(state, result=result, analysis=state.analysis and RunAnalysis(state.analysis.analysis)))


def _missed_everything(ending: Ending) -> bool:
    """A pod's outcome does not show this, since one collector may have run where another came too late."""
    if not isinstance(ending, PodReport):
        return False
    results = [result for result in ending.results if result.collector or result.problems]
    return all(result.problems and result.problems[0].outcome is Outcome.MISSED_WINDOW for result in results)


def _end(state: Finalizing) -> Step:
    run, result, analysis = state.run, state.result, state.analysis
    assert result
    if run.is_resumed and not result.artifacts and all(map(_missed_everything, state.endings.values())):
        return start_again()
    fields = status.of_result(result, len(run.plan.chosen), run.url)
    fields["url"], fields["window"] = run.url, _span(state) if state.endings else None
    warnings: list[Action] = []
    if result.ended_in_window:
        ended = outcomes.describe_endings(run.plan, result.ended_in_window)
        warnings.append(Warn(Reason.TRAINER_ENDED, f"Pod {some(result.ended_in_window)}: {ended}"))
    if analysis:
        fields |= status.of_analysis(analysis.analysis, run.url if analysis.files else None)
        gravest = {finding.type: finding for finding in reversed(analysis.analysis.findings)}
        warnings += [Warn(finding.type, f"{finding.message}. {finding.next_step}") for finding in gravest.values()]
    return Ended(result), [*warnings, SetStatus(result.phase, result.reason, result.message, fields)]


def _end_check(run: ArmedRun, stored: Mapping[AgentId, PodReport]) -> Step:
    uploads = {
        agent.pod_uid: None if agent in stored and stored[agent].run == run.plan.run else preflight.NO_UPLOAD
        for agent in run.pods
    }
    phase, message = preflight.conclude(list(run.checked), uploads)
    fields = preflight.fields(list(run.checked), uploads)
    fields["url"], fields["run"] = run.url, RunRecord(id=run.plan.run, plan_sha256="", destination=run.spec.destination)
    return Ended(), [SetStatus(phase, Reason.CHECKED, message, fields)]
