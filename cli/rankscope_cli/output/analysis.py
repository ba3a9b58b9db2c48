"""An analysis, for a terminal and as JSON."""

import json
from collections.abc import Iterable, Sequence
from itertools import compress
from statistics import fmean
from typing import Any

import msgspec
from rich import box
from rich.table import Table

from rankscope.messages.voices import READER
from rankscope.messages.wording import clip, count, plain
from rankscope.records.analysis import Analysis, Finding, FindingType, Rank
from rankscope.records.summary import Summary
from rankscope.report import tables
from rankscope.report.heatmap import HeatMap
from rankscope.report.units import duration
from rankscope_cli.output.findings import Line, finding_lines
from rankscope_cli.output.terminal import console

_FINDINGS = 8
_SHORT_NAMES = {"data loading": "load", "optimizer": "optim", "outside any operator": "other"}


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(msgspec.to_builtins(document), indent=1))


def brief(finding: Finding) -> dict[str, Any]:
    fields = ("type", "rank", "cause", "message", "reason", "share", "where", "pod", "node", "evidence")
    blame = {"fault": finding.fault, "retryMayHelp": finding.fault.retry_may_help} if finding.fault else {}
    return {name: getattr(finding, name) for name in fields} | {"nextStep": finding.next_step} | blame


def phases_of(summary: Summary) -> dict[str, float | None] | None:
    """Microseconds of a mean step. A trace with no operators has no phase but the collectives."""
    names = ("dataLoading", "forward", "backward", "optimizer", "collectives", "host")
    columns = zip(*(step.phases.values for step in summary.steps), strict=True)
    measured = names if summary.has_phases else ("collectives",)
    means = zip(names, map(fmean, columns), strict=False)
    return {name: round(mean, 1) if name in measured else None for name, mean in means} or None


def _say(text: str, style: str | None = None) -> None:
    console().print(plain(text), style=style, soft_wrap=True)


def print_lines(lines: Iterable[Line]) -> None:
    for line in lines:
        _say(*line)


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
    print_lines(finding_lines(analysis.verdict, analysis.findings[:_FINDINGS], READER))
    if more := analysis.findings[_FINDINGS:]:
        _say(f"\u2026 and {count(len(more), 'more finding')}; see --json or --report.")
    if stepping := [rank for rank in ranks if rank.digest.bands]:
        _print_ranks(stepping, {finding.rank for finding in analysis.findings if finding.type is FindingType.STRAGGLER})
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
    heat = HeatMap(ranks, {rank for rank in stragglers if rank is not None})
    lines = heat.rows()
    rows = (
        [
            f"{line.rank.number}{' (inferred)' * line.rank.inferred}{' *' * line.straggler}",
            str(line.rank.digest.steps),
            *(f"{us / 1000:,.1f}" for us in compress(line.phases.values, heat.names)),
            duration(line.phases.total),
        ]
        for line in lines
    )
    _table(("rank", "steps", *(_SHORT_NAMES.get(name, name) for name in heat.names if name), "step"), rows)
    which = f" These are the {len(lines)} busiest of {len(ranks):,} ranks." if len(lines) < len(ranks) else ""
    _say(f"Milliseconds of a mean step.{' * marks a straggler.' * any(line.straggler for line in lines)}{which}", "dim")
