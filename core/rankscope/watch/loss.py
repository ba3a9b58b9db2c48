"""What a watched job loses now, and what that figure rests on. No I/O."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from rankscope import thresholds
from rankscope.api.status import CodePlace, FindingEntry, Status
from rankscope.api.watch import TOTAL_LOSSES, Incident, IncidentType, JobLoss, LossBasis, Resolution
from rankscope.messages.phrases import duration, percent
from rankscope.messages.wording import clip
from rankscope.records.analysis import FindingType
from rankscope.records.outcomes import Outcome
from rankscope.run.decisions.status import moment
from rankscope.watch import causes
from rankscope.watch.job import WatchedJob
from rankscope.watch.ledger import StepLoss
from rankscope.watch.sampled import MAX_SHARE, Line, losses_among

_WHAT = {
    LossBasis.STEPS: "steps that had become slower",
    LossBasis.ARRIVALS: "waiting for a rank that is late",
    LossBasis.LOADER: "waiting for batches (an upper bound)",
}
_NO_LOSS = {FindingType.REGRESSION, FindingType.HANG, FindingType.CRASH}  # the first is the sum of the others


@dataclass(frozen=True)
class Reading:
    """What a finished ProfileSession says of the job that it captured."""

    loss: JobLoss  # with the step under the profiler
    pods: Sequence[str]  # a few that it captured, which tell the job
    matched: int
    parts: Sequence[StepLoss]  # of the loss


def reading_of(session: str, status: Status) -> Reading | None:
    if not (status.has_ended and status.step_micros and status.window and status.pods):
        return None
    findings = [finding for finding in status.findings or () if finding.share and finding.type not in _NO_LOSS]
    # A status without the job's loss has shares that may overlap, and the job loses at least the largest.
    lost = min(status.lost_share or max((finding.share or 0 for finding in findings), default=0), MAX_SHARE)
    about: dict[str, Any] = {"message": "the capture found no loss"}
    if first := next(iter(findings), None):
        has_more = len(findings) > 1 and percent(lost) != percent(first.share or 0)
        in_all = f"; with the other findings, {percent(lost)} is lost" if has_more else ""
        message = clip(first.message, 300 - len(in_all)) + in_all
        about = {"message": message, "rank": first.rank, "node": first.node, "where": first.where}
    loss = JobLoss(
        share=lost,
        basis=LossBasis.CAPTURE,
        time=status.window.start,
        session=session,
        url=status.url,
        step_micros=status.step_micros,
        **about,
    )
    pods = [result.pod for result in status.results or () if result.outcome is Outcome.CAPTURED]
    return Reading(loss, pods[:4], status.pods.matched, list(_parts_of(lost, findings)))


def _parts_of(lost: float, findings: Sequence[FindingEntry]) -> Iterator[StepLoss]:
    """The shares in an earlier release's status may overlap, so each finding gets what the larger ones leave."""
    for finding in findings:
        if (share := min(finding.share or 0, lost)) > 0:
            lost -= share
            line = finding.where.frame if finding.where else None
            facts = finding.type, finding.cause, finding.reason, finding.role, finding.rank, line and line.where
            name = "/".join(map(str, facts))
            message, advice = clip(finding.message, 300), clip(finding.next_step, 300)
            yield StepLoss(message, line, finding.rank, share, 0, finding=name, advice=advice)
    if findings and lost > 0:
        yield StepLoss("a capture's smaller losses", None, None, lost, 0, finding="Others")


def take_captures(job: WatchedJob, by_pod: Mapping[str, Reading], now: float) -> None:
    take_the_latest(job, (by_pod.get(pod.member.pod or "") for pod in job.pods.values()) if by_pod else (), now)


def take_the_latest(job: WatchedJob, found: Iterable[Reading | None], now: float) -> None:
    """Note the latest capture of the whole job, with the step that the job had just before it."""
    since = job.capture.time.timestamp() if job.capture else 0
    newer = [reading for reading in found if reading and reading.loss.time.timestamp() >= since]
    whole = (reading for reading in newer if reading.matched >= len(job.training(now)))
    if not (latest := max(whole, key=lambda reading: reading.loss.time, default=None)):
        return
    if (loss := latest.loss).time.timestamp() == since:  # after a failover, the status had only its sum
        job.capture_losses = latest.parts
        return
    if not (current := job.timeline.step_seconds()):
        return
    profiled = (loss.step_micros or 0) / 1e6
    step = job.timeline.step_seconds(before=loss.time.timestamp())
    if step := step or (
        current if 1 / thresholds.PROFILED_STEP < profiled / current < thresholds.PROFILED_STEP else None
    ):
        job.capture = loss.model_copy(update={"step_micros": max(1, round(step * 1e6))})
        job.capture_losses = latest.parts


def judge(job: WatchedJob, incidents: Sequence[Incident], now: float) -> None:
    """Note what it loses, for its status and for its ledger."""
    if not job.training(now):
        job.loss = job.loss if job.loss and job.loss.basis is LossBasis.SAMPLES else None
        return
    changed_at = _changed_at(incidents)
    lines = losses_among(job.sampled.since(max(job.restarted_at, changed_at), job.peers_of_the_lead) or ())
    job.loss = loss = _loss_of(job, incidents, lines, now)
    if loss and (loss.basis is LossBasis.SAMPLES or _show_more(lines, loss)):
        losses = [
            StepLoss(line.describe(), line.place.frame, line.rank, line.place.share, changed_at) for line in lines
        ]
    elif loss and loss.share and loss.basis is LossBasis.CAPTURE:
        # After a failover only the sum is known, if the ProfileSession has been deleted.
        whole = StepLoss(f"all that a capture found: {loss.message}", None, None, loss.share, 0, finding="All")
        losses = [replace(part, since=changed_at) for part in job.capture_losses or [whole]]
    elif loss and loss.share:
        where = loss.where.frame if loss.where else None
        losses = [StepLoss(_WHAT.get(loss.basis, loss.message), where, loss.rank, loss.share, changed_at)]
    else:
        losses = []
    if loss and loss.share == 1:  # that time is no step's
        return
    if losses or changed_at not in job.books.step_losses or _was_withdrawn(incidents, changed_at):
        job.books.loses(changed_at, losses, now)
    else:
        job.books.loses_nothing(now)


def _was_withdrawn(incidents: Sequence[Incident], start: float) -> bool:
    return any(
        incident.resolution is Resolution.WITHDRAWN and incident.start.timestamp() == start for incident in incidents
    )


def _changed_at(incidents: Sequence[Incident]) -> float:
    """When the step last did."""
    slow = (incident for incident in incidents if incident.type in (IncidentType.SLOWDOWN, IncidentType.STRAGGLER))
    changes = (incident.end if incident.resolution is Resolution.RECOVERED else incident.start for incident in slow)
    return max((change.timestamp() for change in changes if change), default=0)


def _loss_of(job: WatchedJob, incidents: Sequence[Incident], lines: Sequence[Line], now: float) -> JobLoss | None:
    """Other figures are more exact than the samples' own, which then only add the line.

    Only the largest line counts. Samples cannot tell whether the others are losses or the job's work, and the report
    lists each of them.
    """
    loss = _measured(job, incidents, now)
    if not lines or (loss and loss.basis is LossBasis.CAPTURE) or job.is_idle(now):
        return loss
    first, share = lines[0], lines[0].place.share
    where = CodePlace.of(first.place.where)
    if loss and not _show_more([first], loss):
        is_the_same = loss.share < 1 and first.rank in (None, loss.rank) and first.place.share >= loss.share / 2
        is_the_same &= loss.basis is not LossBasis.STEPS and (loss.basis is LossBasis.LOADER) == (first.rank is None)
        return loss.model_copy(update={"where": where}) if is_the_same and not loss.where else loss
    about: dict[str, Any] = {
        "rank": first.rank,
        "node": None if first.rank is None else job.place_of(first.rank)[1],
        "where": where,
    }
    told_at = moment(int(job.sampled.told_at))
    return JobLoss(share=round(share, 3), message=first.describe(), basis=LossBasis.SAMPLES, time=told_at, **about)


def _show_more(lines: Sequence[Line], loss: JobLoss) -> bool:
    if not lines or loss.basis is LossBasis.CAPTURE:
        return False
    share = min(sum(line.place.share for line in lines), MAX_SHARE)
    return loss.share < share - 2 * lines[0].error - thresholds.LINE_LOSS


def _measured(job: WatchedJob, incidents: Sequence[Incident], now: float) -> JobLoss | None:
    """A capture names the line, and knows what the GPU hides. So it goes first, while the job is as it was then."""
    incidents = [incident for incident in incidents if incident.end is None or incident.end.timestamp() >= job.started]
    going_on = (incident for incident in incidents if incident.end is None)
    if total := next((incident for incident in going_on if incident.type in TOTAL_LOSSES), None):
        return _of_an_incident(total, 1, LossBasis.STEPS, moment(int(now)))
    if not (step := job.timeline.step_seconds()) or job.is_idle(now):
        return None
    found = list(_estimates(job, incidents, step, now))
    found += _loading(job, step, now, explained=max((loss.share for loss in found), default=0))
    if (capture := job.capture) and _still_holds(capture, job, incidents, step):
        is_overtaken = any(incident.end is None and incident.start > capture.time for incident in incidents)
        if not is_overtaken and step * 1e6 <= (capture.step_micros or 0) * (1 + 2 * thresholds.SAME_STEP):
            # A slowdown has shown its own size, also where the capture could not explain all of it.
            shares = [loss.share for loss in found if loss.basis is LossBasis.STEPS]
            if capture.share >= max(shares, default=0) / 2:
                return capture
        found += [capture] if capture.share else []
    return max(found, key=lambda loss: loss.share, default=None)


def _still_holds(capture: JobLoss, job: WatchedJob, incidents: Sequence[Incident], step: float) -> bool:
    has_recovered = any(
        incident.resolution in (Resolution.RECOVERED, Resolution.SUPERSEDED)
        and incident.start <= capture.time <= incident.end
        for incident in incidents
        if incident.end
    )
    is_quicker = step * 1e6 < (capture.step_micros or 0) * (1 - max(capture.share / 2, thresholds.SAME_STEP))
    is_of_the_past = has_recovered or capture.time.timestamp() < job.started or causes.is_cleared(job, capture.rank)
    return not (is_of_the_past or is_quicker)


def _of_an_incident(incident: Incident, share: float, basis: LossBasis, time: datetime) -> JobLoss:
    about = {"rank": incident.rank, "node": incident.node, "where": incident.where}
    return JobLoss.model_validate(
        {
            "share": round(share, 3),
            "message": clip(incident.verdict, 300),
            "basis": basis,
            "time": time,
            **about,
        }
    )


def _estimates(job: WatchedJob, incidents: Sequence[Incident], step: float, now: float) -> Iterator[JobLoss]:
    for incident in incidents:
        if (
            incident.before_micros
            and incident.during_micros
            and incident.resolution in (None, Resolution.BECAME_NORMAL)
        ):
            # The step is a median, which a loss that comes in pauses does not move.
            is_in_pauses = (
                incident.recovery is not None
                and incident.recovery.with_pauses
                and step * 1e6 < incident.before_micros * (1 + thresholds.SAME_STEP)
            )
            share = 1 - incident.before_micros / (incident.during_micros if is_in_pauses else step * 1e6)
            if share > (0 if incident.end is None else thresholds.SAME_STEP / 2):
                yield _of_a_slowdown(job, incident, min(share, MAX_SHARE), now)
        elif (
            incident.end is None
            and incident.seemed_late is not None
            and (late := job.lateness.seconds_of(incident.seemed_late, step))
        ):
            share = min(late / step, MAX_SHARE)
            yield _of_an_incident(incident, share, LossBasis.ARRIVALS, incident.explained_at or moment(int(now)))


def _of_a_slowdown(job: WatchedJob, incident: Incident, share: float, now: float) -> JobLoss:
    """The share is always that of the present. The cause is too, unless it carries the time of its capture."""
    is_explained = incident.explained_at is not None or incident.cause is not None
    behind = causes.behind_a_slowdown(job, incident)
    if is_explained and not (behind and causes.is_cleared(job, incident.rank, incident.cause)):
        return _of_an_incident(incident, share, LossBasis.STEPS, incident.explained_at or incident.start)
    before = incident.before_micros or 0
    message = f"a step takes {duration(before / (1 - share))}, against {duration(before)} before the slowdown"
    loss = JobLoss(share=round(share, 3), message=message, basis=LossBasis.STEPS, time=moment(int(now)))
    if incident.where and not is_explained:  # by the samples
        loss = loss.model_copy(update={"where": incident.where})
    if not behind:
        return loss
    about = {"rank": behind[0].rank, "node": job.place_of(behind[0].rank)[1]}
    return loss.model_copy(update={"message": clip(f"{message}; {causes.clause(job, behind, now)}", 300), **about})


def _loading(job: WatchedJob, step: float, now: float, explained: float) -> Iterator[JobLoss]:
    """An incident of about the same size is taken for the same loss, and it can name the rank and the node."""
    pulses = (pod.pulse for pod in job.training(now) if pod.pulse)
    share = min(max((pulse.loader_wait for pulse in pulses), default=0), MAX_SHARE)
    if share >= explained + thresholds.LOADER_LOSS:
        message = f"waiting for batches costs up to {percent(share)} of a step of {duration(step * 1e6)}"
        yield JobLoss(share=share, message=message, basis=LossBasis.LOADER, time=moment(int(now)))
