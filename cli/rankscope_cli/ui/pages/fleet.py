"""The first page: the jobs of a namespace, or the watched ones of all."""

import asyncio
from asyncio import to_thread
from datetime import UTC, datetime
from typing import Any

from aiohttp import web

from rankscope.client.targets.lookup import survey
from rankscope_cli.ui.pages import pace
from rankscope_cli.ui.pages.pods import pods_of
from rankscope_cli.ui.pages.watched import Watched, watched
from rankscope_cli.ui.site import SITE, cluster_of, scope_of, show
from rankscope_cli.ui.views import fleet as fleet_view
from rankscope_cli.ui.views import runs, workloads
from rankscope_cli.ui.views.listing import Listing

_RECENT = 5


async def enter(request: web.Request) -> web.Response:
    site = request.app[SITE]
    raise web.HTTPSeeOther(site.home(site.scope(request.query.get("namespace", "").strip() or None).namespace))


async def namespace_names(request: web.Request) -> web.Response:
    return web.json_response(await to_thread(request.app[SITE].namespaces.names, cluster_of(request)) or [])


async def _ways_on(request: web.Request) -> list[str]:
    site = request.app[SITE]
    return await to_thread(site.namespaces.open_to, first) if (first := site.scope().cluster) else []


def _at_a_glance(request: web.Request, known: Watched) -> dict[str, Any]:
    now = datetime.now(UTC)
    return {
        "watched": known,
        "totals": fleet_view.totals_of(known.fleet, known.incidents, now),
        "jobs": fleet_view.job_listing(known.fleet.jobs, request.query, now),
        "incidents": sorted(known.incidents, key=lambda row: not row.is_open)[:_RECENT],
    }


async def everywhere(request: web.Request) -> web.Response:
    """Also the first page of a folder, which has no other workloads."""
    cluster = scope_of(request).cluster
    known = await watched(request, everywhere=True)
    return show(
        request,
        "fleet",
        refresh=1 if known.reading.goes_on else 10 if cluster else 3,
        is_everywhere=cluster is not None,
        ways_on=await _ways_on(request) if known.records.watches.problem else [],
        **_at_a_glance(request, known),
    )


async def overview(request: web.Request) -> web.Response:
    site, cluster, now = request.app[SITE], cluster_of(request), datetime.now(UTC)
    rights, known = await asyncio.gather(to_thread(site.namespaces.rights, cluster), watched(request))
    pods = await pods_of(request, known.fleet.jobs, None, survey)
    entries, past, everything = pods.entries, known.records.runs, "all" in request.query
    namespaces = None if entries or pods.is_pending else await to_thread(site.namespaces.names, cluster)
    training = workloads.listed(entries, everything)
    unwatched = training if everything else fleet_view.unwatched(training, known.fleet, now)
    listing = Listing("workloads", unwatched, workloads.workload_text, request.query, 25)
    return show(
        request,
        "overview",
        refresh=1 if known.reading.goes_on or pods.is_pending else pace(past),
        **_at_a_glance(request, known),
        listing=listing,
        rows=[(workloads.workload_row(entry, rights), runs.runs_of(entry, past)[:1]) for entry in listing.rows],
        everything=everything,
        hidden=sum(not entry.is_part for entry in entries) - len(training),
        are_watched=len(training) - len(unwatched),
        is_absent=namespaces is not None and cluster.namespace not in namespaces,
        is_forbidden=pods.is_forbidden,
        is_pending=pods.is_pending,
        ways_on=await _ways_on(request) if pods.is_forbidden else [],
        rights=rights,
        runs=past[:_RECENT],
        all_runs=len(past),
        no_history=known.records.sessions.problem,
    )
