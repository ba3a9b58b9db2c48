"""rankscope compare"""

import os
import re
from typing import Annotated

import typer

from rankscope.client.fetch.keys import BucketError
from rankscope.client.fetch.remote import find_run
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.sessions import session_name
from rankscope.errors import UserError
from rankscope.records.analysis import Analysis
from rankscope_cli import completion
from rankscope_cli.options import AsJson, Context, Endpoint, Jobs, Kubeconfig, Namespace
from rankscope_cli.output.terminal import tell

REGRESSED = 4
_RUN = "The path or URL of traces or of a run, or a ProfileSession's name."


def compare(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=_RUN, autocompletion=completion.sessions)],
    after: Annotated[str, typer.Argument(metavar="AFTER", help=_RUN, autocompletion=completion.sessions)],
    as_json: AsJson = False,
    fail_over: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT", help=f"End with {REGRESSED} if the step has grown by more than this, such as 5%."
        ),
    ] = None,
    jobs: Jobs = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    endpoint: Endpoint = None,
) -> None:
    """Show how the step time changed between two runs, by phase, operator, kernel and line."""
    from rankscope.analysis.compare import compared
    from rankscope.analysis.job import profile_of
    from rankscope.diagnosis.gate import judge
    from rankscope_cli.output.analysis import brief, print_analysis, print_json

    kube, limit = KubeOptions(namespace, context, kubeconfig), None if fail_over is None else _share(fail_over)
    runs = [(run, _analysis(run, jobs, kube, endpoint)) for run in (before, after)]
    found = compared(*runs)
    if as_json:
        findings = list(map(brief, found.findings))
        print_json(
            {"comparison": found.comparison, "findings": findings, "verdict": found.verdict, "notes": found.notes}
        )
    else:
        print_analysis(found)
    if limit is not None:
        has_regressed, sentence = judge(profile_of(*runs[0]), profile_of(*runs[1]), limit)
        tell(sentence)
        raise typer.Exit(REGRESSED if has_regressed else 0)


def _share(text: str) -> float:
    """The sign is asked for, since 0.05 could mean either."""
    if not (found := re.fullmatch(r"\s*([0-9]{1,6}(\.[0-9]+)?|\.[0-9]+)\s*%\s*", text)):
        raise typer.BadParameter("write a percentage with its sign, such as 5% or 2.5%.", param_hint="--fail-over")
    return float(found[1]) / 100


def _analysis(run: str, jobs: int | None, kube: KubeOptions, endpoint: str | None) -> Analysis:
    from rankscope.client.inputs import analysis_of

    if "://" in run or os.path.exists(run) or session_name(run) is None:
        analysis, skipped = analysis_of(run, jobs, endpoint)
        for sentence in skipped:
            tell(f"Warning: {sentence}")
    else:
        try:
            analysis = find_run(run, kube, endpoint).analysis()
        except BucketError:
            raise
        except UserError as error:
            raise UserError(f"There is no file or folder {run}, so it is taken for a ProfileSession. {error}") from None
    return analysis
