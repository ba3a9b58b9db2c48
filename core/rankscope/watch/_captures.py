"""When an incident may be captured, and by what ProfileSession. No I/O."""

from collections.abc import Sequence

from rankscope import durations
from rankscope._standstill import GLANCE_SECONDS
from rankscope.api.watch import CaptureRecord, Incident, IncidentType, WatchSpec
from rankscope.cluster import Json

DAY_SECONDS = 86400.0
_DEFAULT_SECONDS, _LONG_SECONDS, _MOST_SECONDS = 5, 30, 120


def obstacle(spec: WatchSpec, incident: Incident, earlier: Sequence[CaptureRecord], now: float) -> str | None:
    """A sentence on why it is not captured now."""
    for_hang = incident.type is IncidentType.HANG
    alike = [one for one in earlier if one.workload == incident.workload and bool(one.for_hang) == for_hang]
    times = [at for one in alike if (at := one.time.timestamp()) > now - DAY_SECONDS]
    if len(times) >= spec.captures_per_day:
        return f"It is not captured: spec.capturesPerDay allows a job {spec.captures_per_day}."
    if not for_hang and times and now < max(times) + durations.seconds(spec.cooldown):
        return f"It is not captured within {spec.cooldown} of the job's last capture (spec.cooldown)."
    return None


def session_spec(spec: WatchSpec, incident: Incident, pause_every: float | None) -> Json:
    template = spec.template.spec
    fields = template.as_json()
    # A job's pods are all there by now, so one that does not answer is not waited for.
    target: Json = {"workload": incident.workload.as_json(), "minPods": 1, "timeout": "15s"}
    window = fields.pop("window", {}) | {"delay": "0s"}
    most_pods = fields.pop("maxPods", None)
    if incident.type is IncidentType.HANG:
        # The probes answer with stacks, and start no profiler. py-spy can add those of a rank that holds the GIL.
        pyspy = {name: one for name, one in fields.get("collectors", {}).items() if name == "pyspy"}
        window = {"delay": "0s", "warmup": "0s", "duration": f"{GLANCE_SECONDS}s"}
        target["timeout"] = "30s" if pyspy else "3s"
        return fields | {"target": target, "window": window, "collectors": {"torch": {}} | pyspy}
    if pause_every and not window.keys() & {"duration", "steps"}:
        # The bound on a trace's memory still holds. Past it the probe's samples go on, and they name the line.
        seconds = min(round(2.5 * pause_every + 1), _MOST_SECONDS)
        if seconds > _DEFAULT_SECONDS:
            window |= {"duration": f"{seconds}s"} | ({"allowLong": True} if seconds > _LONG_SECONDS else {})
    return fields | {"target": target | ({"maxPods": most_pods} if most_pods else {}), "window": window}
