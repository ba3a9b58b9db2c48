"""How far a run has come, and each of its pods."""

import re
from dataclasses import dataclass
from datetime import datetime

from rankscope import durations
from rankscope.api.status import ConditionType, Phase, Reason
from rankscope.client.kube.sessions import TAKE_UP_SECONDS
from rankscope.messages import about_pods
from rankscope.messages.text import Text, render
from rankscope.messages.voices import PAGE
from rankscope.messages.wording import count
from rankscope.records.outcomes import Outcome
from rankscope.storage.manifest import Manifest
from rankscope_cli.ui.views.badges import Badge, Tone
from rankscope_cli.ui.views.runs import Run

_STAGES = {Phase.PENDING: "Find the pods", Phase.CAPTURING: "Capture", Phase.UPLOADING: "Upload and diagnose"}
_USUAL_WAIT_SECONDS = 30
_USUAL_TAKE_UP_SECONDS = 3
_TOLD_BY_THE_MARK = (about_pods.POD_READY, about_pods.POD_CAPTURING, about_pods.POD_UPLOADING)
_WHILE_STARTING = {Outcome.UNREACHABLE, Outcome.NO_PROCESS, Outcome.TOO_YOUNG}


@dataclass(frozen=True)
class Stage:
    title: str
    done: float | None  # from 0 to 1; None if it is under way, and nobody knows how far
    is_current: bool


@dataclass(frozen=True)
class PodRow:
    pod: str
    node: str
    mark: Badge
    message: str


def stages(run: Run, now: datetime) -> list[Stage]:
    if run.phase not in _STAGES:
        return []
    at = list(_STAGES).index(run.phase)
    return [
        Stage(title, _share_done(run, now) if place == at else float(place < at), place == at)
        for place, title in enumerate(_STAGES.values())
    ]


def _share_done(run: Run, now: datetime) -> float | None:
    window, pods = run.status.window, run.status.pods
    if run.phase is Phase.CAPTURING and window and window.end and window.start <= now < window.end:
        return (now - window.start) / (window.end - window.start)
    if run.phase is Phase.UPLOADING and pods and 0 < pods.captured < pods.selected:
        return pods.captured / pods.selected
    return None


def _age(run: Run, now: datetime) -> float:
    return (now - run.began).total_seconds()


def may_be_unattended(run: Run, now: datetime) -> bool:
    return run.is_live and _age(run, now) > _USUAL_TAKE_UP_SECONDS


def is_overdue(run: Run, now: datetime) -> bool:
    """Whether a controller would have written more by now."""
    window, ready = run.status.window, run.status.condition(ConditionType.READY)
    if not run.is_live or run.waits_for_the_bucket:
        return False
    if run.is_new:
        return _age(run, now) > TAKE_UP_SECONDS
    if run.phase is Phase.CAPTURING and window and window.end:
        return (now - window.end).total_seconds() > 2 * TAKE_UP_SECONDS
    if run.target and ready and ready.reason == Reason.WAITING_FOR_PODS:
        return _age(run, now) > durations.seconds(run.target.timeout) + 6 * TAKE_UP_SECONDS
    return False


def answer(run: Run, now: datetime) -> str:
    return "The controller does not answer. The run's page says why." if is_overdue(run, now) else run.answer


def tally(run: Run) -> str:
    if (pods := run.status.pods) is None or not pods.matched:
        return ""
    if run.phase is Phase.PENDING:
        return f"{count(pods.matched, 'pod')} found"
    if run.phase is Phase.CAPTURING and not pods.captured:
        return f"{pods.selected:,} of {count(pods.matched, 'pod')} asked"
    return f"{pods.captured:,} of {count(pods.matched, 'pod')} delivered"


def pod_outcomes(run: Run, manifest: Manifest | None, now: datetime) -> list[PodRow]:
    """Those with problems first. The status lists only some pods of a large job, and the manifest all."""
    found: list[tuple[str, str | None, Outcome | None, Text]]
    if manifest:
        found = [(pod.pod, pod.node, pod.outcome, pod.text) for pod in manifest.pods]
    else:
        found = [(pod.pod, pod.node, pod.outcome, pod.text) for pod in run.status.results or ()]
    rows = []
    for pod, node, outcome, message in found:
        mark = _mark(outcome, run)
        is_early = outcome is Outcome.TOO_YOUNG or _age(run, now) < _USUAL_WAIT_SECONDS
        if run.phase is Phase.PENDING and outcome in _WHILE_STARTING and is_early:
            mark, message = Badge("Starting", Tone.BUSY), Text()  # a pod that starts looks broken for a while
        rows.append(PodRow(pod, node or "", mark, render(message.without(*_TOLD_BY_THE_MARK), PAGE)))
    return sorted(rows, key=lambda row: row.mark.tone not in (Tone.BAD, Tone.WARNING))


def _mark(outcome: Outcome | None, run: Run) -> Badge:
    if outcome is None:
        return Badge("Ready", Tone.BUSY) if run.phase is Phase.PENDING else run.phase_mark
    words = re.sub(r"(?<=.)([A-Z])", r" \1", outcome).capitalize()
    if outcome.is_problem:
        return Badge(words, Tone.WARNING if run.phase is Phase.PENDING else Tone.BAD)  # it may still recover
    return Badge(words, Tone.GOOD if outcome is Outcome.CAPTURED else Tone.QUIET)


def outcome_text(row: PodRow) -> str:
    return f"{row.pod} {row.node} {row.mark.text}"
