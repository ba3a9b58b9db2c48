"""Findings as lines of text, for every command that prints them."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rankscope.messages.findings import Found, is_the_verdict, next_step
from rankscope.messages.phrases import breakdown
from rankscope.messages.voices import Voice
from rankscope.records.summary import Phases

if TYPE_CHECKING:  # pydantic would slow the start of analyze
    from rankscope.api.status import Status


class Line(NamedTuple):
    text: str = ""
    style: str | None = None


def finding_lines(verdict: str, findings: Sequence[Found], voice: Voice) -> Iterator[Line]:
    for finding in findings:
        yield Line()
        is_told = is_the_verdict(finding, verdict, len(findings))
        yield Line(finding.type if is_told else f"{finding.type}: {finding.message}", "bold red")
        yield Line(f"  Evidence:  {finding.evidence}")
        if finding.fault:
            yield Line(f"  Fault:     {finding.fault}")
        yield Line(f"  Next step: {next_step(finding, voice)}")


def breakdown_lines(status: "Status") -> Iterator[Line]:
    """The verdict of a healthy job has the breakdown already."""
    if status.step_phases and status.findings:
        yield from (Line(), Line(f"Step breakdown: {breakdown(Phases(**dict(status.step_phases)))}"))
    if status.throughput:
        yield Line(f"Throughput: {status.throughput}")
