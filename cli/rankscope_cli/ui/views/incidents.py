"""Incidents, as the status or the bucket tells them."""

from collections.abc import Iterable
from contextlib import suppress

from pydantic import ValidationError

from rankscope.api.status import CodePlace
from rankscope.api.watch import Incident, Resolution, WatchStatus
from rankscope.cluster import Json
from rankscope.records.frame import Where
from rankscope_cli.ui.views.badges import Badge, Tone

INCIDENT_FILES = "_"  # in the address of a file, it leads a watch's name; no ProfileSession's name begins so

_ENDINGS = {
    Resolution.RECOVERED: "Recovered",
    Resolution.WITHDRAWN: "Withdrawn",
    Resolution.BECAME_NORMAL: "Became normal",
    Resolution.JOB_ENDED: "Job ended",
    Resolution.JOB_LEFT: "Job left the watch",
}


def find_incident(watches: Iterable[Json], name: str) -> tuple[str, Incident] | None:
    """With the name of its watch."""
    for watch in watches:
        with suppress(ValidationError):
            status = WatchStatus.model_validate(watch.get("status") or {}, extra="ignore")
            if found := next((incident for incident in status.incidents or () if incident.id == name), None):
                return watch["metadata"]["name"], found
    return None


def stored_incident(fields: Json) -> Incident | None:
    with suppress(ValidationError):
        return Incident.model_validate(fields, extra="ignore")
    return None


def incident_mark(incident: Incident, is_stale: bool = False) -> Badge:
    if incident.end is None:
        return Badge("Stale, was open", Tone.STALE) if is_stale else Badge("Open", Tone.BAD)
    resolution = incident.resolution
    return Badge(_ENDINGS.get(resolution, resolution) if resolution else "Ended", Tone.QUIET)


def lasted(incident: Incident) -> str:
    if incident.end is None or (seconds := (incident.end - incident.start).total_seconds()) < 1:
        return ""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def line_of(place: CodePlace | Where) -> str:
    return str(place.where)
