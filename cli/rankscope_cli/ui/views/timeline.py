"""What a job's time line draws, as static/timeline.js takes it. Times are Unix seconds."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from urllib.parse import quote

from rankscope.api.job_report import JobReport
from rankscope.api.watch import IncidentType, JobState, StepSeries
from rankscope.client.fleet import FleetJob
from rankscope.cluster import Json
from rankscope.messages.labels import label
from rankscope.messages.phrases import lasting
from rankscope.records.job_history import JobHistory, StepSpan
from rankscope_cli.ui.views.heat import Blame, heat_of
from rankscope_cli.ui.views.incidents import IncidentRow

_MAX_INCIDENTS = 500
_GIB = 2**30
_OF_LATENESS = IncidentType.SLOWDOWN, IncidentType.STRAGGLER  # which the heat map shows by its shades


def timeline_of(
    job: FleetJob,
    stored: tuple[JobReport, JobHistory] | None,
    incidents: Sequence[IncidentRow],
    home: str,
    now: datetime,
) -> Json | None:
    """The status adds the steps since the job was last stored. None if nothing is known to have happened."""
    report, history = stored or (None, JobHistory())
    steps = [*history.steps, *_latest_steps(job.status.steps, history.steps[-1].end if history.steps else 0)]
    if not (steps or history.phases):
        return None
    ends = [series[-1].end for series in (steps, history.phases) if series]
    is_over = job.status.state in (JobState.ENDED, JobState.CRASHED) or job.is_stale(now.timestamp())
    since = min(series[0].start for series in (steps, history.phases) if series)
    until = max(*ends, since + 1, 0 if is_over else now.timestamp())
    own = [row for row in incidents if row.incident.start.timestamp() + row.seconds(now) >= since][:_MAX_INCIDENTS]
    spans = [
        (
            start := min(row.incident.start.timestamp(), until),
            min(start + row.seconds(now), until),
            f"{label(row.incident.type)}. {row.headline}",
            f"{home}/incidents/{quote(row.incident.id, safe='')}",
        )
        for row in own
    ]
    blames = [
        Blame(start, end, link, incident.rank, incident.node or "", incident.role or "")
        for (start, end, _, link), incident in zip(spans, (row.incident for row in own), strict=True)
        if incident.rank is not None and incident.type not in _OF_LATENESS
    ]
    return {
        "since": since,
        "until": until,
        "steps": [(span.start, span.end, span.mean, span.longest) for span in steps],
        "phases": [(stretch.start, stretch.end, stretch.parts) for stretch in history.phases],
        "captures": history.captures,
        "restarts": [
            (restart.time.timestamp(), f"Restart, which cost {lasting(restart.seconds)}")
            for restart in (report.restarts if report else ())
        ],
        "incidents": spans,
        "heat": heat_of(history, blames),
        "readings": [
            (
                read.start,
                read.end,
                read.host_bytes / _GIB,
                read.device_bytes / _GIB,
                read.celsius,
                read.clock_mhz,
                read.faulty_gpus,
            )
            for read in history.readings
        ],
    }


def _latest_steps(series: StepSeries | None, after: float) -> Iterator[StepSpan]:
    for end, micros in series.points if series else ():
        if series and micros and end > after:
            yield StepSpan(max(end - series.interval_seconds, after), end, micros / 1e6, 1, 0)
