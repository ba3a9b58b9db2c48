"""A run's files, from the bucket to the browser, a chunk at a time."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

from rankscope.errors import UserError
from rankscope_cli.ui.auth import FILE_POLICY
from rankscope_cli.ui.run_store import checked_chunks, merged_trace
from rankscope_cli.ui.site import SITE, cluster_of, session_of
from rankscope_cli.ui.views.files import listed_files, shown_as
from rankscope_cli.ui.views.runs import run_view


async def artifact(request: web.Request) -> web.StreamResponse:
    session, path = await session_of(request), request.match_info["path"]
    if run_view(session).id != request.match_info["run"]:
        raise UserError(f"The ProfileSession {session.name} has been run again. Reload its page for the new files.")
    run = await request.app[SITE].run_store.open(cluster_of(request), session)
    if (listed := listed_files(run.manifest).get(path)) is None:
        raise web.HTTPNotFound(text=f"The run {session.name} has no such file. Its page lists those that it has.")
    # Pods give their files the same names.
    name = "_".join([session.name, *path.removeprefix("pods/").split("/")])
    return await _send(request, checked_chunks(run, listed), listed.bytes, shown_as(path), name)


async def merged(request: web.Request) -> web.StreamResponse:
    session, form = await session_of(request), await request.post()
    run = await request.app[SITE].run_store.open(cluster_of(request), session)
    with TemporaryDirectory(prefix="rankscope-", ignore_cleanup_errors=True) as folder:
        trace = await asyncio.to_thread(merged_trace, run, str(form.get("ranks", "")), Path(folder))
        with trace.open("rb") as file:
            chunks = iter(lambda: file.read(2**20), b"")
            return await _send(request, chunks, trace.stat().st_size, None, f"{session.name}_{trace.name}")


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
