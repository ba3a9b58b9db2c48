"""The pages. None of them changes anything."""

import asyncio
from asyncio import to_thread
from dataclasses import replace
from datetime import UTC, datetime

from aiohttp import web

from rankscope.analysis._compare import compared
from rankscope.client._kube.sessions import countdown, read_session
from rankscope.client._targets.lookup import look_up, survey
from rankscope.diagnosis.model import Analysis
from rankscope.errors import UserError
from rankscope.report import tables
from rankscope_cli.ui.namespaces import history
from rankscope_cli.ui.site import SITE, cluster_of, session_of, show, target_of
from rankscope_cli.ui.views import files, progress, runs, workloads
from rankscope_cli.ui.views.listing import Listing

_RECENT_RUNS = 5
_BUCKET_TIMEOUT_SECONDS = 1.0  # the verdict is in the status, and does not wait for a slow bucket


def _pace(found: list[runs.Run]) -> int:
    return 3 if any(run.is_live for run in found) else 10


async def enter(request: web.Request) -> web.Response:
    site = request.app[SITE]
    cluster = site.cluster.in_namespace(request.query.get("namespace", "").strip() or site.cluster.namespace)
    raise web.HTTPSeeOther(site.home(cluster.namespace))


async def namespace_names(request: web.Request) -> web.Response:
    site = request.app[SITE]
    return web.json_response(await to_thread(site.namespaces.names, site.cluster) or [])


async def overview(request: web.Request) -> web.Response:
    cluster, namespaces = cluster_of(request), request.app[SITE].namespaces
    entries, rights, (past, no_history) = await asyncio.gather(
        to_thread(survey, cluster), to_thread(namespaces.rights, cluster), to_thread(history, cluster)
    )
    known = None if entries else await to_thread(namespaces.names, cluster)
    everything = "all" in request.query
    listing = Listing("workloads", workloads.listed(entries, everything), workloads.workload_text, request.query, 25)
    return show(
        request,
        "overview",
        refresh=_pace(past),
        listing=listing,
        rows=[(workloads.workload_row(entry, rights), runs.runs_of(entry, past)[:1]) for entry in listing.rows],
        everything=everything,
        hidden=sum(not entry.is_part for entry in entries) - len(listing.items),
        is_absent=known is not None and cluster.namespace not in known,
        rights=rights,
        runs=past[:_RECENT_RUNS],
        all_runs=len(past),
        no_history=no_history,
    )


async def workload(request: web.Request) -> web.Response:
    cluster = cluster_of(request)
    entry, rights, (past, no_history) = await asyncio.gather(
        to_thread(look_up, cluster, target_of(request)),  # one that has been deleted still has its runs
        to_thread(request.app[SITE].namespaces.rights, cluster),
        to_thread(history, cluster),
    )
    row, own = workloads.workload_row(entry, rights), runs.runs_of(entry, past)
    pods = Listing("pods", workloads.pods_of(entry), workloads.pod_text, request.query, 20)
    return show(
        request,
        "workload",
        refresh=_pace(own),
        row=row,
        is_absent=not entry.exists,
        rights=rights,
        pods=pods,
        pod_rows=workloads.pod_rows(pods.rows, row, rights),
        runs=Listing("runs", own, runs.run_text, request.query, 20),
        no_history=no_history,
    )


async def all_runs(request: web.Request) -> web.Response:
    past, no_history = await to_thread(history, cluster_of(request))
    listing = Listing("runs", past, runs.run_text, request.query)
    return show(request, "runs", refresh=_pace(past), runs=listing, no_history=no_history)


async def one_run(request: web.Request) -> web.Response:
    site, cluster, session = request.app[SITE], cluster_of(request), await session_of(request)
    run, now = runs.run_view(session), datetime.now(UTC)
    manifest, no_files, is_reading = None, "", False
    if run.status.has_ended and run.status.url:
        try:
            manifest = (await asyncio.wait_for(site.run_store.open(cluster, session), _BUCKET_TIMEOUT_SECONDS)).manifest
        except TimeoutError:
            is_reading = True
        except UserError as error:
            no_files = str(error)
    found = files.files_view(manifest, run.status.findings or ()) if manifest else None
    return show(
        request,
        "run",
        refresh=int(run.is_live or is_reading),
        run=run,
        stages=progress.stages(run, now),
        countdown=countdown(run.status, now),
        tally=progress.tally(run),
        pods=Listing("pods", progress.pod_outcomes(run, manifest), progress.outcome_text, request.query, 20),
        found=found,
        files=Listing("files", found.all if found else [], files.file_text, request.query, 20),
        folder=site.auth.files_of(cluster.namespace, run.name, run.id),
        flags=replace(cluster.options, namespace=cluster.namespace).flags,
        no_files=no_files,
        is_reading=is_reading,
    )


async def comparison(request: web.Request) -> web.Response:
    cluster = cluster_of(request)
    past, problem = await to_thread(history, cluster)

    async def analysis_of(name: str) -> Analysis:
        run = await request.app[SITE].run_store.open(cluster, await to_thread(read_session, cluster, name))
        return await to_thread(run.analysis)

    ticked = request.query.getall("run", [])
    before, after = runs.pair(ticked, past) if ticked else (request.query.get(key, "") for key in ("before", "after"))
    analysis = None
    if len(ticked) > 2:
        problem = f"{len(ticked)} runs were ticked, and a comparison takes two. Choose them here."
    elif before and after:
        try:
            old, new = await asyncio.gather(analysis_of(before), analysis_of(after))
            analysis = compared((before, old), (after, new))
        except UserError as error:
            problem = str(error)
    return show(
        request,
        "comparison",
        choices=[run for run in past if run.is_comparable],
        before=before,
        after=after,
        analysis=analysis,
        sections=tables.changes(analysis.comparison) if analysis else [],
        problem=problem,
    )
