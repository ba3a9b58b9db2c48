"""What `rankscope run` tells the user. All of it goes to standard error, since standard output is the command's."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rankscope.api.status import ConditionType, PodResult, Status
from rankscope.api.watch import Incident, Resolution
from rankscope.errors import UserError
from rankscope.messages.wording import count, some
from rankscope.records.outcomes import Outcome
from rankscope.storage.location import REPORT
from rankscope_cli.capture.flags import in_flags
from rankscope_cli.output.findings import breakdown_lines, finding_lines
from rankscope_cli.output.terminal import plain

_WORDS = {
    r"\bThe pod was deleted, or (ended|its job ended),": "The command ended",
    r" Add it to the image\.": "",
    r"\bpod(s?)\b(?![-/])": r"node\1",
    r"\bPod(s?)\b": r"Node\1",
    r"\bsidecar\b": "agent",
    r"\bcontroller\b": "leading node",
    r"\bbucket\b(?!/)": "folder",
}
_LOG = "See the agents' logs in {logs}."
# In place of the advice that is about a cluster.
_ADVICE = {
    Outcome.UNREACHABLE: f"Check that all nodes share --out. {_LOG}",
    Outcome.NO_PROCESS: "Check that the command imports torch 2.3 or later here, and keeps the KINETO_* variables.",
    Outcome.NOT_PREPARED: "See that collector's page in docs/collectors.",
    Outcome.CONFLICT: "Rankscope never overrides the job's own profiling setup.",
    Outcome.FORBIDDEN: "py-spy needs root, or kernel.yama.ptrace_scope set to 0.",
    Outcome.NO_SPACE: "Shorten the window, turn off options such as --stacks, or set TMPDIR to a larger disk.",
    Outcome.POD_GONE: "Lower --delay, or shorten the window.",
    Outcome.PROCESS_GONE: "If the job finished in the window, lower --delay or shorten the window.",
    Outcome.UNREADABLE: "Run the trainer as the same user as rankscope.",
    Outcome.UPLOAD_FAILED: "Check that --out has room, and that every node may write to it.",
    Outcome.ERROR: f"This is a fault in Rankscope. {_LOG}",
}


def say(*lines: str) -> None:
    """In one write, so that it is not mixed with the command's output. A closed standard error is no failure."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write("".join(f"rankscope: {plain(line)}".rstrip() + "\n" for line in lines))
        sys.stderr.flush()


def cause_of(error: BaseException | None) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}."
    return str(error) if isinstance(error, UserError) else f"Rankscope failed with {error!r}."


def without_a_cluster(text: str) -> str:
    """The engine speaks of pods, sidecars and fields."""
    text = in_flags(text)
    for phrase, replacement in _WORDS.items():
        text = re.sub(phrase, replacement, text)
    return text


def _cause(result: PodResult) -> str:
    message = result.message or ""
    return without_a_cluster(result.outcome.what_happened(message) if result.outcome else message)


def _message(status: Status) -> str:
    """Without any one pod's part, which is told apart."""
    ready = status.condition(ConditionType.READY)
    message = ready.message if ready else ""
    for result in status.results or ():
        message = message.replace(f" {result.pod}: {result.message}", "")
    return without_a_cluster(message)


def _problems(status: Status, logs: Path) -> Iterator[str]:
    by_outcome = defaultdict(list)
    for result in status.results or ():
        if result.outcome and result.outcome.is_problem:
            by_outcome[result.outcome].append(result)
    for outcome, results in by_outcome.items():
        advice = _ADVICE[outcome].format(logs=logs) if outcome in _ADVICE else without_a_cluster(outcome.explain())
        yield f"  {outcome}: {some(result.pod for result in results)}. {_cause(results[0])} {advice}"
    captured = (result.message or "" for result in status.results or () if result.outcome is Outcome.CAPTURED)
    for warning in dict.fromkeys(re.sub(r"^Delivered [^.]*\. ?", "", message) for message in captured):
        if warning:
            yield f"  Warning: {without_a_cluster(warning)}"


def tell_result(status: Status, folder: Path, log: Path) -> None:
    lines = [f"{status.phase}: {_message(status)}", *_problems(status, log.parent)]
    if status.verdict:
        lines.append(f"Verdict: {in_flags(status.verdict)}")
    details = *finding_lines(status.verdict or "", status.findings or ()), *breakdown_lines(status)
    lines += (in_flags(line.text) for line in details if line.text)
    lines += (f"Note: {without_a_cluster(note)}" for note in status.notes or ())
    say(*lines, *([f"Report: {folder / REPORT}"] if status.report else ()))


def tell_watched(incidents: Sequence[Incident], folder: Path) -> None:
    """At the end, since the job's output has buried them."""
    told = [one for one in incidents if one.resolution is not Resolution.WITHDRAWN]
    if not told:
        return say("The watch saw no incident.")
    lines = (f"  {one.start.astimezone():%H:%M:%S} {one.type}: {one.verdict}" for one in reversed(told[:5]))
    return say(f"The watch saw {count(len(told), 'incident')}. The reports are in {folder / 'incidents'}", *lines)


def tell_follower(status: Status, folder: Path) -> None:
    where = f"The leading node printed the result, and the report is {folder / REPORT}."
    say(f"{status.phase}. {where if status.report else 'The leading node printed the cause.'}")


def remind(status: Status, folder: Path) -> None:
    """At the end of a job whose output has buried the result."""
    say(f"The capture found: {in_flags(status.verdict or '').removesuffix('.')}. See {folder / REPORT}")


def _first_obstacle(status: Status | None, *ignored: Outcome) -> str:
    results = (status.results or ()) if status else ()
    return next(
        (f" {result.pod}: {_cause(result)}" for result in results if result.outcome not in (None, *ignored)), ""
    )


def tell_waiting(status: Status, expected: int | None) -> None:
    joined = status.pods.matched if status.pods else 0
    missing = f" {joined} of {expected} nodes have joined; if the others do not share --out, give --nodes {joined}."
    obstacles = (missing if joined < (expected or 0) else "") + _first_obstacle(status)
    ready = status.condition(ConditionType.READY)
    say(f"Still waiting to capture.{obstacles or (f' {in_flags(ready.message)}' if ready else '')}")


def tell_not_training(pause_seconds: float, verdict: str | None = None) -> None:
    again = f"No rank was training in the window: the job is starting, or hung. Trying again in {pause_seconds:.0f} s."
    say(again, *([f"If it is hung: {verdict}"] if verdict else []))


def tell_unfinished(status: Status | None) -> None:
    # An agent that is stopped with its command is no obstacle.
    say(f"The command ended before a capture began.{_first_obstacle(status, Outcome.UNREACHABLE)}")
