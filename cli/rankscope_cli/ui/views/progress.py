"""How far a run has come, and each of its pods."""

import re
from dataclasses import dataclass
from datetime import datetime

from rankscope.api.status import Phase
from rankscope.manifest import Manifest
from rankscope.outcomes import Outcome
from rankscope.wording import count
from rankscope_cli.ui.views.badges import Badge, Tone
from rankscope_cli.ui.views.runs import Run, for_the_page

_STAGES = {Phase.PENDING: "Find the pods", Phase.CAPTURING: "Capture", Phase.UPLOADING: "Upload and diagnose"}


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


def tally(run: Run) -> str:
    if (pods := run.status.pods) is None or not pods.matched:
        return ""
    if run.phase is Phase.PENDING:
        return f"{count(pods.matched, 'pod')} found"
    if run.phase is Phase.CAPTURING and not pods.captured:
        return f"{pods.selected:,} of {count(pods.matched, 'pod')} asked"
    return f"{pods.captured:,} of {count(pods.matched, 'pod')} delivered"


def pod_outcomes(run: Run, manifest: Manifest | None) -> list[PodRow]:
    """Those with problems first. The status lists only some pods of a large job, and the manifest all."""
    found: list[tuple[str, str | None, Outcome | None, str | None]]
    if manifest:
        found = [(pod.pod, pod.node, pod.outcome, pod.message) for pod in manifest.pods]
    else:
        found = [(pod.pod, pod.node, pod.outcome, pod.message) for pod in run.status.results or ()]
    rows = []
    for pod, node, outcome, message in found:
        mark = _mark(outcome, run)
        message = "" if message == f"{mark.text}." else for_the_page(message or "")
        rows.append(PodRow(pod, node or "", mark, message))
    return sorted(rows, key=lambda row: row.mark.tone not in (Tone.BAD, Tone.WARNING))


def _mark(outcome: Outcome | None, run: Run) -> Badge:
    if outcome is None:
        return Badge("Ready", Tone.BUSY) if run.phase is Phase.PENDING else run.mark
    words = re.sub(r"(?<=.)([A-Z])", r" \1", outcome).capitalize()
    if outcome.is_problem:
        return Badge(words, Tone.WARNING if run.phase is Phase.PENDING else Tone.BAD)  # it may still recover
    return Badge(words, Tone.GOOD if outcome is Outcome.CAPTURED else Tone.QUIET)


def outcome_text(row: PodRow) -> str:
    return f"{row.pod} {row.node} {row.mark.text}"
