"""What is stored of an incident: incident.json, and the report that is drawn from it. No I/O."""

import dataclasses
from contextlib import suppress
from typing import Any

import msgspec

from rankscope import report
from rankscope.analysis.collected import File
from rankscope.diagnosis.crashes import EndedRank, named, with_equal_stacks
from rankscope.messages.wording import capitalised
from rankscope.records.analysis import Analysis, Finding
from rankscope.records.base import Record
from rankscope.records.pulses import Steps
from rankscope.report import Section
from rankscope.report.step_chart import step_chart
from rankscope.storage.location import REPORT
from rankscope.watch.cases import Case
from rankscope.watch.last_output import Output
from rankscope.watch.timeline import Timeline

INCIDENT = "incident.json"
_BEFORE_SECONDS, _AFTER_SECONDS = 300.0, 130.0
_ENDINGS_STORED, _ENDINGS_SHOWN = 256, 24
_STORED_OF_A_GROUP, _GROUPS_SHOWN = 4, 6


class Stored(Record, frozen=True):
    """Fields are only ever added."""

    incident: dict[str, Any]  # as in the status
    findings: list[Finding] = []
    ended: list[EndedRank] = []
    capture_report: str | None = None
    steps: list[Steps] = []
    format_version: int = 1
    output: Output | None = None


def read(body: bytes) -> Stored | None:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(body, type=Stored)
    return None


def files_of(case: Case, title: str, timeline: Timeline | None, earlier: Stored | None, now: float) -> dict[str, File]:
    """`earlier` is what another controller stored, which may reach further back."""
    incident, earlier = case.incident, earlier or Stored({})
    end = incident.end.timestamp() if incident.end else None
    steps = timeline.between(case.start - _BEFORE_SECONDS, (end or now) + _AFTER_SECONDS) if timeline else []
    first = steps[0].start if steps else float("inf")
    stored = Stored(
        incident.as_json(),
        case.findings or earlier.findings,
        list(map(_without_output, _bounded(case.ended))) or earlier.ended,
        case.capture_report or earlier.capture_report,
        [*(steps for steps in earlier.steps if steps.end <= first), *steps],
        output=earlier.output or case.output,
    )
    notes = [incident.note, stored.capture_report and f"The capture's own report is {stored.capture_report}"]
    known = {"before": incident.before_micros, "during": incident.during_micros}
    page = report.render(
        title,
        Analysis(incident.verdict, stored.findings, notes=list(filter(None, notes))),
        [],
        sections=[*_output(stored.output), *_endings(stored.ended)],
        chart=step_chart(stored.steps, f"{incident.type}", case.start, end, incident.resolution, now, known),
    )
    return {
        REPORT: (page.encode(), "text/html; charset=utf-8"),
        INCIDENT: (msgspec.json.encode(stored), "application/json"),
    }


def _bounded(ended: list[EndedRank]) -> list[EndedRank]:
    """The earliest, and a few with each other stack. The last of those counts the rest."""
    kept = ended[:_ENDINGS_STORED]
    for group in with_equal_stacks(ended[_ENDINGS_STORED:]):
        *first, last = group[:_STORED_OF_A_GROUP]
        more = last.more + sum(1 + rank.more for rank in group[_STORED_OF_A_GROUP:])
        kept += [*first, dataclasses.replace(last, more=more)]
    return sorted(kept, key=lambda rank: rank.ending.at)


def _without_output(rank: EndedRank) -> EndedRank:
    """Only the culprit's is kept."""
    return dataclasses.replace(rank, ending=msgspec.structs.replace(rank.ending, output=""))


def _output(output: Output | None) -> list[Section]:
    if output is None:
        return []
    intro = "Other ranks write there too, so lines with no rank's mark may be theirs." if output.is_shared else ""
    who = "The job" if output.rank is None else f"Rank {output.rank}"
    block = who + f", pod {output.pod}" * bool(output.pod), output.text
    return [Section("Its last output", intro, blocks=[block], is_a_log=True)]


def _endings(ended: list[EndedRank]) -> list[Section]:
    def block(group: list[EndedRank]) -> tuple[str, str]:
        first, who = group[0], str(group[0]) if len(group) == 1 else named(group)
        error = ": ".join(filter(None, (first.how, first.ending.message)))
        return capitalised(who), "\n".join([*map(str, first.ending.stack), error])

    if not ended:
        return []
    rows = [(str(rank), f"+{rank.ending.at - ended[0].ending.at:.2f} s", rank.how) for rank in ended[:_ENDINGS_SHOWN]]
    uncovered = (rank if rank.ending.exception else rank.with_what_it_caught for rank in ended)
    groups = with_equal_stacks([rank for rank in uncovered if rank.ending.exception or rank.ending.stack])
    groups.sort(key=lambda group: not group[0].has_failed_itself)
    shown = [*groups[:-1][: _GROUPS_SHOWN - 1], *groups[-1:]]
    intro = "The earliest first. Ranks with equal stacks share one stack below, where the rarest come first."
    return [Section("How the ranks ended", intro, ("Rank", "When", "How"), rows, list(map(block, shown)))]
