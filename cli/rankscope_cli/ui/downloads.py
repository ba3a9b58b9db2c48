"""The files of a run, an incident or a job, from the bucket to the browser, a chunk at a time."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

from rankscope.api.job_report import JOB
from rankscope.client.fetch.places import IncidentName
from rankscope.storage.location import REPORT
from rankscope.watch.files import INCIDENT
from rankscope_cli.ui.addresses import address_of, open_run
from rankscope_cli.ui.auth import FILE_POLICY
from rankscope_cli.ui.run_store import checked_chunks, merged_trace
from rankscope_cli.ui.site import scope_of
from rankscope_cli.ui.views.files import INCIDENT_FILES, JOB_FILES, download_name, listed_files, shown_as


async def artifact(request: web.Request) -> web.StreamResponse:
    name, path = request.match_info["name"], request.match_info["path"]
    if name.startswith((JOB_FILES, INCIDENT_FILES)):
        return await _of_a_watch(request, name, path)
    run = await open_run(request, address_of(request))
    if (listed := listed_files(run.manifest).get(path)) is None:
        raise web.HTTPNotFound(text=f"The run {name} has no such file. Its page lists those that it has.")
    return await _send(request, checked_chunks(run, listed), listed.bytes, shown_as(path), download_name(name, listed))


async def _of_a_watch(request: web.Request, name: str, path: str) -> web.StreamResponse:
    """A job or an incident has no manifest, since its files are written again while it lasts."""
    folder, own = request.match_info["run"], (REPORT, JOB) if name == JOB_FILES else (REPORT, INCIDENT)
    if path not in own:
        raise web.HTTPNotFound(text=f"There are only {' and '.join(own)} here.")

    def read() -> bytes:
        archive = scope_of(request).archive()
        if name == JOB_FILES:
            return archive.job_file(folder, path)
        return archive.incident_file(IncidentName(name.removeprefix(INCIDENT_FILES), folder), path)

    body = await asyncio.to_thread(read)
    return await _send(request, iter([body]), len(body), shown_as(path), f"{folder}_{path}")


async def merged(request: web.Request) -> web.StreamResponse:
    run, form = await open_run(request, address_of(request)), await request.post()
    with TemporaryDirectory(prefix="rankscope-", ignore_cleanup_errors=True) as folder:
        trace = await asyncio.to_thread(merged_trace, run, str(form.get("ranks", "")), Path(folder))
        with trace.open("rb") as file:
            chunks, name = iter(lambda: file.read(2**20), b""), f"{request.match_info['name']}_{trace.name}"
            return await _send(request, chunks, trace.stat().st_size, None, name)


async def _send(
    request: web.Request, chunks: Iterator[bytes], length: int, shown: str | None, name: str
) -> web.StreamResponse:
    chunk = await asyncio.to_thread(next, chunks, None)  # until the headers are out, a failure can be a sentence
    headers = {
        "Content-Type": shown or "application/octet-stream",
        "Content-Disposition": f'{"inline" if shown else "attachment"}; filename="{name}"',
        "Content-Length": str(length),
        "Content-Security-Policy": FILE_POLICY,
    }
    response = web.StreamResponse(headers=headers)
    await response.prepare(request)
    while chunk is not None:
        await response.write(chunk)
        chunk = await asyncio.to_thread(next, chunks, None)
    return response
