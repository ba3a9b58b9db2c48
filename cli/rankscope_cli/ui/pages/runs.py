"""Runs: their list, each one, and two side by side."""

import asyncio
from asyncio import to_thread
from datetime import UTC, datetime

from aiohttp import web

from rankscope.analysis.compare import compared
from rankscope.client.fetch.keys import BucketAway, NoKey
from rankscope.client.fetch.places import RunName
from rankscope.client.kube.sessions import Session, countdown
from rankscope.errors import UserError
from rankscope.messages.text import Text, join, text_of
from rankscope.records.analysis import Analysis
from rankscope.report import tables
from rankscope.storage.manifest import Manifest
from rankscope_cli.ui import pages
from rankscope_cli.ui.addresses import address_of, locate, open_run
from rankscope_cli.ui.site import SITE, cluster_of, scope_of, show
from rankscope_cli.ui.views import files, progress, runs
from rankscope_cli.ui.views.bars import phase_pairs
from rankscope_cli.ui.views.listing import Listing

_STORED_ROWS = 10


async def _stored_names(request: web.Request) -> tuple[tuple[list[RunName], int] | None, Text]:
    """None while they are read, or if they cannot be. Then the text says why."""
    try:
        return await request.app[SITE].archives.names(scope_of(request), pages.BUCKET_SECONDS), Text()
    except NoKey as error:
        return None, join("No key of yours may list the bucket. An incident still leads to its run.\n", text_of(error))
    except UserError as error:
        return None, text_of(error)


async def all_runs(request: web.Request) -> web.Response:
    site, scope = request.app[SITE], scope_of(request)
    records = await to_thread(scope.records)
    past, (listed, problem) = records.runs, await _stored_names(request)
    names, omitted = listed or ([], 0)
    in_cluster = {RunName(run.name, run.id) for run in past}
    stored = Listing("stored", [name for name in names if name not in in_cluster], str, request.query, _STORED_ROWS)
    views = await site.archives.views(scope, stored.rows, pages.BUCKET_SECONDS)
    is_reading = views is None or (listed is None and not problem)
    return show(
        request,
        "runs",
        refresh=1 if is_reading else pages.pace(past),
        runs=Listing("runs", past, runs.run_text, request.query),
        no_history=records.sessions.problem,
        places=scope.urls,
        stored=stored,
        stored_rows=views or [runs.unread_view(name, "") for name in stored.rows],
        omitted=omitted,
        no_stored=problem,
        is_reading=is_reading,
    )


async def one_run(request: web.Request) -> web.Response:
    site, scope, found = request.app[SITE], scope_of(request), await locate(request, address_of(request))
    manifest: Manifest | None = None
    now, failure, is_reading = datetime.now(UTC), None, False
    if isinstance(found, Session):
        run, cluster = runs.run_view(found), cluster_of(request)
        if run.status.has_ended and run.status.url:
            try:
                remote = await site.run_store.open_again(cluster, found, pages.BUCKET_SECONDS)
                manifest, is_reading = remote.manifest if remote else None, remote is None
            except UserError as error:
                failure = error
        fetched_as = f"{run.name}{cluster.kubectl_flags}"
    else:
        stored = await site.archives.open(scope, found, again=True)
        run, manifest, fetched_as = stored.view, stored.remote.manifest, stored.remote.location.url
    shown = files.files_view(manifest, run.status.findings or ()) if manifest else None
    return show(
        request,
        "run",
        refresh=pages.RETRY_SECONDS if isinstance(failure, BucketAway) else int(run.is_live or is_reading),
        run=run,
        stages=progress.stages(run, now),
        countdown=countdown(run.status, now),
        silence=await _silence(request, run, now),
        tally=progress.tally(run),
        pods=Listing("pods", progress.pod_outcomes(run, manifest, now), progress.outcome_text, request.query, 20),
        found=shown,
        files=Listing("files", shown.all if shown else [], files.file_text, request.query, 20),
        folder=site.auth.files_of(scope.namespace, run.name, run.id),
        fetched_as=fetched_as,
        no_files=failure and text_of(failure),
        is_reading=is_reading,
    )


async def _silence(request: web.Request, run: runs.Run, now: datetime) -> str:
    """Only the controller writes the status, so without one a run would seem to go on for ever."""
    if not progress.may_be_unattended(run, now):
        return ""
    operator = await to_thread(request.app[SITE].namespaces.operator, cluster_of(request))
    return operator.why_silent() if operator.trouble("controller") or progress.is_overdue(run, now) else ""


async def comparison(request: web.Request) -> web.Response:
    site, scope = request.app[SITE], scope_of(request)
    records = await to_thread(scope.records)
    past, (listed, no_stored) = records.runs, await _stored_names(request)
    problem: Text | str = records.sessions.problem

    ranks: list[int] = []

    async def analysis_of(address: str) -> Analysis:
        return await to_thread((await open_run(request, address)).analysis)

    ticked = request.query.getall("run", [])
    before, after = runs.pair(ticked, past) if ticked else (request.query.get(key, "") for key in ("before", "after"))
    analysis, is_away = None, False
    if len(ticked) != 2 and (ticked or "ticked" in request.query):
        problem = runs.wrong_number_ticked(len(ticked))
    elif before and before == after:
        problem = "A run was chosen twice. Choose two different ones."
    elif before and after:
        try:
            old, new = await asyncio.gather(analysis_of(before), analysis_of(after))
            ranks = [profile.ranks for run in (old, new) if (profile := run.profile)]
            analysis = compared((before.partition("/")[0], old), (after.partition("/")[0], new))
        except UserError as error:
            problem, is_away = text_of(error), isinstance(error, BucketAway)
    elif ticked:
        problem = "A ticked run has since been deleted. Choose two runs here."
    return show(
        request,
        "comparison",
        refresh=pages.RETRY_SECONDS if is_away else int(listed is None and not no_stored),
        choices=runs.comparable(past, (site.archives.known(scope, name) for name in (listed[0] if listed else ()))),
        no_stored=no_stored,
        knows_the_bucket=bool(scope.urls),
        ranks=ranks if len(set(ranks)) == 2 else [],
        before=before,
        after=after,
        analysis=analysis,
        pairs=phase_pairs(analysis.comparison) if analysis and analysis.comparison else [],
        sections=tables.changes(analysis.comparison)[1:] if analysis else [],
        problem=problem,
    )
