"""ProfileSessions, as a researcher reads them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from pydantic import ValidationError

from rankscope.api.status import Phase, Status
from rankscope.api.target import Target, WorkloadKind
from rankscope.client._kube.sessions import Session
from rankscope.client._targets.inventory import Entry
from rankscope.client._targets.naming import reference
from rankscope.errors import UserError
from rankscope.protocol import DEFAULT_SECONDS
from rankscope.wording import count
from rankscope_cli.ui.views.badges import Badge, Tone

_MARKS = {
    Phase.PENDING: Badge("Waiting", Tone.BUSY),
    Phase.CAPTURING: Badge("Capturing", Tone.BUSY),
    Phase.UPLOADING: Badge("Uploading", Tone.BUSY),
    Phase.SUCCEEDED: Badge("Succeeded", Tone.GOOD),
    Phase.PARTIALLY_SUCCEEDED: Badge("Partly succeeded", Tone.WARNING),
    Phase.FAILED: Badge("Failed", Tone.BAD),
}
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

    @property
    def mark(self) -> Badge:
        return _MARKS.get(self.phase, Badge(self.phase, Tone.QUIET)) if self.phase else Badge("Unknown", Tone.QUIET)

    @property
    def id(self) -> str:
        return self.status.run.id if self.status.run else ""

    @property
    def is_live(self) -> bool:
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


def for_the_page(advice: str) -> str:
    """The controller's advice is for someone with YAML. Here there is a button."""
    return advice.replace("change spec.runId to capture again", "profile it again")


def run_view(session: Session) -> Run:
    spec = session.body["spec"]
    window = spec.get("window") or {}
    span = count(window["steps"], "step") if "steps" in window else window.get("duration", f"{DEFAULT_SECONDS:g}s")
    profilers = ", ".join(_COLLECTORS.get(name, name) for name in spec.get("collectors") or ["torch"])
    created = datetime.fromisoformat(session.body["metadata"]["creationTimestamp"])
    try:
        target, status = session.target, session.status if session.is_taken_up else Status()
    except (UserError, ValidationError):
        message = "It is from a newer Rankscope. Upgrade this command."
        return Run(session.name, created, profilers, span, None, None, message, Status())
    began = status.requested_at or created
    return Run(session.name, began, profilers, span, target, session.phase, for_the_page(session.message), status)


def past_runs(sessions: Iterable[Session]) -> list[Run]:
    """The newest first, without the doctor's checks."""
    runs = (run_view(session) for session in sessions if not session.body["spec"].get("checkOnly"))
    return sorted(runs, key=lambda run: (run.began, run.name), reverse=True)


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
    """Before and after, of the ticked ones among these runs, which are the newest first."""
    after, before, *_ = *(run.name for run in runs if run.name in ticked), "", ""
    return before, after


def run_text(run: Run) -> str:
    return f"{run.name} {run.workload or run.target or ''} {run.profilers} {run.mark.text} {run.answer}"


def ago(then: datetime, now: datetime) -> str:
    seconds = int((now - then).total_seconds())
    for unit, length in ("day", 86400), ("hour", 3600), ("minute", 60):
        if seconds >= length:
            return f"{count(seconds // length, unit)} ago"
    return "just now"
