"""What `rankscope run` tells the user. All of it goes to standard error, since standard output is the command's."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rankscope.api.status import ConditionType, PodResult, Status
from rankscope.api.watch import Incident
from rankscope.errors import UserError
from rankscope.messages.problems import without_advice, without_first_problem
from rankscope.messages.text import join, render
from rankscope.messages.voices import STANDALONE
from rankscope.messages.wording import count, plain, sentence, some
from rankscope.records.analysis import Finding
from rankscope.records.outcomes import Outcome
from rankscope.storage.location import REPORT
from rankscope_cli.capture.result_text import warning_lines
from rankscope_cli.output.findings import breakdown_lines, finding_lines

_IN_THE_LOGS = {Outcome.UNREACHABLE, Outcome.ERROR}


def say(*lines: str) -> None:
    """In one write, so that it is not mixed with the command's output. A closed standard error is no failure."""
    with suppress(OSError, ValueError, AttributeError):
        sys.stderr.write("".join(f"rankscope: {plain(line)}".rstrip() + "\n" for line in lines))
        sys.stderr.flush()


def cause_of(error: BaseException | None) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}."
    return str(error) if isinstance(error, UserError) else f"Rankscope failed with {error!r}."


def _cause(result: PodResult) -> str:
    return render(without_advice(result.text), STANDALONE)


def _message(status: Status) -> str:
    """Without any one pod's part, which is told apart."""
    ready = status.condition(ConditionType.READY)
    return render(without_first_problem(ready.text), STANDALONE) if ready else ""


def _problems(status: Status, logs: Path) -> Iterator[str]:
    by_outcome = defaultdict(list)
    for result in status.results or ():
        if result.outcome and result.outcome.is_problem:
            by_outcome[result.outcome].append(result)
    for outcome, results in by_outcome.items():
        log = f"See the agents' logs in {logs}." if outcome in _IN_THE_LOGS else None
        yield render(join(f"  {outcome}: {some(result.pod for result in results)}.", results[0].text, log), STANDALONE)
    yield from warning_lines(status.results or (), STANDALONE)


def tell_result(status: Status, folder: Path, log: Path) -> None:
    lines = [f"{status.phase}: {_message(status)}", *_problems(status, log.parent)]
    if status.verdict:
        lines.append(f"Verdict: {status.verdict}")
    details = *finding_lines(status.verdict or "", status.findings or (), STANDALONE), *breakdown_lines(status)
    lines += (line.text for line in details if line.text)
    lines += (f"Note: {render(note, STANDALONE)}" for note in status.note_texts)
    say(*lines, *([f"Report: {folder / REPORT}"] if status.report else ()))


def tell_crash(crash: Finding) -> None:
    details = finding_lines(crash.message, [crash], STANDALONE)
    say(f"Verdict: {crash.message}", *(line.text for line in details if line.text))


def tell_watched(incidents: Sequence[Incident], folder: Path) -> None:
    """At the end, since the job's output has buried them."""
    told = [incident for incident in incidents if not incident.was_a_false_alarm]
    if not told:
        withdrawn = f", apart from {len(incidents)} that it withdrew" if incidents else ""
        return say(f"The watch saw no incident{withdrawn}.")
    lines = (
        f"  {incident.start.astimezone():%H:%M:%S} {incident.type}: {incident.verdict}"
        for incident in reversed(told[:5])
    )
    return say(f"The watch saw {count(len(told), 'incident')}. The reports are in {folder / 'incidents'}", *lines)


def tell_follower(status: Status, folder: Path) -> None:
    where = f"The leading node printed the result, and the report is {folder / REPORT}."
    say(f"{status.phase}. {where if status.report else 'The leading node printed the cause.'}")


def remind(status: Status, folder: Path) -> None:
    """At the end of a job whose output has buried the result."""
    say(f"The capture found: {sentence(status.verdict or '')} See {folder / REPORT}")


def _first_obstacle(status: Status | None, *ignored: Outcome) -> str:
    results = (status.results or ()) if status else ()
    return next(
        (f" {result.pod}: {_cause(result)}" for result in results if result.outcome not in (None, *ignored)), ""
    )


def tell_waiting(status: Status, expected: int | None) -> None:
    joined = status.pods.matched if status.pods else 0
    missing = f" {joined} of {expected} nodes have joined; if the others do not share --out, give --nodes {joined}."
    obstacles = (missing if joined < (expected or 0) else "") + _first_obstacle(status)
    say(f"Still waiting to capture.{obstacles or f' {_message(status)}'}")


def tell_not_training(pause_seconds: float, verdict: str | None = None) -> None:
    again = f"No rank was training in the window: the job is starting, or hung. Trying again in {pause_seconds:.0f} s."
    say(again, *([f"If it is hung: {verdict}"] if verdict else []))


def tell_unfinished(status: Status | None) -> None:
    # An agent that is stopped with its command is no obstacle.
    say(f"The command ended before a capture began.{_first_obstacle(status, Outcome.UNREACHABLE)}")
