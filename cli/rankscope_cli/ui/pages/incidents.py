"""The list of incidents, and each one: what the status says of it, and what the bucket adds."""

from asyncio import to_thread
from contextlib import suppress
from datetime import UTC, datetime

from aiohttp import web

from rankscope.api.watch import Incident
from rankscope.client.fetch.keys import BucketAway, NoKey, NotInBucket
from rankscope.client.fetch.places import IncidentName
from rankscope.errors import UserError
from rankscope.messages.text import text_of
from rankscope_cli.ui import pages
from rankscope_cli.ui.pages.watched import watched, with_the_past
from rankscope_cli.ui.records import Listed
from rankscope_cli.ui.scopes import Scope
from rankscope_cli.ui.site import SITE, scope_of, show
from rankscope_cli.ui.stored_watches import StoredIncident, read_incident
from rankscope_cli.ui.views.files import INCIDENT_FILES
from rankscope_cli.ui.views.incidents import IncidentRow, find_incident, incident_listing, stored_incident
from rankscope_cli.ui.views.tickets import command_for, facts_of, ticket


async def all_incidents(request: web.Request) -> web.Response:
    is_everywhere = "everywhere" in request.query
    known = await with_the_past(request, await watched(request, is_everywhere))
    return show(
        request,
        "incidents",
        refresh=1 if known.reading.goes_on else 10,
        watched=known,
        incidents=incident_listing(known.incidents, request.query, datetime.now(UTC)),
        is_everywhere=is_everywhere,
        knows_the_bucket=bool(scope_of(request).urls),
    )


async def incident(request: web.Request) -> web.Response:
    site, scope, id = request.app[SITE], scope_of(request), request.match_info["name"]
    known, stored, failure = await watched(request), None, None
    if found := find_incident(known.records.watches.items, id):
        name, told = IncidentName(found[0], id), found[1]
        try:
            stored = await site.stored.incident(scope, name, pages.BUCKET_SECONDS) if told.url else None
        except UserError as error:
            failure = error
    elif not scope.urls and not known.records.watches.problem:
        return show(request, "no_place", name=id)
    else:
        name, told, stored = await to_thread(_forgotten, scope, known.records.watches, id)
    row = next((row for row in known.incidents if row.incident.id == id), IncidentRow(scope.namespace, told, True))
    run = next((run for run in known.records.runs if run.name == told.session), None)
    findings = (stored and stored.record.findings) or (run and run.status.findings) or ()
    is_reading = bool(told.url) and stored is None and failure is None
    is_settled = told.end is not None and bool(told.url) and not (run and run.is_live)
    command = command_for(id, site.opened_by(scope.namespace))
    job = next((job for job in known.fleet.jobs if job.status.workload == told.workload), None)
    facts = facts_of(row, job.gpus if job else 0, datetime.now(UTC))
    return show(
        request,
        "incident",
        refresh=1 if is_reading else pages.RETRY_SECONDS if isinstance(failure, BucketAway) or not is_settled else 30,
        row=row,
        incident=row.incident,
        facts=facts,
        run=run,
        stored=stored,
        findings=findings,
        command=command,
        markdown=ticket(row, facts, findings, command, scope.cluster is not None),
        folder=site.auth.files_of(scope.namespace, INCIDENT_FILES + name.watch, id),
        no_files=failure and text_of(failure),
        is_reading=is_reading,
    )


def _forgotten(scope: Scope, watches: Listed, id: str) -> tuple[IncidentName, Incident, StoredIncident]:
    """A status holds only the latest incidents, and the bucket all. It blocks."""

    def among(names: list[IncidentName]) -> tuple[IncidentName, Incident, StoredIncident] | None:
        for name in names:
            with suppress(NotInBucket):
                stored = read_incident(scope, name)
                if told := stored_incident(stored.record.incident):
                    return name, told, stored
        return None

    found = among([IncidentName(watch["metadata"]["name"], id) for watch in watches.items])
    with suppress(NoKey):  # its watch may have been deleted, and only a listing tells that one's name
        found = found or among([name for name in scope.archive().incident_names() if name.id == id])
    if found is None:
        raise NotInBucket(watches.problem or f"There is no incident {id} in {' or '.join(scope.urls)}.")
    return found
