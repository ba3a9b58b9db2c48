"""An analysis, for a terminal and as JSON."""

import json
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from rich import box
from rich.table import Table

from rankscope.diagnosis.model import Analysis, Finding, FindingType, Rank
from rankscope.diagnosis.phrases import budget
from rankscope.report import tables
from rankscope.report.heatmap import HeatMap
from rankscope.report.units import duration
from rankscope.summary import Phases, Summary
from rankscope.wording import clip, count
from rankscope_cli.output.terminal import console, plain

if TYPE_CHECKING:  # pydantic would slow the start of analyze
    from rankscope.api.status import FindingEntry, Status

_FINDINGS = 8


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(msgspec.to_builtins(document), indent=1))


def brief(finding: Finding) -> dict[str, Any]:
    fields = ("type", "rank", "cause", "message", "reason", "share", "where", "pod", "node", "evidence")
    return {name: getattr(finding, name) for name in fields} | {"nextStep": finding.next_step}


def phases_of(summary: Summary) -> dict[str, float] | None:
    """Microseconds of a mean step."""
    names = ("dataLoading", "forward", "backward", "optimizer", "collectives", "host")
    columns = zip(*(step.phases.values for step in summary.steps), strict=True)
    return {name: round(fmean(column), 1) for name, column in zip(names, columns, strict=False)} or None


class Line(NamedTuple):
    text: str = ""
    style: str | None = None


def _say(text: str, style: str | None = None) -> None:
    console().print(plain(text), style=style, soft_wrap=True)


def print_lines(lines: Iterable[Line]) -> None:
    for line in lines:
        _say(*line)


def finding_lines(verdict: str, findings: "Iterable[Finding | FindingEntry]") -> Iterator[Line]:
    for finding in findings:
        yield Line()
        is_told = verdict in (finding.message, f"{finding.message}. {finding.next_step}")
        yield Line(finding.type if is_told else f"{finding.type}: {finding.message}", "bold red")
        yield Line(f"  Evidence:  {finding.evidence}")
        yield Line(f"  Next step: {finding.next_step}")


def budget_lines(status: "Status") -> Iterator[Line]:
    """The verdict of a healthy job has the budget already."""
    if status.step_phases and status.findings:
        yield from (Line(), Line(f"Budget: {budget(Phases(**dict(status.step_phases)))}"))


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for at, column in enumerate(columns):
        table.add_column(column, justify="right" if at else "left", overflow="fold")
    for row in rows:
        table.add_row(*(clip(plain(text), 70) for text in row))
    print()
    console().print(table)


def print_analysis(analysis: Analysis, ranks: Sequence[Rank] = ()) -> None:
    _say(analysis.verdict, "bold")
    print_lines(finding_lines(analysis.verdict, analysis.findings[:_FINDINGS]))
    if more := analysis.findings[_FINDINGS:]:
        _say(f"\u2026 and {count(len(more), 'more finding')}; see --json or --report.")
    if stepping := [rank for rank in ranks if rank.digest.bands]:
        _print_ranks(stepping, {one.rank for one in analysis.findings if one.type is FindingType.STRAGGLER})
    for section in tables.of_one_rank(ranks):
        _table(section.columns, section.rows)
        _say(f"{section.title}. {section.intro}", "dim")
    for section in tables.changes(analysis.comparison):
        _table(section.columns, section.rows)
    if analysis.notes:
        print()
    for note in analysis.notes:
        _say(f"Note: {note}")


def _print_ranks(ranks: Sequence[Rank], stragglers: set[int | None]) -> None:
    lines = HeatMap(ranks, {rank for rank in stragglers if rank is not None}).rows()
    rows = (
        [
            f"{line.rank.number}{' (inferred)' * line.rank.inferred}{' *' * line.straggler}",
            str(line.rank.digest.steps),
            *(f"{us / 1000:,.1f}" for us in line.phases.values),
            duration(line.phases.total),
        ]
        for line in lines
    )
    _table(("rank", "steps", "load", "forward", "backward", "optim", "collectives", "other", "step"), rows)
    which = f" These are the {len(lines)} busiest of {len(ranks):,} ranks." if len(lines) < len(ranks) else ""
    _say(f"Milliseconds of a mean step.{' * marks a straggler.' * any(line.straggler for line in lines)}{which}", "dim")
