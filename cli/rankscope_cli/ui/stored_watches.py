"""What watches have stored, and a status has no room for: all jobs, past incidents, and each job's whole life."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec
from pydantic import ValidationError

from rankscope.analysis.lives import Job
from rankscope.api.job_report import JOB
from rankscope.api.watch import WHOLE_WATCH, Incident, JobName, WholeWatch
from rankscope.client.fetch.keys import NoKey, NotInBucket
from rankscope.client.fetch.places import IncidentName, RunName, latest_first
from rankscope.client.jobs import parse_job
from rankscope.errors import UserError
from rankscope.records.job_history import HISTORY, JobHistory
from rankscope.watch import files
from rankscope_cli.ui.background import Background
from rankscope_cli.ui.scopes import Scope
from rankscope_cli.ui.views.incidents import stored_incident

MAX_INCIDENTS = 1000  # of a namespace
_FRESH_SECONDS = 15.0
_LIFE_SECONDS = 4.0
_SETTLED = timedelta(hours=1)  # after its end, an incident's file no longer changes
_NAMESPACES = 1000


@dataclass(frozen=True)
class StoredIncident:
    record: files.Stored
    capture: RunName | None


@dataclass(frozen=True)
class Past:
    incidents: dict[IncidentName, Incident]
    omitted: int  # earlier ones
    unreadable: int


@dataclass(frozen=True)
class Life:
    folder: str
    job: Job
    history: JobHistory


class StoredWatches:
    """`seconds` is how long a page waits. A method gives None while the bucket is first read."""

    def __init__(self) -> None:
        self._wholes = Background[WholeWatch](_NAMESPACES, shows_earlier=True)
        self._pasts = Background[Past](_NAMESPACES, shows_earlier=True)
        self._lives = Background[Life](shows_earlier=True)
        self._incidents = Background[StoredIncident](shows_earlier=True)
        self._settled = defaultdict[str, dict[IncidentName, Incident]](dict)  # by namespace

    async def whole(self, scope: Scope, watch: str, seconds: float) -> WholeWatch | None:
        return await self._wholes.peek((scope.namespace, watch), lambda: _whole(scope, watch), seconds, _FRESH_SECONDS)

    async def past(self, scope: Scope, seconds: float) -> Past | None:
        key = scope.namespace, scope.urls
        return await self._pasts.peek(key, lambda: self._past(scope), seconds, _FRESH_SECONDS)

    async def life(self, scope: Scope, job: JobName, url: str | None, seconds: float) -> Life | None:
        key = scope.namespace, job, url
        return await self._lives.peek(key, lambda: _life(scope, job, url), seconds, _LIFE_SECONDS)

    async def incident(self, scope: Scope, name: IncidentName, seconds: float) -> StoredIncident | None:
        return await self._incidents.peek((scope.namespace, name), lambda: read_incident(scope, name), seconds, 0)

    def _past(self, scope: Scope) -> Past:
        archive, now, settled = scope.archive(), datetime.now(UTC), self._settled[scope.namespace]
        names = latest_first(archive.incident_names(), now)
        wanted = names[:MAX_INCIDENTS]
        read = archive.of_incidents([name for name in wanted if name not in settled], files.INCIDENT, _told)
        found = {name: incident for name in wanted if (incident := settled.get(name) or read.get(name))}
        self._settled[scope.namespace] = {
            name: incident for name, incident in found.items() if incident.end and now - incident.end > _SETTLED
        }
        return Past(found, len(names) - len(wanted), len(wanted) - len(found))


def _told(body: bytes) -> Incident | None:
    record = files.read(body)
    return stored_incident(record.incident) if record else None


def read_incident(scope: Scope, name: IncidentName) -> StoredIncident:
    archive = scope.archive()
    if (record := files.read(archive.incident_file(name, files.INCIDENT))) is None:
        raise UserError(f"The {files.INCIDENT} of {name.id} is damaged, or is from a newer Rankscope.")
    return StoredIncident(record, archive.capture_of(record.capture_report))


def _whole(scope: Scope, watch: str) -> WholeWatch:
    try:
        return WholeWatch.model_validate_json(scope.archive().whole_watch(watch), extra="ignore")
    except ValidationError:
        raise UserError(f"The {WHOLE_WATCH} of {watch} is damaged, or is from a newer Rankscope.") from None


def _life(scope: Scope, name: JobName, url: str | None) -> Life:
    archive, history = scope.archive(), JobHistory()
    folder = archive.job_folder(url, name.kind, name.name)
    job = parse_job(archive.job_file(folder, JOB), JOB)
    with suppress(NotInBucket, NoKey, msgspec.DecodeError, UnicodeError, RecursionError):  # the ledger stands alone
        history = msgspec.json.decode(archive.job_file(folder, HISTORY), type=JobHistory)
    return Life(folder, job, history)
