"""Findings as lines of text, for every command that prints them."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from rankscope.messages.phrases import breakdown
from rankscope.records.analysis import Finding
from rankscope.records.summary import Phases

if TYPE_CHECKING:  # pydantic would slow the start of analyze
    from rankscope.api.status import FindingEntry, Status


class Line(NamedTuple):
    text: str = ""
    style: str | None = None


def finding_lines(verdict: str, findings: "Iterable[Finding | FindingEntry]") -> Iterator[Line]:
    for finding in findings:
        yield Line()
        is_told = verdict == finding.message or verdict.startswith(f"{finding.message}. ")
        yield Line(finding.type if is_told else f"{finding.type}: {finding.message}", "bold red")
        yield Line(f"  Evidence:  {finding.evidence}")
        yield Line(f"  Next step: {finding.next_step}")


def breakdown_lines(status: "Status") -> Iterator[Line]:
    """The verdict of a healthy job has the breakdown already."""
    if status.step_phases and status.findings:
        yield from (Line(), Line(f"Step breakdown: {breakdown(Phases(**dict(status.step_phases)))}"))
