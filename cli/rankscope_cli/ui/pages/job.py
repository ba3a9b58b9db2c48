"""A job's own page: its life on one time line, its incidents, and on a cluster its pods and buttons."""

import asyncio
from asyncio import to_thread
from datetime import UTC, datetime

from aiohttp import web

from rankscope.api.watch import JobName
from rankscope.client.fetch.keys import NoKey, NotInBucket
from rankscope.client.fleet import FleetJob, reference
from rankscope.client.targets.inventory import Entry
from rankscope.client.targets.lookup import look_up
from rankscope.errors import UserError
from rankscope.messages.text import join, text_of
from rankscope_cli.ui import pages
from rankscope_cli.ui.pages.pods import Pods, pods_of
from rankscope_cli.ui.pages.watched import Reading, watched, with_the_past
from rankscope_cli.ui.site import SITE, scope_of, show, target_of
from rankscope_cli.ui.stored_watches import Life
from rankscope_cli.ui.views import fleet as fleet_view
from rankscope_cli.ui.views import runs, workloads
from rankscope_cli.ui.views.buttons import Rights
from rankscope_cli.ui.views.files import JOB_FILES
from rankscope_cli.ui.views.incidents import incident_listing
from rankscope_cli.ui.views.listing import Listing
from rankscope_cli.ui.views.timeline import timeline_of

_WATCHED_SECONDS = 5


async def _in_the_cluster(request: web.Request, job: FleetJob | None) -> tuple[Pods, Rights]:
    site, cluster, target = request.app[SITE], scope_of(request).cluster, target_of(request)
    if cluster is None:
        return Pods(), Rights("")
    return await asyncio.gather(
        pods_of(request, [job] if job else [], str(target), lambda cluster: [look_up(cluster, target)]),
        to_thread(site.namespaces.rights, cluster),
    )


async def _life(request: web.Request, name: JobName, listed: FleetJob | None, reading: Reading) -> Life | None:
    """A job that no watch lists may have been stored, and may just as well not."""
    scope, url = scope_of(request), listed.status.url if listed else None
    if not scope.urls or (listed and not url):
        return None
    try:
        life = await request.app[SITE].stored.life(scope, name, url, pages.BUCKET_SECONDS)
    except UserError as error:
        if url or not isinstance(error, NotInBucket | NoKey):
            reading.tell(join("The job's whole life cannot be read.\n", text_of(error)))
        return None
    reading.goes_on |= life is None
    return life if life and life.job.workload == name else None


async def workload(request: web.Request) -> web.Response:
    site, namespace, now = request.app[SITE], scope_of(request).namespace, datetime.now(UTC)
    known, entry = await watched(request), Entry(target_of(request), [])  # a deleted one still has its past
    job = next((job for job in known.fleet.jobs if reference(job.status.workload) == entry.reference), None)
    found, rights = await _in_the_cluster(request, job)
    entry = found.entries[0] if found.entries else entry
    row, own = workloads.workload_row(entry, rights), runs.runs_of(entry, known.records.runs)
    name = job.status.workload if job else JobName(kind=row.kind, name=row.name)
    known, life = await asyncio.gather(with_the_past(request, known), _life(request, name, job, known.reading))
    incidents = [incident for incident in known.incidents if incident.job == entry.reference]
    pods = Listing("pods", workloads.pods_of(entry), workloads.pod_text, request.query, 20)
    if life and not job:
        job = fleet_view.as_stored(life.job, namespace, incidents)
    stored = (life.job, life.history) if life else None
    seconds = min(pages.pace(own), _WATCHED_SECONDS) if job else pages.pace(own)
    return show(
        request,
        "workload",
        refresh=1 if known.reading.goes_on or found.is_pending else seconds,
        row=row,
        is_absent=not entry.exists,
        is_forbidden=found.is_forbidden,
        is_pending=found.is_pending,
        rights=rights,
        watched=known,
        job=job,
        life=life,
        folder=life and site.auth.files_of(namespace, JOB_FILES, life.folder),
        timeline=job and timeline_of(job, stored, incidents, site.home(namespace), now),
        incidents=incident_listing(incidents, request.query, now, size=10, of_one_job=True),
        pods=pods,
        pod_rows=workloads.pod_rows(pods.rows, row, rights),
        runs=Listing("runs", own, runs.run_text, request.query, 20),
        no_history=known.records.sessions.problem,
    )
