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
from rankscope.run._decisions.outcomes import Conclusion
from rankscope.storage import StorageError
from rankscope.storage.location import MANIFEST
from rankscope.storage.store import StorageUnavailable
from rankscope.wording import some
from rankscope_operator import metrics
from rankscope_operator.sessions import analyze, findings
from rankscope_operator.sessions.active_run import Run
from rankscope_operator.sessions.analyze import Answer
from rankscope_operator.sessions.context import Context


async def _stored_sizes(run: Run) -> dict[str, int] | None:
    """None if the bucket cannot be listed; the sidecars' word then stands."""
    with suppress(StorageError):
        root = run.folder.key() + "/"
        sizes = await asyncio.to_thread(run.signer.store.sizes, root)
        return {key.removeprefix(root): size for key, size in sizes.items()}
    return None


def _window(run: Run) -> Span:
    start, window = run.plan.start, run.spec.window
    if not run.watches:
        return Span(start=status.moment(start), end=status.moment(start))
    closed = [watch.report.closed for watch in run.watches.values() if watch.report and watch.report.closed]
    end = min(max([start, *closed]), time.time()) if window.steps else start + window.seconds
    return Span(start=status.moment(start), end=status.moment(max(start, end)))


async def _write_last_files(context: Context, run: Run, done: Conclusion, answer: Answer | None) -> None:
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
            context.reporter.say(Phase.UPLOADING, Reason.WAITING_FOR_STORAGE, f"{error} Trying again.")
            await asyncio.sleep(1)


async def close(context: Context, run: Run) -> tuple[Conclusion, Answer | None]:
    """Leave the run's folder finished, as far as the bucket allows."""
    watches, stored = run.by_pod, None
    gone = await run.departed(ended_only=False) if outcomes.lost_a_process(watches) else set()
    if watches:
        stored, _ = await asyncio.gather(_stored_sizes(run), run.signer.abort_unfinished(run.keys_before_restart()))
    done = outcomes.conclude(run.plan, watches, stored, gone)
    answer = await analyze.answer(context, run, done)
    try:
        await _write_last_files(context, run, done, answer)
    except StorageError as error:
        if done.artifacts:
            done = replace(done, phase=Phase.PARTIALLY_SUCCEEDED, reason=Reason.STORAGE_FAILED)
        done = replace(done, message=f"{done.message} There is no manifest. {error}")
        answer = answer and Answer(answer.analysis)
    return done, answer


def announce(context: Context, run: Run, done: Conclusion, answer: Answer | None) -> None:
    reporter, url = context.reporter, run.folder.url
    metrics.count_run(done)
    if done.ended_in_window:
        reporter.warn(Reason.TRAINER_ENDED, f"Pod {some(done.ended_in_window)}: {outcomes.EXIT_CRASH}")
    fields = status.of_entries(done, len(run.plan.chosen), url)
    if answer:
        fields |= findings.status_fields(answer.analysis, url if answer.files else None)
        gravest = {finding.type: finding for finding in reversed(answer.analysis.findings)}
        for finding in gravest.values():
            reporter.warn(finding.type, f"{finding.message}. {finding.next_step}")
    reporter.say(done.phase, done.reason, done.message, url=url, window=_window(run) if run.watches else None, **fields)
