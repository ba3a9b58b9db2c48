"""rankscope analyze"""

from pathlib import Path
from typing import Annotated, Any

import typer

from rankscope.errors import UserError
from rankscope_cli.options import AsJson, Endpoint, Jobs
from rankscope_cli.output.terminal import tell


def analyze(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH...", help="Traces, logs or a run: files, folders, archives, or s3:// and gs:// URLs."
        ),
    ],
    as_json: AsJson = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the HTML report here.")] = None,
    baseline: Annotated[str | None, typer.Option(metavar="PATH", help="Earlier traces to compare with.")] = None,
    jobs: Jobs = None,
    endpoint: Endpoint = None,
) -> None:
    """Say what slows a job, where, and what fixing it gains, from traces; or why it died, from logs."""
    from rankscope.analysis.job import profile_of
    from rankscope.analysis.results import Diagnosis
    from rankscope.api.status import Throughput
    from rankscope.client.inputs import analysis_of, job_of
    from rankscope_cli.output.analysis import brief, phases_of, print_analysis, print_json

    if report and report.name.lower().endswith((".json", ".gz")):
        raise UserError(f"--report would write HTML over {report}. Give it a name such as report.html.")
    earlier, skipped = analysis_of(baseline, jobs, endpoint) if baseline else (None, [])
    before = (baseline, profile_of(baseline, earlier)) if baseline and earlier else None
    job = job_of(paths, jobs, endpoint)
    for sentence in (*skipped, *job.skipped):
        tell(f"Warning: {sentence}")
    analysis = job.analyse(before)

    if report:
        Diagnosis(job, analysis).save_report(report)
    if as_json:
        listed = [
            {
                "rank": trace.rank,
                "file": trace.source.name,
                "steps": len(trace.summary.steps),
                "device": trace.summary.device,
                "damage": trace.summary.damage,
                "phases": phases_of(trace.summary),
            }
            for trace in job.traces
        ]
        findings = [brief(finding) for finding in analysis.findings]
        document: dict[str, Any] = {
            "ranks": listed,
            "findings": findings,
            "verdict": analysis.verdict,
            "notes": analysis.notes,
            "lostShare": analysis.known_lost_share,
        }
        document["stepMicros"] = analysis.profile and round(analysis.profile.phases.total)
        if throughput := Throughput.of_a_run(analysis):
            document["throughput"] = throughput.as_json()
        print_json(document | ({"comparison": analysis.comparison} if baseline or analysis.comparison else {}))
    else:
        print_analysis(analysis, job.evidence.ranks)
        for trace in job.traces:
            if trace.summary.damage:
                tell(f"Warning: {trace.source.name} is damaged: {'; '.join(trace.summary.damage)}.")
    if report:
        tell(f"Report: {report}")
