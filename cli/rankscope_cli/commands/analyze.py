"""rankscope analyze"""

import os
from pathlib import Path
from typing import Annotated

import typer

from rankscope.errors import UserError
from rankscope.wording import some
from rankscope_cli.options import AsJson, Jobs
from rankscope_cli.output.terminal import tell


def analyze(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Trace files, or folders of them.")],
    as_json: AsJson = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the HTML report here.")] = None,
    baseline: Annotated[Path | None, typer.Option(metavar="PATH", help="Earlier traces to compare with.")] = None,
    jobs: Jobs = None,
) -> None:
    """Say which rank is slow and why, from PyTorch profiler traces. Needs no cluster."""
    from msgspec.structs import replace

    from rankscope.analysis._job import load_job, profile_of
    from rankscope.report import render
    from rankscope_cli.output.analysis import brief, print_analysis, print_json

    if report and report.name.lower().endswith((".json", ".gz")):
        raise UserError(f"--report would write HTML over {report}. Give it a name such as report.html.")
    before = (str(baseline), profile_of(str(baseline), load_job([baseline], jobs).analyse())) if baseline else None
    job = load_job(paths, jobs)
    analysis = job.analyse(before)

    if report:
        ranks = [replace(rank, file=os.path.relpath(rank.file or "", report.parent)) for rank in job.ranks]
        page = render(some(paths, 2), analysis, ranks, [rank.file or "" for rank in ranks], job.problems)
        try:
            report.parent.mkdir(parents=True, exist_ok=True)
            report.write_text(page, "utf-8")
        except OSError as error:
            raise UserError(f"Cannot write the report to {report}: {error.strerror}.") from None
    if as_json:
        listed = [
            {
                "rank": trace.rank,
                "file": str(trace.source.path),
                "steps": len(trace.summary.steps),
                "device": trace.summary.device,
                "damage": trace.summary.damage,
            }
            for trace in job.traces
        ]
        findings = [brief(finding) for finding in analysis.findings]
        document = {"ranks": listed, "findings": findings, "verdict": analysis.verdict, "notes": analysis.notes}
        print_json(document | ({"comparison": analysis.comparison} if baseline else {}))
    else:
        print_analysis(analysis, job.ranks)
        for trace in job.traces:
            if trace.summary.damage:
                tell(f"Warning: {trace.source.path} is damaged: {'; '.join(trace.summary.damage)}.")
    if report:
        tell(f"Report: {report}")
