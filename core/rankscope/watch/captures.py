"""When an incident may be captured, and by what ProfileSession. No I/O."""

from collections.abc import Iterable, Sequence

from rankscope import durations
from rankscope.api.watch import CaptureRecord, CaptureState, Incident, IncidentType, JobName, WatchSpec
from rankscope.cluster import Json
from rankscope.messages import about_watches
from rankscope.messages.text import Text
from rankscope.records.hang_state import SHORT_WINDOW_SECONDS
from rankscope.run.decisions.status import moment
from rankscope.watch.cases import Case
from rankscope.watch.job import WatchedJob

DAY_SECONDS = 86400.0
_DEFAULT_SECONDS, _LONG_SECONDS, _MAX_SECONDS = 5, 30, 120
_AT_ONCE = 4  # of one watch. Slow storage can make every job slow in the same second.
_SURVEY_SECONDS = 30.0  # after any capture of the watch


def obstacle(spec: WatchSpec, incident: Incident, earlier: Sequence[CaptureRecord], now: float) -> Text | None:
    """A sentence on why it is not captured now."""
    for_hang = incident.type is IncidentType.HANG
    alike = [record for record in earlier if record.workload == incident.workload and bool(record.for_hang) == for_hang]
    times = [at for record in alike if (at := record.time.timestamp()) > now - DAY_SECONDS]
    if len(times) >= spec.captures_per_day:
        return about_watches.NO_CAPTURES_LEFT(captures=spec.captures_per_day)
    last = max((record.time.timestamp() for record in alike if not record.is_survey), default=None)
    if not for_hang and last and now < last + durations.seconds(spec.cooldown):
        return about_watches.IN_COOLDOWN(cooldown=spec.cooldown)
    return None


def start_due(
    spec: WatchSpec, cases: Sequence[Case], earlier: Sequence[CaptureRecord], now: float
) -> list[CaptureRecord]:
    """Mark the captures that may begin now as running. `cases` has the latest first."""
    running, begun = (
        [case.incident for case in cases if case.incident.capture is CaptureState.RUNNING],
        list[CaptureRecord](),
    )
    stuck = {case.incident.workload for case in cases if case.is_open and case.incident.type is IncidentType.HANG}
    for case in reversed(cases):
        if (incident := case.incident).capture is not CaptureState.WAITING:
            continue
        if case.is_bucket_away or now < case.capture_after:
            continue
        is_hang, busy = incident.type is IncidentType.HANG, stuck | {incident.workload for incident in running}
        if cause := obstacle(spec, incident, [*earlier, *begun], now):
            case.change(note=cause)
        elif is_hang or (len(running) < _AT_ONCE and incident.workload not in busy):
            session = f"{incident.id}-{incident.failed_captures + 1}" if incident.failed_captures else incident.id
            case.change(capture=CaptureState.RUNNING, session=session, note=None)
            case.capture_began = now
            running.append(incident)
            begun.append(CaptureRecord(workload=incident.workload, time=moment(now), for_hang=is_hang or None))
    return begun


def without_unused(cases: Sequence[Case], earlier: Sequence[CaptureRecord]) -> list[CaptureRecord]:
    kept = list(earlier)
    for case in (case for case in cases if case.is_capture_unused):
        case.is_capture_unused = False
        kind = case.incident.workload, case.incident.type is IncidentType.HANG, None
        if alike := [record for record in kept if (record.workload, bool(record.for_hang), record.is_survey) == kind]:
            kept.remove(alike[-1])
    return kept


def next_survey(
    spec: WatchSpec, jobs: Iterable[WatchedJob], cases: Sequence[Case], earlier: Sequence[CaptureRecord], now: float
) -> WatchedJob | None:
    """One that has learnt its step, has no incident, and has not been captured since it started."""
    if not spec.survey or (earlier and now - earlier[-1].time.timestamp() < _SURVEY_SECONDS):
        return None
    unwell = {case.incident.workload for case in cases if case.is_open}
    for job in jobs:
        if job.is_surveyed or job.name in unwell or not (job.step_changes.knows_the_normal and job.training(now)):
            continue
        times = [record.time for record in earlier if record.workload == job.name]
        known = [*times, job.capture.time] if job.capture else times
        if len(times) < spec.captures_per_day and all(time.timestamp() < job.started for time in known):
            return job
    return None


def session_spec(spec: WatchSpec, incident: Incident, pause_every: float | None) -> Json:
    return spec_for(spec, incident.workload, incident.type is IncidentType.HANG, pause_every)


def spec_for(spec: WatchSpec, job: JobName, for_hang: bool = False, pause_every: float | None = None) -> Json:
    template = spec.template.spec
    fields = template.as_json()
    # A job's pods are all there by now, so one that does not answer is not waited for.
    target: Json = {"workload": job.as_json(), "minPods": 1, "timeout": "15s"}
    window = fields.pop("window", {}) | {"delay": "0s"}
    max_pods = fields.pop("maxPods", None)
    if for_hang:
        # The probes answer with stacks, and start no profiler. py-spy can add those of a rank that holds the GIL.
        pyspy = {name: result for name, result in fields.get("collectors", {}).items() if name == "pyspy"}
        window = {"delay": "0s", "warmup": "0s", "duration": f"{SHORT_WINDOW_SECONDS}s"}
        target["timeout"] = "30s" if pyspy else "3s"
        return fields | {"target": target, "window": window, "collectors": {"torch": {}} | pyspy}
    if pause_every and not window.keys() & {"duration", "steps"}:
        # The bound on a trace's memory still holds. Past it the probe's samples go on, and they name the line.
        seconds = min(round(2.5 * pause_every + 1), _MAX_SECONDS)
        if seconds > _DEFAULT_SECONDS:
            window |= {"duration": f"{seconds}s"} | ({"allowLong": True} if seconds > _LONG_SECONDS else {})
    return fields | {"target": target | ({"maxPods": max_pods} if max_pods else {}), "window": window}
