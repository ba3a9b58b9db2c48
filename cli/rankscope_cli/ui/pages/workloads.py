"""The first page, and a workload's own."""

import asyncio
from asyncio import to_thread
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from aiohttp import web

from rankscope.client.fleet import fleet_of, reference
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.client.targets.inventory import Entry
from rankscope.client.targets.lookup import look_up, survey
from rankscope_cli.ui.pages import pace
from rankscope_cli.ui.pages.fleet import why_stale
from rankscope_cli.ui.site import SITE, cluster_of, show, target_of
from rankscope_cli.ui.views import fleet as fleet_view
from rankscope_cli.ui.views import runs, workloads
from rankscope_cli.ui.views.chart import step_chart
from rankscope_cli.ui.views.listing import Listing

_Found = TypeVar("_Found")

_RECENT = 5
_WATCHED_SECONDS = 5


async def enter(request: web.Request) -> web.Response:
    site = request.app[SITE]
    cluster = site.cluster.in_namespace(request.query.get("namespace", "").strip() or site.cluster.namespace)
    raise web.HTTPSeeOther(site.home(cluster.namespace))


async def namespace_names(request: web.Request) -> web.Response:
    site = request.app[SITE]
    return web.json_response(await to_thread(site.namespaces.names, site.cluster) or [])


def _unless_forbidden(cluster: Connection, ask: Callable[[Connection], _Found]) -> _Found | None:
    """Someone who may not list the pods may still see the watches and the runs."""
    try:
        return ask(cluster)
    except ApiRefused as error:
        if error.status != 403:
            raise
        return None


async def overview(request: web.Request) -> web.Response:
    site, cluster, now = request.app[SITE], cluster_of(request), datetime.now(UTC)
    entries, rights, records = await asyncio.gather(
        to_thread(_unless_forbidden, cluster, survey),
        to_thread(site.namespaces.rights, cluster),
        to_thread(site.namespaces.records, cluster),
    )
    past, fleet, everything = records.runs, fleet_of(records.watches.items), "all" in request.query
    known = None if entries else await to_thread(site.namespaces.names, cluster)
    training = workloads.listed(entries or (), everything)
    unwatched = training if everything else fleet_view.unwatched(training, fleet, now)
    listing = Listing("workloads", unwatched, workloads.workload_text, request.query, 25)
    return show(
        request,
        "overview",
        refresh=pace(past),
        fleet=fleet,
        jobs=Listing("jobs", fleet.jobs, fleet_view.job_text, request.query, 25),
        no_watches=records.watches.problem,
        why_stale=await why_stale(request, fleet.jobs),
        incidents=fleet_view.latest_incidents(fleet)[:_RECENT],
        listing=listing,
        rows=[(workloads.workload_row(entry, rights), runs.runs_of(entry, past)[:1]) for entry in listing.rows],
        everything=everything,
        hidden=sum(not entry.is_part for entry in entries or ()) - len(training),
        are_watched=len(training) - len(unwatched),
        is_absent=known is not None and cluster.namespace not in known,
        is_forbidden=entries is None,
        ways_on=await to_thread(site.namespaces.open_to, site.cluster) if entries is None else [],
        rights=rights,
        runs=past[:_RECENT],
        all_runs=len(past),
        no_history=records.sessions.problem,
    )


async def workload(request: web.Request) -> web.Response:
    site, cluster, target = request.app[SITE], cluster_of(request), target_of(request)
    found, rights, records = await asyncio.gather(
        to_thread(_unless_forbidden, cluster, lambda _: look_up(cluster, target)),
        to_thread(site.namespaces.rights, cluster),
        to_thread(site.namespaces.records, cluster),
    )
    entry, fleet = found or Entry(target, []), fleet_of(records.watches.items)  # a deleted one still has its past
    row, own = workloads.workload_row(entry, rights), runs.runs_of(entry, records.runs)
    pods = Listing("pods", workloads.pods_of(entry), workloads.pod_text, request.query, 20)
    job = next((job for job in fleet.jobs if reference(job.status.workload) == entry.reference), None)
    incidents = [pair for pair in fleet_view.latest_incidents(fleet) if reference(pair[1].workload) == entry.reference]
    return show(
        request,
        "workload",
        refresh=min(pace(own), _WATCHED_SECONDS) if job else pace(own),
        row=row,
        is_absent=not entry.exists,
        is_forbidden=found is None,
        rights=rights,
        fleet=fleet,
        job=job,
        why_stale=await why_stale(request, [job] if job else []),
        chart=step_chart(job, [incident for _, incident in incidents], datetime.now(UTC)) if job else None,
        incidents=incidents,
        pods=pods,
        pod_rows=workloads.pod_rows(pods.rows, row, rights),
        runs=Listing("runs", own, runs.run_text, request.query, 20),
        no_history=records.sessions.problem,
    )
