"""ProfileSessions, as a researcher reads them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from pydantic import ValidationError

from rankscope.api.spec import Spec
from rankscope.api.status import Phase, PodCounts, RunRecord, Status
from rankscope.api.target import Target, WorkloadKind
from rankscope.client.fetch.places import RunName
from rankscope.client.kube.sessions import Session
from rankscope.client.targets.inventory import Entry
from rankscope.client.targets.naming import reference
from rankscope.cluster import Json
from rankscope.errors import UserError
from rankscope.messages.labels import label
from rankscope.messages.text import render
from rankscope.messages.voices import PAGE
from rankscope.messages.wording import count
from rankscope.records.analysis import Analysis
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import DEFAULT_SECONDS
from rankscope.run.decisions.status import of_analysis
from rankscope.storage.manifest import Manifest
from rankscope_cli.ui.views.badges import Badge, Tone

_MARKS = {
    Phase.PENDING: Badge("Waiting", Tone.BUSY),
    Phase.CAPTURING: Badge("Capturing", Tone.BUSY),
    Phase.UPLOADING: Badge("Uploading", Tone.BUSY),
    Phase.SUCCEEDED: Badge("Succeeded", Tone.GOOD),
    Phase.PARTIALLY_SUCCEEDED: Badge("Partly succeeded", Tone.WARNING),
    Phase.FAILED: Badge("Failed", Tone.BAD),
}
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)
_COLLECTORS = {"pyspy": "CPU (py-spy)", "torch": "GPU (torch)", "nsys": "GPU (Nsight)", "ascend": "NPU (Ascend)"}


@dataclass(frozen=True)
class Run:
    name: str
    began: datetime
    profilers: str
    window: str
    target: Target | None  # None if only a newer Rankscope can read it
    phase: Phase | None  # likewise
    message: str
    status: Status  # empty until the controller has taken up the present spec
    waits_for_the_bucket: bool = False
    is_new: bool = False  # True if no controller has ever written its status
    is_stored: bool = False  # True if only the bucket has it

    @property
    def address(self) -> str:
        return f"{self.name}/{self.id}" if self.is_stored else self.name

    @property
    def mark(self) -> Badge:
        if self.waits_for_the_bucket:
            return Badge("Waiting for the bucket", Tone.WARNING)
        return self.phase_mark

    @property
    def phase_mark(self) -> Badge:
        return (
            _MARKS.get(self.phase, Badge(label(self.phase), Tone.QUIET)) if self.phase else Badge("Unknown", Tone.QUIET)
        )

    @property
    def id(self) -> str:
        """A run that asked no pod has a folder, and no record."""
        return self.status.run.id if self.status.run else folder_name(self.status.url)

    @property
    def is_live(self) -> bool:
        if self.is_stored:
            return False
        return self.phase is not None and not self.phase.is_final and (self.phase.is_known or not self.status.has_ended)

    @property
    def answer(self) -> str:
        return self.status.verdict if self.status.verdict and self.phase is not Phase.FAILED else self.message

    @property
    def workload(self) -> str | None:
        return reference(self.target) if self.target and self.target.workload else None

    @property
    def is_comparable(self) -> bool:
        return self.status.has_ended and bool(self.status.step_micros)


def folder_name(url: str | None) -> str:
    return (url or "").rstrip("/").rpartition("/")[2]


def _asked(spec: Json) -> tuple[str, str]:
    """The profilers and the window."""
    window = spec.get("window") or {}
    span = count(window["steps"], "step") if "steps" in window else window.get("duration", f"{DEFAULT_SECONDS:g}s")
    return ", ".join(_COLLECTORS.get(name, name) for name in spec.get("collectors") or ["torch"]), span


def run_view(session: Session) -> Run:
    profilers, span = _asked(session.body["spec"])
    created = datetime.fromisoformat(session.body["metadata"]["creationTimestamp"])
    try:
        target, status = session.target, session.status if session.is_taken_up else Status()
    except (UserError, ValidationError):
        message = "It is from a newer Rankscope. Upgrade this command."
        return Run(session.name, created, profilers, span, None, None, message, Status())
    began = status.requested_at or created
    message = render(session.message, PAGE)
    run = Run(session.name, began, profilers, span, target, session.phase, message, status)
    return replace(run, waits_for_the_bucket=session.waits_for_the_bucket, is_new=session.status.phase is None)


def unread_view(run: RunName, message: str) -> Run:
    """Of a run in the bucket, from the name of its folder."""
    status = Status(run=RunRecord(id=run.id, plan_sha256=""))
    return Run(run.name, run.began or _LONG_AGO, "", "", None, None, message, status, is_stored=True)


def stored_view(run: RunName, manifest: Manifest, analysis: Analysis | None) -> Run:
    view, phase = unread_view(run, render(manifest.text, PAGE)), Phase(manifest.phase)
    captured = sum(pod.outcome is Outcome.CAPTURED for pod in manifest.pods)
    fields = {
        "phase": phase,
        "verdict": manifest.verdict,
        "pods": PodCounts(matched=len(manifest.pods), captured=captured),
        "ranks": sum(len(pod.ranks) for pod in manifest.pods),
        **(of_analysis(analysis, None) if analysis else {}),
    }
    view = replace(view, phase=phase, status=view.status.model_copy(update=fields))
    try:
        spec = Spec.model_validate(manifest.spec, extra="ignore")
    except ValidationError:
        return view
    profilers, span = _asked(spec.as_json())
    return replace(view, profilers=profilers, window=span, target=spec.target)


def past_runs(sessions: Iterable[Session]) -> list[Run]:
    """The newest first, without the doctor's checks."""
    return _newest_first(run_view(session) for session in sessions if not session.body["spec"].get("checkOnly"))


def runs_of(entry: Entry, runs: Iterable[Run]) -> list[Run]:
    """Those that named the workload, or one of its present pods, or whose selector takes some of them."""
    pods = {pod.metadata.name: pod.metadata.labels for pod in entry.all_pods}

    def concerns(target: Target) -> bool:
        if target.workload:
            is_its_pod = target.workload.kind is WorkloadKind.POD and target.workload.name in pods
            return is_its_pod or reference(target) == entry.reference
        return target.selector is not None and any(map(target.selector.matches, pods.values()))

    return [run for run in runs if run.target and concerns(run.target)]


def pair(ticked: Collection[str], runs: Sequence[Run]) -> tuple[str, str]:
    """Before and after, of the ticked addresses. Those of ProfileSessions must be among these runs."""
    stored = [unread_view(RunName(*address.split("/", 1)), "") for address in ticked if "/" in address]
    after, before, *_ = *(run.address for run in _newest_first([*runs, *stored]) if run.address in ticked), "", ""
    return before, after


def wrong_number_ticked(number: int) -> str:
    ticked = {0: "No run was", 1: "Only one run was"}.get(number, f"{number} runs were")
    return f"{ticked} ticked, and a comparison takes two. Choose them here."


def comparable(past: Sequence[Run], stored: Iterable[Run]) -> list[Run]:
    """With the stored runs that have not been read yet."""
    in_cluster = {(run.name, run.id) for run in past}
    runs = [*past, *(run for run in stored if (run.name, run.id) not in in_cluster)]
    return [run for run in _newest_first(runs) if run.is_comparable or (run.is_stored and run.phase is None)]


def _newest_first(runs: Iterable[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: (run.began, run.name), reverse=True)


def run_text(run: Run) -> str:
    return f"{run.name} {run.workload or run.target or ''} {run.profilers} {run.mark.text} {run.answer}"


def ago(then: datetime, now: datetime) -> str:
    seconds = int((now - then).total_seconds())
    for unit, length in ("day", 86400), ("hour", 3600), ("minute", 60):
        if seconds >= length:
            return f"{count(seconds // length, unit)} ago"
    return f"{seconds // 10 * 10} seconds ago" if seconds >= 10 else "just now"
