"""What the user reads when a run has ended or stalls, or when they stop following it. No I/O."""

from collections import defaultdict
from collections.abc import Iterator

from rankscope.api.status import ConditionType, Phase, PodResult
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.sessions import TAKE_UP_SECONDS, Session
from rankscope.client.targets.naming import reference
from rankscope.messages.wording import some
from rankscope.records.outcomes import BUCKET_IS_AWAY, Outcome
from rankscope_cli.capture.flags import in_flags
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
            message = message.replace(f" {result.pod}: {result.message}", "")  # it is told below, with its like
    yield Line(f"{session.phase}: {in_flags(message)}", _STYLES.get(session.phase))
    for outcome, pods in problems.items():
        yield Line(f"  {outcome}: {some(pod.pod for pod in pods)}. {in_flags(pods[0].message or '')}")
    for warning in dict.fromkeys(_warning(result) for result in results if result.outcome is Outcome.CAPTURED):
        if warning:
            yield Line(f"  Warning: {in_flags(warning)}")

    if status.verdict:
        yield Line()
        yield Line(f"Verdict: {in_flags(status.verdict)}", "bold")
        lines = finding_lines(status.verdict, status.findings or [])
        yield from (Line(in_flags(line.text), line.style) for line in lines)
        yield from breakdown_lines(status)
        yield from (Line(f"Note: {in_flags(note)}") for note in status.notes or ())

    target = reference(session.target) + kube.flags
    if Outcome.NOT_INJECTED in problems and "pyspy" not in session.body["spec"].get("collectors", {}):
        yield from (Line(), Line(f"Python stacks need no sidecar and no restart: rankscope capture {target} --pyspy"))
    elif BUCKET_IS_AWAY in message:
        return
    elif problems.keys() & _WORTH_A_DOCTOR or (session.phase is Phase.FAILED and not status.url):
        yield from (Line(), Line(f"To find the broken link: rankscope doctor {target}"))


def _warning(result: PodResult) -> str:
    """What a pod that delivered everything has to say besides."""
    message = result.message or ""
    return message.partition(". ")[2] if message.startswith("Delivered ") else message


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
