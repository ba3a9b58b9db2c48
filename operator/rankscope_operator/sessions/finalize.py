"""The end of a run: check what arrived, write the manifest, and then the final status."""

import asyncio
import platform
import time
from contextlib import suppress
from dataclasses import replace

from rankscope import __version__
from rankscope.api.status import Phase, Reason, Span
from rankscope.manifest import Manifest
from rankscope.run._decisions import outcomes, status
from rankscope.run._decisions.outcomes import RunResult
from rankscope.storage import StorageError
from rankscope.storage.location import MANIFEST
from rankscope.storage.store import StorageUnavailable
from rankscope.wording import some
from rankscope_operator import metrics
from rankscope_operator.sessions import analyze, findings
from rankscope_operator.sessions.active_run import ActiveRun
from rankscope_operator.sessions.analyze import RunAnalysis
from rankscope_operator.sessions.context import SessionContext


async def _stored_sizes(run: ActiveRun) -> dict[str, int] | None:
    """None if the bucket cannot be listed; the sidecars' word then stands."""
    with suppress(StorageError):
        root = run.folder.key() + "/"
        sizes = await asyncio.to_thread(run.signer.store.sizes, root)
        return {key.removeprefix(root): size for key, size in sizes.items()}
    return None


def _window(run: ActiveRun) -> Span:
    start, window = run.plan.start, run.spec.window
    if not run.agents:
        return Span(start=status.moment(start), end=status.moment(start))
    closed = [progress.report.closed for progress in run.agents.values() if progress.report and progress.report.closed]
    end = min(max([start, *closed]), time.time()) if window.steps else start + window.seconds
    return Span(start=status.moment(start), end=status.moment(max(start, end)))


async def _write_last_files(
    context: SessionContext, run: ActiveRun, done: RunResult, answer: RunAnalysis | None
) -> None:
    sidecars = sorted({pod.sidecar_version for pod in done.pods if pod.sidecar_version})
    body = Manifest(
        namespace=context.key.namespace,
        name=context.key.name,
        run=run.plan.run,
        phase=done.phase,
        message=done.message,
        spec=run.plan.spec,
        window=_window(run).model_dump(),
        versions={"operator": __version__, "python": platform.python_version(), "sidecar": ", ".join(sidecars)},
        pods=done.pods,
        artifacts=done.artifacts,
        derived=done.derived + (answer.artifacts if answer else []),
        verdict=answer.analysis.verdict if answer else None,
    ).encode()
    files = [*(answer.files.items() if answer else ()), (MANIFEST, (body, "application/json"))]
    # With nothing to index, the cause in the status matters more than the manifest.
    deadline = time.time() + (context.settings.upload_patience_seconds if done.artifacts else 0)
    while files:
        try:
            await run.reopen_bucket()
            path, content = files[0]
            await asyncio.to_thread(run.signer.store.put, run.folder.key(path), *content)
            del files[0]
        except StorageUnavailable as error:
            if time.time() > deadline:
                raise
            context.writer.set_phase(Phase.UPLOADING, Reason.WAITING_FOR_STORAGE, f"{error} Trying again.")
            await asyncio.sleep(1)


async def close(context: SessionContext, run: ActiveRun) -> tuple[RunResult, RunAnalysis | None]:
    """Leave the run's folder finished, as far as the bucket allows."""
    agents, stored = run.by_pod, None
    gone = await run.departed(ended_only=False) if outcomes.lost_a_process(agents) else set()
    if agents:
        stored, _ = await asyncio.gather(_stored_sizes(run), run.signer.abort_unfinished(run.keys_before_restart()))
    done = outcomes.conclude(run.plan, agents, stored, gone)
    answer = await analyze.answer(context, run, done)
    try:
        await _write_last_files(context, run, done, answer)
    except StorageError as error:
        if done.artifacts:
            done = replace(done, phase=Phase.PARTIALLY_SUCCEEDED, reason=Reason.STORAGE_FAILED)
        done = replace(done, message=f"{done.message} There is no manifest. {error}")
        answer = answer and RunAnalysis(answer.analysis)
    return done, answer


def announce(context: SessionContext, run: ActiveRun, done: RunResult, answer: RunAnalysis | None) -> None:
    writer, url = context.writer, run.folder.url
    metrics.count_run(done)
    if done.ended_in_window:
        writer.warn(Reason.TRAINER_ENDED, f"Pod {some(done.ended_in_window)}: {outcomes.EXIT_CRASH}")
    fields = status.of_entries(done, len(run.plan.chosen), url)
    if answer:
        fields |= findings.status_fields(answer.analysis, url if answer.files else None)
        gravest = {finding.type: finding for finding in reversed(answer.analysis.findings)}
        for finding in gravest.values():
            writer.warn(finding.type, f"{finding.message}. {finding.next_step}")
    writer.set_phase(
        done.phase, done.reason, done.message, url=url, window=_window(run) if run.agents else None, **fields
    )
