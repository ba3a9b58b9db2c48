"""The requests that change something in the cluster."""

import asyncio

import msgspec
from aiohttp import web

from rankscope.errors import UserError
from rankscope.messages.text import text_of
from rankscope.messages.voices import PAGE
from rankscope_cli.doctor import examine, preflight
from rankscope_cli.doctor.model import Check, Result
from rankscope_cli.ui.site import SITE, cluster_of, entry_of
from rankscope_cli.ui.views.buttons import manifest_for


async def profile(request: web.Request) -> web.Response:
    site, cluster, form = request.app[SITE], cluster_of(request), await request.post()
    entry, rights = await asyncio.gather(entry_of(request), asyncio.to_thread(site.namespaces.rights, cluster))
    manifest = manifest_for(entry, rights, str(form.get("side")), str(form.get("window")))
    name = await asyncio.to_thread(site.starter.start, cluster, manifest)
    return web.json_response({"page": f"{site.home(cluster.namespace)}/runs/{name}"})


async def locate(request: web.Request) -> web.Response:
    """Only the controller knows the chart's destination. It tells it in the status of a check."""
    site, cluster = request.app[SITE], cluster_of(request)
    session = await asyncio.to_thread(preflight.ask, cluster, None, None)
    if not session.has_ended:
        raise UserError((await asyncio.to_thread(site.namespaces.operator, cluster)).why_silent())
    if not session.status.url:
        raise UserError(session.message)
    site.namespaces.learn_places(cluster.namespace, [session.body])
    return web.json_response({})


async def check(request: web.Request) -> web.StreamResponse:
    """A line of JSON for each of the doctor's checks, as it comes. With no workload, it checks the installation."""
    cluster = cluster_of(request)
    entry = await entry_of(request) if "kind" in request.match_info else None
    loop, results = asyncio.get_running_loop(), asyncio.Queue[Check | None]()

    def examine_all() -> None:
        # To its end even if the page has gone, so that the doctor removes its ProfileSession.
        try:
            for result in examine(cluster, entry, endpoint=request.app[SITE].run_store.endpoint):
                loop.call_soon_threadsafe(results.put_nowait, result)
        except UserError as error:
            loop.call_soon_threadsafe(results.put_nowait, Check("Cluster", Result.FAILED, text_of(error)))
        finally:
            loop.call_soon_threadsafe(results.put_nowait, None)

    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    await response.prepare(request)
    examining = loop.run_in_executor(None, examine_all)
    while result := await results.get():
        await response.write(msgspec.json.encode(result.worded(PAGE)) + b"\n")
    await examining
    return response
