"""An incident while it is being worked on, and each change that it can go through. No I/O."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from rankscope.api.gpu_readings import GpuReadings
from rankscope.api.message_parts import parts_of
from rankscope.api.status import CodePlace, ConditionType, FindingEntry, GpuName, Reason, Status
from rankscope.api.watch import CaptureState, Incident, IncidentType, JobName, Recovery, Resolution
from rankscope.diagnosis.crashes import EndedRank
from rankscope.messages import about_watches
from rankscope.messages.phrases import duration, percent
from rankscope.messages.text import Text, join
from rankscope.messages.wording import clip, count, sentence
from rankscope.records.analysis import Fault, Finding, FindingReason, FindingType
from rankscope.records.frame import Frame
from rankscope.records.outcomes import Outcome
from rankscope.run.decisions.status import moment
from rankscope.watch import repeats
from rankscope.watch.episode import Crash
from rankscope.watch.last_output import Output
from rankscope.watch.lateness import Late
from rankscope.watch.members import PodView
from rankscope.watch.roles import Roles
from rankscope.watch.step_changes import Slowdown

_MAX_VERDICT = 700
_AFTER_SECONDS = (15.0, 120.0)  # after its end, an incident's chart is drawn again with the steps since
_CAPTURE_AGAIN_SECONDS = 15.0  # times the number of captures that were lost, after the latest of them
# The findings that bear out an incident of each type. Any will do for a slowdown, which the steps have shown.
_CONFIRMING = {
    IncidentType.HANG: {FindingType.HANG},
    IncidentType.STRAGGLER: {FindingType.STRAGGLER, FindingType.STAGE_IMBALANCE},
}


def noted(note: Text | str | None) -> dict[str, Any]:
    """The fields of an incident that hold its note."""
    text = join(note).bounded(300)
    return {"note": str(text) or None, "note_parts": parts_of(text)}


@dataclass(eq=False)
class Case:
    incident: Incident
    findings: list[Finding] = field(default_factory=list)
    ended: list[EndedRank] = field(default_factory=list)
    output: Output | None = None  # of the rank at fault, in the first attempt that failed so
    output_asked_for: object = None  # the culprit for which the log was last read
    capture_report: str | None = None  # its URL
    pause_every: float | None = None
    capture_began: float = 0
    is_restored: bool = False  # from the status, so its file in the bucket knows more than it does
    store_at: list[float] = field(default_factory=list)  # when its files are to be written, the soonest first
    is_stored: bool = True  # or that was tried, since the last change
    is_bucket_away: bool = False  # by the last try
    capture_after: float = 0
    role_named_for: object = None
    gpu_read_for: object = None
    is_urgent: bool = False  # it names a rank, and its capture will take long
    is_capture_unused: bool = False  # its latest never reached the job, and so does not count against the budget

    @property
    def is_open(self) -> bool:
        return self.incident.end is None

    @property
    def start(self) -> float:
        return self.incident.start.timestamp()

    @property
    def stage(self) -> str | None:
        """What an Event would tell. It waits for a capture that takes seconds, since that gives the answer."""
        incident = self.incident
        if not self.is_stored:
            return None
        if incident.capture is CaptureState.RUNNING:
            return "Narrowed" if self.is_urgent and not incident.announced else None
        if incident.resolution and (incident.announced or incident.resolution is Resolution.WITHDRAWN):
            return "Ended"
        if incident.capture is CaptureState.DONE:
            return "Explained"
        is_narrowed = incident.type is IncidentType.SLOWDOWN and (incident.seemed_late is not None or incident.where)
        return "Narrowed" if is_narrowed else "Opened"

    @property
    def is_told(self) -> bool:
        return self.stage is not None and self.stage == self.incident.announced

    def change(self, **fields: Any) -> None:
        if "note" in fields:
            fields |= noted(fields["note"])
        if (changed := self.incident.model_copy(update=fields)) != self.incident:
            self.incident = changed
            self._store_again()

    def _store_again(self) -> None:
        self.is_stored, self.store_at = False, [0.0, *filter(None, self.store_at)]

    def blame(self, finding: Finding | None) -> None:
        if finding is None:
            return self.change(rank=None, pod=None, node=None, cause=None, gpu=None, share=None)
        self.change(
            rank=finding.rank,
            pod=finding.pod,
            node=finding.node,
            cause=finding.cause,
            reason=finding.reason,
            where=CodePlace.of(finding.where),
            gpu=GpuName.of(finding.gpu),
            share=finding.share,
        )
        if self.incident.type in (IncidentType.HANG, IncidentType.CRASH):
            fault = finding.fault or Fault.UNKNOWN
            self.change(fault=fault, retry_may_help=fault.retry_may_help)

    def name_the_role(self, roles: Roles) -> None:
        """Once for each rank that is blamed. Its finding or its ending tells which world the rank is of."""
        incident, culprit = self.incident, self.culprit
        own = (
            finding.role for finding in self.findings if (finding.rank, finding.pod) == (incident.rank, incident.pod)
        )
        blamed = (
            incident.rank,
            incident.pod,
            ended_as.name if (ended_as := culprit and culprit.ending.role) else next(own, None),
        )
        if blamed != self.role_named_for:
            name = None if incident.rank is None else roles.name_of(incident.rank, *blamed[1:])
            if name or not self.is_restored:
                self.change(role=name)
            self.role_named_for = blamed if name or not self.is_open or incident.rank is None else None

    def note_the_readings(self, pods: Iterable[PodView]) -> None:
        """Once for each GPU and reason that is blamed. A pod tells only of a GPU that has some trouble."""
        incident, culprit = self.incident, self.culprit
        if (blamed := (incident.pod, incident.gpu, incident.reason)) == self.gpu_read_for:
            return
        self.gpu_read_for, gpu = blamed, incident.gpu and incident.gpu.id
        own = (pod for pod in pods if gpu and (pod.member.pod, pod.member.node) == (incident.pod, incident.node))
        told = (read.health for pod in own for read in pod.gpus if read.gpu == gpu and self.is_open)
        health = gpu and ((culprit and culprit.ending.health) or next(told, None))
        if health or not gpu:
            self.change(readings=GpuReadings.of(health) if health else None)

    def close(self, at: float, resolution: Resolution, now: float, preface: str = "") -> None:
        verdict = clip(f"{preface}{self.incident.verdict}", _MAX_VERDICT)
        waited = self.incident.capture is CaptureState.WAITING
        self.change(end=moment(max(at, self.start)), resolution=resolution, verdict=verdict, recovery=None)
        self.change(**{"capture": None} if waited else {})
        self.store_at += (now + seconds for seconds in _AFTER_SECONDS)

    def captured(self, status: Status, now: float) -> None:
        """Its ProfileSession has ended."""
        incident, ready = self.incident, status.condition(ConditionType.READY)
        if _was_lost_on_its_way(status) and self.is_open:
            return self._capture_again(status, now)
        self.change(capture=CaptureState.DONE)
        if any(finding.type is FindingType.CRASH for finding in status.findings or ()):
            return self.change(note="The job crashed during the capture.")  # which is an incident of its own
        if not status.verdict:
            return self.change(note=join("The capture gave no answer.", ready.text if ready else None))
        self.findings, self.capture_report = list(map(_finding, status.findings or ())), status.report
        kinds = _CONFIRMING.get(incident.type)
        found = [
            finding
            for finding in self.findings
            if (finding.type in kinds if kinds else finding.type is not FindingType.REGRESSION)
        ]
        has_looked = incident.type is IncidentType.HANG or bool(status.step_micros)
        if kinds and not found and has_looked:
            self.blame(None)
            self.change(where=None)
            if self.is_open:
                self.change(verdict=clip(status.verdict, _MAX_VERDICT))
                self.close(now, Resolution.WITHDRAWN, now, "withdrawn, since the capture found otherwise: ")
        elif found or not (kinds or incident.seemed_late is not None):
            self.blame(found[0] if found else None)
            if not kinds and self.incident.rank != incident.seemed_late:
                self.change(seemed_late=None)
            preface = "withdrawn, since the job went on: " if incident.resolution is Resolution.WITHDRAWN else ""
            explained_at = status.window.start if status.window else moment(now)
            self.change(verdict=clip(preface + status.verdict, _MAX_VERDICT), explained_at=explained_at)
        else:
            self.change(note=join("The capture gave no answer:", status.verdict))

    def _capture_again(self, status: Status, now: float) -> None:
        failed = (self.incident.failed_captures or 0) + 1
        self.change(capture=CaptureState.WAITING, failed_captures=failed, note=about_watches.EVIDENCE_LOST())
        self.capture_after = now + _CAPTURE_AGAIN_SECONDS * failed
        self.is_capture_unused = not status.window

    def seems_late(self, late: Late, pod: str | None, node: str | None, clause: str) -> None:
        """For a slowdown, until a capture tells more."""
        known = self.incident.verdict
        verdict = clip(
            f"{sentence(known)} Now {clause}" if self.incident.explained_at else f"{known}; {clause}", _MAX_VERDICT
        )
        self.change(
            rank=late.rank, pod=pod, node=node, gpu=GpuName.of(late.gpu), seemed_late=late.rank, verdict=verdict
        )

    def narrow(self, line: Frame | None, clause: str) -> None:
        """Until a capture tells more."""
        verdict = clip(f"{self.incident.verdict}; {clause}", _MAX_VERDICT)
        self.change(where=CodePlace.of(line.where) if line else None, verdict=verdict)

    def crashed(self, crash: Crash) -> None:
        if crash.ended != self.ended:  # an exit code may come after the verdict
            self.ended = crash.ended
            self._store_again()
        self._explained_by(crash.finding)
        exception = self.culprit.ending.exception if self.culprit else None
        self.change(signature=repeats.signature(crash), exception=exception or None)
        self.went_on_until(crash.ended[-1].ending.at)

    def _explained_by(self, finding: Finding) -> None:
        output = self.output
        lacks_a_line = finding.reason is FindingReason.SIGNAL and not finding.where
        if lacks_a_line and output and output.where and output.rank == finding.rank:
            finding = replace(finding, message=f"{finding.message}; its log shows {output.where}", where=output.where)
        self.findings = [finding]
        self.blame(finding)
        self.change(verdict=clip(finding.message, _MAX_VERDICT))

    @property
    def culprit(self) -> EndedRank | None:
        blamed = self.incident.rank, self.incident.pod
        return next((rank for rank in self.ended if (rank.ending.rank, rank.pod) == blamed), None)

    def wrote(self, output: Output) -> None:
        self.output = output
        if self.incident.type is IncidentType.CRASH and self.findings:
            self._explained_by(self.findings[0])

    def went_on_until(self, at: float) -> None:
        self.change(end=max(moment(at), self.incident.end or moment(at)))


def _was_lost_on_its_way(status: Status) -> bool:
    ready = status.condition(ConditionType.READY)
    has_failed_uploads = any(result.outcome is Outcome.UPLOAD_FAILED for result in status.results or ())
    return (ready is not None and ready.reason == Reason.STORAGE_FAILED) or (has_failed_uploads and not status.findings)


def _finding(entry: FindingEntry) -> Finding:
    where, gpu = entry.where.where if entry.where else None, entry.gpu.id if entry.gpu else None
    about = entry.cause, entry.rank, entry.pod, entry.node, entry.reason, where
    return Finding(
        entry.type,
        entry.message,
        entry.evidence,
        entry.next_step,
        entry.share,
        *about,
        gpu=gpu,
        fault=entry.fault,
        role=entry.role,
    )


def name_for(watch: str, kind: str, job: JobName, start: float) -> str:
    """Another controller would choose the same."""
    mark = hashlib.sha256(f"{watch}/{job.kind}/{job.name}/{start:.3f}".encode()).hexdigest()[:4]
    return f"{job.name[:30].rstrip('.-')}-{kind.lower()}-{moment(start):%m%d-%H%M%S}-{mark}"


def new(watch: str, kind: IncidentType, job: JobName, start: float, verdict: str, **fields: Any) -> Case:
    name = name_for(watch, kind, job, start)
    incident = Incident(id=name, type=kind, workload=job, start=moment(start), verdict=verdict, **fields)
    return Case(incident, store_at=[0.0], is_stored=False)


def of_a_slowdown(watch: str, job: JobName, slowdown: Slowdown) -> Case:
    before, during = slowdown.before * 1e6, slowdown.during * 1e6
    verdict = (
        f"a step is {percent(during / before - 1)} slower than it was: {duration(during)}, against {duration(before)}"
    )
    if slowdown.pause_every and slowdown.pause_every > 2 * slowdown.during:
        verdict += f", through a pause about every {count(round(slowdown.pause_every / slowdown.during), 'step')}"
    case = new(
        watch,
        IncidentType.SLOWDOWN,
        job,
        slowdown.start,
        verdict,
        before_micros=max(1, round(before)),
        during_micros=round(during),
        recovery=Recovery(
            below_micros=round(slowdown.below * 1e6), blocks=slowdown.blocks, with_pauses=slowdown.with_pauses
        ),
        capture=CaptureState.WAITING,
    )
    case.pause_every = slowdown.pause_every
    return case


def slowdown_of(incident: Incident) -> Slowdown | None:
    """The reverse, for one that is open."""
    if not ((recovery := incident.recovery) and incident.before_micros and incident.during_micros):
        return None
    steps = incident.before_micros / 1e6, incident.during_micros / 1e6, recovery.below_micros / 1e6
    return Slowdown(incident.start.timestamp(), *steps, recovery.blocks, recovery.with_pauses)


def of_a_straggler(watch: str, job: JobName, late: Late, verdict: str, **fields: Any) -> Case:
    about = {"rank": late.rank, "cause": late.cause, "gpu": GpuName.of(late.gpu), **fields}
    kind = IncidentType.STRAGGLER
    return new(watch, kind, job, late.since, verdict, seemed_late=late.rank, capture=CaptureState.WAITING, **about)


def of_a_hang(watch: str, job: JobName, since: float) -> Case:
    verdict = "no rank makes progress"
    return new(watch, IncidentType.HANG, job, since, verdict, fault=Fault.UNKNOWN, capture=CaptureState.WAITING)


def of_a_crash(watch: str, job: JobName, crash: Crash) -> Case:
    case = new(watch, IncidentType.CRASH, job, crash.ended[0].ending.at, "")
    case.crashed(crash)
    return case
