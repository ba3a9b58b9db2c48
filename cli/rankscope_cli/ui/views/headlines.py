"""An incident in one short line, from its fields: who, where, and what it costs."""

from rankscope.api.watch import Incident, IncidentType, Resolution
from rankscope.messages.labels import in_a_sentence
from rankscope.messages.phrases import IN_CAUSE, lasting, percent
from rankscope.messages.wording import capitalised, clip, count
from rankscope.records.analysis import Cause

_LONGEST = 160


def headline(incident: Incident) -> str:
    if (what := _what(incident)) is None:
        return clip(incident.verdict, _LONGEST)
    where = f", at {incident.where.where}" if incident.where else ""
    cost = "it was a false alarm" if incident.was_a_false_alarm else _cost(incident)
    return f"{capitalised(what)}{where}" + (f": {cost}" if cost else "")


def _what(incident: Incident) -> str | None:
    rank = None if incident.rank is None else " ".join(filter(None, [incident.role, f"rank {incident.rank}"]))
    why = incident.exception or in_a_sentence(incident.reason or "")
    because = f" ({why})" if why else ""
    phase = f" {IN_CAUSE[incident.cause]}" if incident.cause in IN_CAUSE and incident.cause is not Cause.UNKNOWN else ""
    match incident.type:
        case IncidentType.SLOWDOWN | IncidentType.STRAGGLER:
            return f"{rank or 'the job'} is slow{because or phase}"
        case IncidentType.HANG if incident.resolution is Resolution.WITHDRAWN:
            return f"{rank or 'the job'} stood still"
        case IncidentType.HANG:
            return f"{rank or 'the job'} hangs{because}"
        case IncidentType.CRASH:
            return f"{rank or 'the job'} crashed{because}"
        case IncidentType.DEVICE_FAULT if incident.gpu:
            return f"GPU {incident.gpu.index}{f' of {rank}' if rank else ''} is at fault{because}"
        case IncidentType.MEMORY_GROWTH if incident.growth:
            return f"{rank or 'the job'} holds more and more {in_a_sentence(incident.growth.resource)}"
        case IncidentType.WASTED_STEPS:
            return f"steps teach nothing{because}"
    return None


def _cost(incident: Incident) -> str:
    if incident.resolution is Resolution.WITHDRAWN and incident.end:
        return f"it went on after {lasting((incident.end - incident.start).total_seconds())}"
    if incident.share:
        return f"costs {percent(incident.share)} of each step"
    if incident.before_micros and incident.during_micros:
        return f"steps take {percent(incident.during_micros / incident.before_micros - 1)} longer"
    if incident.growth and incident.growth.limit_at and incident.growth.seconds_left is not None:
        return f"{lasting(incident.growth.seconds_left)} were left until the limit"
    return count(incident.count, "time") if incident.count else ""
