"""The watched jobs and the nodes at fault, for a terminal or a script."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from rankscope.api.watch import JobState, LossBasis
from rankscope.client.faulty_nodes import FaultyNode
from rankscope.client.fleet import CREATE_A_WATCH, Fleet, FleetJob, basis_of, reference
from rankscope.cluster import Json
from rankscope.messages.phrases import duration, percent
from rankscope.messages.wording import clip, count, plain, some
from rankscope_cli.output.terminal import tell

_LEGEND = (
    "GPU-H/DAY is what a job loses in a day at its present rate. A rank counts as one GPU. "
    "GOODPUT is the share of its whole life in steps that were kept: see rankscope report JOB."
)
_OF_ITS_LIFE = ("goodput", "time", "gpuHours", "url")


def _age(since: datetime, now: float) -> str:
    seconds = max(now - since.timestamp(), 0)
    unit, size = next((pair for pair in (("d", 86400), ("h", 3600), ("m", 60)) if seconds >= 2 * pair[1]), ("s", 1))
    return f"{seconds // size:.0f}{unit}"


def _hours(hours: float | None) -> str:
    return "-" if hours is None else f"{hours:,.{0 if hours >= 100 else 1}f}"


def _table(rows: Sequence[Sequence[str]]) -> str:
    """As kubectl does: one line for each row, however long, so that grep and awk work."""
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _largest_loss(job: FleetJob) -> str:
    if loss := job.status.loss:
        return loss.message + (f"; {job.degraded_by.verdict}" if job.degraded_by else "")
    incident = job.crash or job.degraded_by
    if incident is None:
        return job.status.note or "-"
    return incident.verdict + f" (fault: {incident.fault})" * (incident.retry_may_help is not None)


def _job_as_json(job: FleetJob, now: float) -> Json:
    status, loss = job.status, job.status.loss
    return {
        "namespace": job.namespace,
        "workload": status.workload.as_json(),
        "watch": job.watch,
        "state": status.state,
        "note": status.note,
        "gpus": job.gpus,
        "stepMicros": status.step_micros,
        **({"throughput": status.throughput.as_json()} if status.throughput else {}),
        **{key: value for key, value in status.as_json().items() if key in _OF_ITS_LIFE},
        "lostGpuHoursPerDay": None if (hours := job.lost_gpu_hours_per_day) is None else round(hours, 2),
        "loss": loss and loss.as_json() | {"ageSeconds": max(round(now - loss.time.timestamp()), 0)},
        "openIncidents": [incident.as_json() for incident in job.incidents if incident.end is None],
        "crash": job.crash and job.crash.as_json(),
        "updatedAt": job.updated_at and job.updated_at.isoformat().replace("+00:00", "Z"),
        "stale": job.is_stale(now),
    }


def _notes(fleet: Fleet, namespace: str | None, now: float) -> list[str]:
    where = f"the namespace {namespace}" if namespace else "any namespace"
    if not fleet.watches:
        elsewhere = " -A looks in all namespaces." if namespace else ""
        command = f"{CREATE_A_WATCH} -n {namespace or 'NAMESPACE'}"
        return [f"There is no ProfileWatch in {where}.{elsewhere} To create one: {command}"]
    if stale := [job.updated_at for job in fleet.jobs if job.updated_at and job.is_stale(now)]:
        silence = f"The controller has not written of {count(len(stale), 'job')} for {_age(max(stale), now)}"
        return [*map(str, fleet.notes), f"{silence}, so those figures are old. Run rankscope doctor."]
    if not fleet.jobs and not fleet.notes:
        when = "A job appears once it trains, if its pods were created with the label rankscope.dev/inject: enabled"
        return [f"No watched job trains in {where}. {when} on them or on their namespace."]
    return list(map(str, fleet.notes))


def jobs_table(fleet: Fleet, namespace: str | None, now: float) -> str:
    rows = [
        ["NAMESPACE", "JOB", "STATE", "GPUS", "STEP", "LOST", "GPU-H/DAY", "RESTS ON", "AGE", "GOODPUT", "LARGEST LOSS"]
    ]
    for job in fleet.jobs:
        status, loss = job.status, job.status.loss
        state = f"{status.state}?" if job.is_stale(now) else status.state
        step = duration(status.step_micros) if status.step_micros else "-"
        figures = (
            [percent(loss.share), _hours(job.lost_gpu_hours_per_day), basis_of(loss), _age(loss.time, now)]
            if loss
            else ["-"] * 4
        )
        rows.append(
            [
                job.namespace,
                reference(status.workload),
                state,
                str(job.gpus),
                step,
                *figures,
                "-" if status.goodput is None else percent(status.goodput),
                clip(_largest_loss(job), 200),
            ]
        )
    return _table([row[bool(namespace) :] for row in rows])


def _capture_command(job: FleetJob) -> str:
    return f"rankscope capture {reference(job.status.workload)} -n {job.namespace}"


def _hints(jobs: Sequence[FleetJob]) -> Iterator[str]:
    """For the rows that a watch will not explain by itself."""
    losses = [(job, job.status.loss) for job in jobs if job.status.loss and job.status.loss.share]
    if any(job.status.state is JobState.HEALTHY for job, _ in losses):
        yield "Healthy means that a job has no open incident. It can still lose time in every step."
    if waiting := next((job for job, loss in losses if loss.basis is LossBasis.LOADER), None):
        yield f"Loader waits are an upper bound. A capture measures the loss: {_capture_command(waiting)}"
    if unknown := next((job for job in jobs if job.gpus and not job.status.loss), None):
        yield f"A dash means that no loss has shown. Only a capture finds every kind: {_capture_command(unknown)}"


def show_jobs(fleet: Fleet, namespace: str | None, as_json: bool, now: float) -> None:
    """`namespace` is None for all of them."""
    notes = _notes(fleet, namespace, now)
    if as_json:
        return print(json.dumps({"jobs": [_job_as_json(job, now) for job in fleet.jobs], "notes": notes}, indent=2))
    if fleet.jobs:
        print(jobs_table(fleet, namespace, now))
        notes = [_LEGEND, *notes]
    for note in [*notes, *_hints([job for job in fleet.jobs if not job.is_stale(now)])]:
        tell(note)


def _node_as_json(node: FaultyNode) -> Json:
    faults = [
        {
            "namespace": fault.namespace,
            "job": fault.job,
            "type": fault.type,
            "rank": fault.rank,
            "time": fault.time.isoformat().replace("+00:00", "Z"),
            "open": fault.is_open,
            "message": fault.message,
            "source": fault.source,
        }
        for fault in node.faults
    ]
    hours = round(node.lost_gpu_hours_per_day, 2)
    return {"node": node.name, "jobs": node.jobs, "lostGpuHoursPerDay": hours, "faults": faults}


def show_nodes(nodes: Sequence[FaultyNode], fleet: Fleet, namespace: str | None, as_json: bool, now: float) -> None:
    notes = _notes(fleet, namespace, now) if fleet.jobs or not nodes else fleet.notes
    if as_json:
        return print(json.dumps({"nodes": list(map(_node_as_json, nodes)), "notes": notes}, indent=2))
    rows = [["NODE", "JOBS", "FAULTS", "GPU-H/DAY", "LAST", "IN", "LATEST FAULT"]]
    for node in nodes:
        kinds = ", ".join(
            f"{number} {kind}" for kind, number in Counter(fault.type for fault in node.faults).most_common()
        )
        last = "now" if any(fault.is_open for fault in node.faults) else _age(node.faults[0].time, now)
        about = last, some(node.jobs, 3), clip(node.faults[0].message, 200)
        rows.append([node.name, str(len(node.jobs)), kinds, _hours(node.lost_gpu_hours_per_day or None), *about])
    if nodes:
        print(_table(rows))
    source = "the incidents and ProfileSessions that the cluster still holds"
    advice = "One job's own code can put its node here. Suspect a node that several jobs blame."
    for note in [f"This rests on {source}. {advice}" if nodes else f"No node was at fault in {source}.", *notes]:
        tell(note)
