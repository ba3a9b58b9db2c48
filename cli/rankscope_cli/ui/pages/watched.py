"""What the pages know of the watches: their statuses, and what the bucket adds to them."""

import asyncio
from asyncio import to_thread
from collections.abc import Awaitable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import TypeVar

from aiohttp import web

from rankscope.api.watch import Incident
from rankscope.client.fetch.keys import NoKey
from rankscope.client.fleet import Fleet, fleet_of
from rankscope.errors import UserError
from rankscope.messages.text import Text, join, text_of
from rankscope.messages.wording import count
from rankscope_cli.ui import pages
from rankscope_cli.ui.records import Records
from rankscope_cli.ui.site import SITE, scope_of
from rankscope_cli.ui.stored_watches import MAX_INCIDENTS
from rankscope_cli.ui.views.incidents import IncidentRow, incident_rows

_Found = TypeVar("_Found")

_MAX_PROBLEMS = 3


@dataclass
class Reading:
    """How far the bucket has answered."""

    goes_on: bool = False
    problems: list[Text | str] = field(default_factory=list)

    async def of(self, read: Awaitable[_Found | None], lacking: str, without_a_key: str = "") -> _Found | None:
        """`lacking` says what the page lacks if that fails."""
        try:
            found = await read
        except UserError as error:
            preface = without_a_key if without_a_key and isinstance(error, NoKey) else lacking
            self.tell(join(f"{preface}\n", text_of(error)))
            return None
        self.goes_on |= found is None
        return found

    def tell(self, problem: Text | str) -> None:
        if problem not in self.problems and len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(problem)


@dataclass(frozen=True)
class Watched:
    records: Records
    fleet: Fleet
    incidents: list[IncidentRow]  # the latest first
    why_stale: str
    reading: Reading


async def watched(request: web.Request, everywhere: bool = False) -> Watched:
    site, scope, reading, now = request.app[SITE], scope_of(request), Reading(), datetime.now(UTC)
    records = await to_thread(scope.records, everywhere)
    crowded = [
        (watch["metadata"]["namespace"], watch["metadata"]["name"])
        for watch in records.watches.items
        if (watch.get("status") or {}).get("url")
    ]
    reads = (site.stored.whole(site.scope(namespace), name, pages.BUCKET_SECONDS) for namespace, name in crowded)
    wholes = await asyncio.gather(*(reading.of(read, "The list of all jobs cannot be read.") for read in reads))
    known = {key: whole for key, whole in zip(crowded, wholes, strict=True) if whole}
    fleet = await to_thread(fleet_of, records.watches.items, known)
    is_stale = any(job.is_stale(now.timestamp()) for job in fleet.jobs)
    why_stale = await to_thread(scope.why_silent) if is_stale else ""
    return Watched(records, fleet, incident_rows(fleet, (), now), why_stale, reading)


async def with_the_past(request: web.Request, known: Watched) -> Watched:
    """Also the incidents that only the bucket has."""
    site, reading = request.app[SITE], known.reading
    scopes = map(site.scope, dict.fromkeys([scope_of(request).namespace, *known.records.by_namespace]))
    stored = [scope for scope in scopes if scope.urls]
    lacking = "Only the incidents that the cluster still holds are shown"
    reasons = f"{lacking}.", f"{lacking}, since no key of yours may list the bucket."
    pasts = await asyncio.gather(*(reading.of(site.stored.past(one, pages.BUCKET_SECONDS), *reasons) for one in stored))
    earlier: list[tuple[str, Incident]] = []
    for scope, past in zip(stored, pasts, strict=True):
        earlier += [(scope.namespace, incident) for incident in past.incidents.values()] if past else ()
        if past and past.omitted:
            reading.tell(f"{scope.urls[0]} has {past.omitted:,} more than the latest {MAX_INCIDENTS:,} incidents.")
        if past and past.unreadable:
            reading.tell(f"{count(past.unreadable, 'incident')} in {scope.urls[0]} cannot be read.")
    rows = incident_rows(known.fleet, earlier, datetime.now(UTC))
    fleet = replace(known.fleet, incidents=[(row.namespace, row.incident) for row in rows])
    return replace(known, fleet=fleet, incidents=rows)
