"""What the user reads when a run has ended or stalls, or when they stop following it. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rankscope.api.status import ConditionType, Phase, PodResult
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.sessions import TAKE_UP_SECONDS, Session
from rankscope.client.targets.naming import reference
from rankscope.messages import about_pods, about_storage
from rankscope.messages.problems import without_first_problem
from rankscope.messages.text import render
from rankscope.messages.voices import COMMAND_LINE, Voice
from rankscope.messages.wording import some
from rankscope.records.outcomes import Outcome
from rankscope_cli.output.findings import Line, breakdown_lines, finding_lines

_EXIT_CODES = {Phase.SUCCEEDED: 0, Phase.FAILED: 1, Phase.PARTIALLY_SUCCEEDED: 3}

_STYLES = {Phase.SUCCEEDED: "green", Phase.PARTIALLY_SUCCEEDED: "yellow", Phase.FAILED: "bold red"}
_WORTH_A_DOCTOR = {Outcome.UNREACHABLE, Outcome.NO_PROCESS, Outcome.UPLOAD_FAILED, Outcome.NOT_RUNNING}


def exit_code(session: Session) -> int:
    """In a phase of a later release, a run that delivered something counts as a partial success."""
    ready = session.status.condition(ConditionType.READY)
    return _EXIT_CODES.get(session.phase, 3 if ready and ready.status == "True" else 1)


def result_lines(session: Session, kube: KubeOptions) -> Iterator[Line]:
    status, message = session.status, session.message
    results = status.results or []
    problems: dict[Outcome, list[PodResult]] = defaultdict(list)
    for result in results:
        if result.outcome and result.outcome.is_problem:
            problems[result.outcome].append(result)
    yield Line(f"{session.phase}: {render(without_first_problem(message), COMMAND_LINE)}", _STYLES.get(session.phase))
    for outcome, pods in problems.items():
        yield Line(f"  {outcome}: {some(pod.pod for pod in pods)}. {render(pods[0].text, COMMAND_LINE)}")
    yield from map(Line, warning_lines(results, COMMAND_LINE))

    if status.verdict:
        yield Line()
        yield Line(f"Verdict: {status.verdict}", "bold")
        yield from finding_lines(status.verdict, status.findings or [], COMMAND_LINE)
        yield from breakdown_lines(status)
        yield from (Line(f"Note: {render(note, COMMAND_LINE)}") for note in status.note_texts)

    target = reference(session.target) + kube.flags
    if Outcome.NOT_INJECTED in problems and "pyspy" not in session.body["spec"].get("collectors", {}):
        yield from (Line(), Line(f"Python stacks need no sidecar and no restart: rankscope capture {target} --pyspy"))
    elif message.has(about_storage.BUCKET_UNAVAILABLE):
        return
    elif problems.keys() & _WORTH_A_DOCTOR or (session.phase is Phase.FAILED and not status.url):
        yield from (Line(), Line(f"To find the broken link: rankscope doctor {target}"))


def warning_lines(results: Sequence[PodResult], voice: Voice) -> list[str]:
    """What the pods that delivered everything have to say besides."""
    captured = [result for result in results if result.outcome is Outcome.CAPTURED]
    # With no codes, as from an older controller, a warning cannot be told from the ranks that a message lists.
    uncoded = [result for result in captured if result.ranks and not result.message_parts]
    warnings = (
        render(result.text.without(about_pods.DELIVERED), voice) for result in captured if result not in uncoded
    )
    lines = [f"  Warning: {warning}" for warning in dict.fromkeys(warnings) if warning]
    longest = max(uncoded, key=lambda result: len(result.message or ""), default=None)
    return [*lines, f"  {longest.pod}: {longest.text}"] if longest else lines


def overdue(session: Session, unchanged_for: float) -> str | None:
    """Only the controller writes the status, so without one it stands still."""
    window = session.status.window
    if not session.is_taken_up:
        is_next_in_line = session.status.run is not None and not session.status.has_ended
        return "Nobody has taken it up." if unchanged_for > TAKE_UP_SECONDS and not is_next_in_line else None
    if session.waits_for_the_bucket:  # the status names the cause, and stands still until that is over
        return None
    if session.phase is Phase.CAPTURING and window and window.end:
        is_late = unchanged_for > (window.end - window.start).total_seconds() + 2 * TAKE_UP_SECONDS
        return "The window is over, and the status has not moved." if is_late else None
    if session.phase in (Phase.CAPTURING, Phase.UPLOADING) and unchanged_for > 60:
        return "The status has not moved for a minute. Slow steps and large traces can take longer."
    return None


def left_running(session: Session, kube: KubeOptions) -> str:
    """What goes on in the cluster without this command."""
    name, flags = session.name, kube.flags
    if session.has_ended:
        return f"The ProfileSession {name} has ended; nothing goes on.\n  Fetch it:  rankscope get {name}{flags}"
    again = f"  Follow it: rankscope capture prof/{name}{flags}"
    if session.phase is Phase.PENDING:
        return (
            f"The ProfileSession {name} stays in the cluster. It had not begun, and captures as soon as the pods are "
            f"ready, waiting up to {session.target.timeout} for them.\n{again}\n"
            f"  Cancel it: kubectl delete prof/{name}{flags}"
        )
    doing = "A window that has been set cannot be cancelled; it ends by itself, and the pods upload"
    if session.phase is Phase.UPLOADING:
        doing = "Its window is over, and the pods are uploading"
    return f"The ProfileSession {name} goes on in the cluster. {doing} to {session.status.url}\n{again}"
