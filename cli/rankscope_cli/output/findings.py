"""Findings as lines of text, for every command that prints them."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from rankscope.diagnosis.model import Finding
from rankscope.diagnosis.phrases import budget
from rankscope.summary import Phases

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


def budget_lines(status: "Status") -> Iterator[Line]:
    """The verdict of a healthy job has the budget already."""
    if status.step_phases and status.findings:
        yield from (Line(), Line(f"Budget: {budget(Phases(**dict(status.step_phases)))}"))
