"""What is stored of a job: job.json, the report that is drawn from it, and its history. No I/O."""

from contextlib import suppress

import msgspec

from rankscope.analysis.collected import File
from rankscope.analysis.lives import Job
from rankscope.api.job_report import JOB, JobReport, Price, Week
from rankscope.api.watch import JobName, JobStatus
from rankscope.records.job_history import HISTORY, JobHistory, Stretch
from rankscope.records.phases import TRAINING
from rankscope.run.decisions.status import moment
from rankscope.storage.location import REPORT
from rankscope.watch import advice, goodput, placement
from rankscope.watch.job_view import JobView
from rankscope.watch.ledger import JobLedger, as_shown

_LAST_KNOWN = ("step_micros", "throughput")
_SLACK_SECONDS = 60.0
_MAX_INCIDENTS = 100


def folder_of(job: JobName, created: float) -> str:
    """A workload that is made again under its name is another job."""
    return f"{job.name}.{job.kind.lower()}.{moment(created):%Y%m%d-%H%M%S}"


def time_of(ledger: JobLedger) -> dict[str, object]:
    """The fields of a job's status. The sums are rounded, so that the parts still add up."""
    shown, whole, so_far = as_shown(ledger.spent), {}, 0.0
    for part, (seconds, _) in shown.items():
        whole[part] = round(so_far + seconds) - round(so_far)
        so_far += seconds
    time = {part: spent for part, spent in whole.items() if spent}
    share = round(time.get(TRAINING, 0) / sum(time.values()), 3) if time else None
    hours = {part: own for part, spent in shown.items() if (own := _hours(spent[1]))}
    return {"time": time or None, "goodput": share, "gpu_hours": hours or None, "time_since": moment(ledger.since)}


def report_of(view: JobView, listed: JobStatus, namespace: str | None, price: Price | None, now: float) -> JobReport:
    job, ledger = view.job, goodput.at_present(view, now)
    earlier = job.books.stored.incidents if job.books.stored else []
    incidents = {incident.id: incident for incident in (*earlier, *(case.incident for case in view.cases()))}
    own = (incident for incident in incidents.values() if incident.start.timestamp() >= ledger.since)
    latest = sorted(own, key=lambda incident: incident.start, reverse=True)[:_MAX_INCIDENTS]
    saving, restarts = advice.checkpoints_of(ledger), advice.restarts_of(ledger, price, latest)
    return JobReport.model_validate(
        {
            **dict(listed),
            **time_of(ledger),
            # What it last was, once it no longer trains.
            **{name: getattr(listed, name) or getattr(job.books.stored, name, None) for name in _LAST_KNOWN},
            "steps": job.timeline.series(ledger.until),
            "namespace": namespace,
            "time_until": moment(ledger.until),
            "gpus": max(job.books.most_gpus, (job.books.stored and job.books.stored.gpus) or 0) or None,
            "price": price,
            "lines": advice.lines_of(ledger),
            "losses": advice.losses_of(ledger, price, saving),
            "restart_count": ledger.failures + bool(ledger.open_setback),
            "restarts": restarts,
            "checkpoints": saving,
            "incidents": latest,
            "weeks": {
                name: Week(
                    time={part: round(spent[0], 1) for part, spent in as_shown(week).items()},
                    gpu_hours={part: _hours(spent[1]) for part, spent in as_shown(week).items()},
                )
                for name, week in ledger.weeks.items()
            },
            "ledger": msgspec.to_builtins(goodput.to_store(view, now)),
        }
    )


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 4)


def history_of(view: JobView, now: float) -> JobHistory:
    job, phases = view.job, list(map(_as_shown, goodput.at_present(view, now).stretches))
    known = JobHistory(phases, captures=job.captured_spans, groups=placement.groups_of(job))
    return job.books.history.as_stored(known)


def _as_shown(stretch: Stretch) -> Stretch:
    shown = as_shown({part: (seconds, 0) for part, seconds in stretch.parts.items()})
    return Stretch(stretch.start, stretch.end, {part: round(seconds, 2) for part, (seconds, _) in shown.items()})


def read_history(body: bytes, since: float, now: float) -> JobHistory:
    """It is empty if the file is damaged, or is not of this job's time."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        history = msgspec.json.decode(body, type=JobHistory)
        ends = [series[-1].end for series in (history.steps, history.readings, history.lateness) if series]
        if all(since <= end < now + _SLACK_SECONDS for end in ends):
            return history
    return JobHistory()


def files_of(report: JobReport, history: JobHistory) -> dict[str, File]:
    return {
        HISTORY: (msgspec.json.encode(history), "application/json"),
        JOB: (msgspec.json.format(msgspec.json.encode(report.as_json())), "application/json"),
        REPORT: (Job.model_construct(**dict(report)).to_html().encode(), "text/html; charset=utf-8"),
    }


def read(body: bytes, since: float, now: float) -> tuple[JobReport, JobLedger] | None:
    """None for one that is damaged. Whoever may write to the bucket may have changed it."""
    with suppress(ValueError, msgspec.ValidationError):
        report = JobReport.model_validate_json(body, extra="ignore")
        ledger = msgspec.convert(report.ledger, JobLedger)
        adds_up = abs(sum(ledger.seconds.values()) - (ledger.until - ledger.since)) < _SLACK_SECONDS
        if adds_up and abs(ledger.since - since) < 1 and ledger.until < now + _SLACK_SECONDS:
            return report, ledger
    return None
