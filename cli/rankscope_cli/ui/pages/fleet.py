"""The watched jobs of all namespaces, and the nodes at fault."""

import asyncio
import time
from asyncio import to_thread
from collections.abc import Iterable

from aiohttp import web

from rankscope import names
from rankscope.client.fleet import FleetJob, faulty_nodes, fleet_of
from rankscope_cli.ui.records import listed
from rankscope_cli.ui.site import SITE, cluster_of, show
from rankscope_cli.ui.views import fleet as fleet_view
from rankscope_cli.ui.views.listing import Listing

_RECENT_INCIDENTS = 10


async def why_stale(request: web.Request, jobs: Iterable[FleetJob]) -> str:
    if not any(job.is_stale(time.time()) for job in jobs):
        return ""
    site = request.app[SITE]
    return (await to_thread(site.namespaces.operator, site.cluster)).why_silent()


async def everywhere(request: web.Request) -> web.Response:
    site = request.app[SITE]
    watches = await to_thread(listed, cluster_of(request), names.WATCHES, True)
    fleet = fleet_of(watches.items)
    return show(
        request,
        "fleet",
        refresh=10,
        fleet=fleet,
        jobs=Listing("jobs", fleet.jobs, fleet_view.job_text, request.query),
        no_watches=watches.problem,
        ways_on=await to_thread(site.namespaces.open_to, site.cluster) if watches.problem else [],
        why_stale=await why_stale(request, fleet.jobs),
        incidents=fleet_view.latest_incidents(fleet)[:_RECENT_INCIDENTS],
    )


async def nodes(request: web.Request) -> web.Response:
    cluster, is_everywhere = cluster_of(request), "everywhere" in request.query
    watches, sessions = await asyncio.gather(
        *(to_thread(listed, cluster, plural, is_everywhere) for plural in (names.WATCHES, names.SESSIONS))
    )
    fleet = fleet_of(watches.items)
    return show(
        request,
        "nodes",
        refresh=30,
        nodes=Listing("nodes", faulty_nodes(fleet, sessions.items), fleet_view.node_text, request.query, 20),
        fleet=fleet,
        is_everywhere=is_everywhere,
        problems=[listed.problem for listed in (watches, sessions) if listed.problem],
        why_stale=await why_stale(request, fleet.jobs),
    )
