"""An incident: what the status says of it, and what the bucket adds."""

from asyncio import to_thread
from datetime import UTC, datetime

from aiohttp import web

from rankscope.api.watch import Incident
from rankscope.client.fetch.keys import BucketAway, NotInBucket
from rankscope.client.fleet import fleet_of
from rankscope.errors import UserError
from rankscope.messages.text import text_of
from rankscope_cli.ui import pages
from rankscope_cli.ui.archives import StoredIncident
from rankscope_cli.ui.site import SITE, cluster_of, show
from rankscope_cli.ui.views.fleet import stale_incidents
from rankscope_cli.ui.views.incidents import INCIDENT_FILES, find_incident, stored_incident

_TIMEOUT_SECONDS = 60.0


async def incident(request: web.Request) -> web.Response:
    site, cluster, name = request.app[SITE], cluster_of(request), request.match_info["name"]
    records = await to_thread(site.namespaces.records, cluster)
    stored, failure = None, None
    if found := find_incident(records.watches.items, name):
        watch, told = found
        try:
            stored = await site.archives.incident(cluster, watch, name, pages.BUCKET_SECONDS) if told.url else None
        except UserError as error:
            failure = error
    else:
        watches = [item["metadata"]["name"] for item in records.watches.items]
        watch, told, stored = await _forgotten(request, watches, records.watches.problem)
    run = next((run for run in records.runs if run.name == told.session), None)
    is_reading = bool(told.url) and stored is None and failure is None
    is_settled = told.end is not None and bool(told.url) and not (run and run.is_live)
    return show(
        request,
        "incident",
        refresh=1 if is_reading else pages.RETRY_SECONDS if isinstance(failure, BucketAway) or not is_settled else 30,
        incident=told,
        is_stale=not found or name in stale_incidents(fleet_of(records.watches.items), datetime.now(UTC)),
        run=run,
        stored=stored,
        findings=(stored and stored.record.findings) or (run and run.status.findings) or (),
        folder=site.auth.files_of(cluster.namespace, INCIDENT_FILES + watch, name),
        no_files=failure and text_of(failure),
        is_reading=is_reading,
    )


async def _forgotten(request: web.Request, watches: list[str], problem: str) -> tuple[str, Incident, StoredIncident]:
    """A status holds only the latest incidents, and the bucket all."""
    cluster, name = cluster_of(request), request.match_info["name"]
    for watch in watches:
        try:
            stored = await request.app[SITE].archives.incident(cluster, watch, name, _TIMEOUT_SECONDS)
        except NotInBucket:
            continue
        if stored is None:
            raise BucketAway(f"The bucket did not answer in {_TIMEOUT_SECONDS:.0f} s.")
        if told := stored_incident(stored.record.incident):
            return watch, told, stored
    raise NotInBucket(problem or f"No ProfileWatch of {cluster.namespace} has an incident {name}.")
