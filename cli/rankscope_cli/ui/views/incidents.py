"""Incidents as rows, whether the status or the bucket tells them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from pydantic import ValidationError

from rankscope.api.status import CodePlace
from rankscope.api.watch import TOTAL_LOSSES, Incident, WatchStatus
from rankscope.client.fleet import Fleet, reference
from rankscope.cluster import Json
from rankscope.messages.labels import label
from rankscope.messages.phrases import lasting
from rankscope.records.frame import Where
from rankscope_cli.ui.views.badges import Badge, Tone
from rankscope_cli.ui.views.headlines import headline
from rankscope_cli.ui.views.listing import Choice, Listing

_SAME_START = timedelta(seconds=10)
_SPANS = {
    "Last hour": timedelta(hours=1),
    "Last 12 hours": timedelta(hours=12),
    "Last day": timedelta(days=1),
    "Last week": timedelta(weeks=1),
    "Last 30 days": timedelta(days=30),
}


@dataclass(frozen=True)
class IncidentRow:
    namespace: str
    incident: Incident
    is_stale: bool  # no watch says any longer whether it goes on

    @property
    def job(self) -> str:
        return reference(self.incident.workload)

    @property
    def is_open(self) -> bool:
        return self.incident.end is None and not self.is_stale

    @property
    def was_left_open(self) -> bool:
        return self.incident.end is None and self.is_stale

    @property
    def headline(self) -> str:
        return headline(self.incident)

    @property
    def cause(self) -> str:
        return label(self.incident.reason or self.incident.cause or "")

    @property
    def mark(self) -> Badge:
        if self.incident.end is None:
            return Badge("Stale, was open", Tone.STALE) if self.is_stale else Badge("Open", Tone.BAD)
        return Badge(label(self.incident.resolution or "Ended"), Tone.QUIET)

    def seconds(self, now: datetime) -> float:
        end = self.incident.end or (self.incident.start if self.is_stale else now)
        return (end - self.incident.start).total_seconds()

    def lost_seconds(self, now: datetime) -> float:
        """Of the job's time, if it cost as much throughout as when it was noticed."""
        incident, before, during = self.incident, self.incident.before_micros, self.incident.during_micros
        share = 1 if incident.type in TOTAL_LOSSES else 1 - before / during if before and during else incident.share
        return 0 if incident.was_a_false_alarm else (share or 0) * self.seconds(now)

    def lasted(self, now: datetime) -> str:
        return lasting(seconds) if (seconds := self.seconds(now)) >= 1 else ""


def incident_rows(fleet: Fleet, stored: Iterable[tuple[str, Incident]], now: datetime) -> list[IncidentRow]:
    """The latest first. A watch knows its incidents better than the bucket does."""
    stale = {incident.id for job in fleet.jobs if job.is_stale(now.timestamp()) for incident in job.incidents}
    rows = [
        *(IncidentRow(namespace, incident, is_stale=True) for namespace, incident in stored),
        *(IncidentRow(namespace, incident, incident.id in stale) for namespace, incident in fleet.incidents),
    ]
    known = {(row.namespace, row.incident.id): row for row in rows}.values()
    return sorted(_without_twins(known), key=lambda row: row.incident.start, reverse=True)


def _without_twins(rows: Collection[IncidentRow]) -> Iterator[IncidentRow]:
    """A watch that is created again opens an incident anew, and nothing ever ends the old watch's."""
    starts = defaultdict[object, list[datetime]](list)
    for row in rows:
        if not row.was_left_open:
            starts[row.namespace, row.job, row.incident.type].append(row.incident.start)
    for row in rows:
        others = starts[row.namespace, row.job, row.incident.type] if row.was_left_open else ()
        if not any(abs(start - row.incident.start) < _SAME_START for start in others):
            yield row


def incident_listing(
    rows: Sequence[IncidentRow], query: Mapping[str, str], now: datetime, size: int = 50, of_one_job: bool = False
) -> Listing[IncidentRow]:
    def spans(row: IncidentRow) -> list[str]:
        ended = now if row.is_open else row.incident.end or row.incident.start
        return [name for name, span in _SPANS.items() if now - ended <= span]

    choices = {
        "time": Choice[IncidentRow]("Any time", spans, list(_SPANS)),
        "state": Choice[IncidentRow]("Any state", lambda row: [row.mark.text]),
        "type": Choice[IncidentRow]("Any type", lambda row: [label(row.incident.type)]),
        "job": Choice[IncidentRow]("Any job", lambda row: [row.incident.workload.name]),
        "node": Choice[IncidentRow]("Any node", lambda row: [row.incident.node or ""]),
        "cause": Choice[IncidentRow]("Any cause", lambda row: [row.cause]),
    }
    return Listing(
        "incidents",
        rows,
        _text,
        query,
        size,
        orders={
            "time": lambda row: row.incident.start,
            "type": lambda row: label(row.incident.type),
            "job": lambda row: row.incident.workload.name,
            "node": lambda row: row.incident.node,
            "cause": lambda row: row.cause or None,
            "lasted": lambda row: row.seconds(now),
        },
        falling=("time", "lasted"),
        choices={} if of_one_job else choices,
    )


def _text(row: IncidentRow) -> str:
    incident = row.incident
    about = incident.id, label(incident.type), row.cause, row.headline, incident.verdict, incident.node or ""
    return " ".join((row.namespace, row.job, *about, str(incident.gpu.id if incident.gpu else "")))


def find_incident(watches: Iterable[Json], name: str) -> tuple[str, Incident] | None:
    """With the name of its watch."""
    for watch in watches:
        with suppress(ValidationError):
            status = WatchStatus.model_validate(watch.get("status") or {}, extra="ignore")
            if found := next((incident for incident in status.incidents or () if incident.id == name), None):
                return watch["metadata"]["name"], found
    return None


def stored_incident(fields: Json) -> Incident | None:
    """None for one that is damaged, as by a time with no zone."""
    with suppress(ValidationError):
        incident = Incident.model_validate(fields, extra="ignore")
        return incident if incident.start.tzinfo and (incident.end or incident.start).tzinfo else None
    return None


def line_of(place: CodePlace | Where) -> str:
    return str(place.where)
