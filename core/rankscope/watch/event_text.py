"""What an Event, or a terminal, says of an incident. No I/O."""

from rankscope.api.watch import Incident, Resolution
from rankscope.messages.wording import clip
from rankscope.storage.location import REPORT

_ENDINGS = {
    Resolution.RECOVERED: "the job has recovered",
    Resolution.BECAME_NORMAL: "it has lasted so long that it now counts as the job's normal",
    Resolution.JOB_ENDED: "the job has ended",
    Resolution.JOB_LEFT: "the job goes on, but this watch no longer covers it",
    Resolution.SUPERSEDED: "its cause has gone, but the job is still slow for another reason",
}


def news(incident: Incident, stage: str) -> tuple[bool, str, str]:
    """Whether it is a warning, its reason, and its message."""
    job = f"{incident.workload.kind} {incident.workload.name}"
    where = f" Report: {incident.url}{REPORT}" if incident.url else ""
    if stage == "Ended" and incident.end:
        seconds = (incident.end - incident.start).total_seconds()
        how = _ENDINGS.get(incident.resolution or Resolution.RECOVERED, clip(incident.verdict, 400).removesuffix("."))
        reason = "Withdrawn" if incident.resolution is Resolution.WITHDRAWN else "Ended"
        return False, f"{incident.type}{reason}", f"{job}: after {seconds:,.0f} s, {how}.{where}"
    text = " ".join(filter(None, [f"{job}: {incident.verdict.removesuffix('.')}.", incident.note]))
    return True, incident.type, clip(text, max(200, 1000 - len(where))) + where
