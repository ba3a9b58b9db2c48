"""rankscope compare"""

import os
from pathlib import Path
from typing import Annotated

import typer

from rankscope.client._fetch.keys import BucketError
from rankscope.client._fetch.remote import find_run
from rankscope.client._kube.config import KubeOptions
from rankscope.client._kube.sessions import session_name
from rankscope.diagnosis.model import Analysis
from rankscope.errors import UserError
from rankscope_cli import completion
from rankscope_cli.options import AsJson, Context, Endpoint, Jobs, Kubeconfig, Namespace
from rankscope_cli.output.terminal import tell

_RUN = "Trace files' path, a ProfileSession's name, or a run's URL."


def compare(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help=_RUN, autocompletion=completion.sessions)],
    after: Annotated[str, typer.Argument(metavar="AFTER", help=_RUN, autocompletion=completion.sessions)],
    as_json: AsJson = False,
    jobs: Jobs = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    endpoint: Endpoint = None,
) -> None:
    """Show how the step time changed between two runs, by phase and by kernel."""
    from rankscope.analysis._compare import compared
    from rankscope_cli.output.analysis import brief, print_analysis, print_json

    kube = KubeOptions(namespace, context, kubeconfig)
    found = compared(*((run, _analysis(run, jobs, kube, endpoint)) for run in (before, after)))
    if as_json:
        findings = list(map(brief, found.findings))
        print_json(
            {"comparison": found.comparison, "findings": findings, "verdict": found.verdict, "notes": found.notes}
        )
    else:
        print_analysis(found)


def _analysis(run: str, jobs: int | None, kube: KubeOptions, endpoint: str | None) -> Analysis:
    from rankscope.analysis._job import load_job

    if "://" in run:
        analysis = find_run(run, kube, endpoint).analysis()
    elif os.path.exists(run) or session_name(run) is None:
        job = load_job([Path(run)], jobs)
        for sentence in job.skipped:
            tell(f"Warning: {sentence}")
        analysis = job.analyse()
    else:
        try:
            analysis = find_run(run, kube, endpoint).analysis()
        except BucketError:
            raise
        except UserError as error:
            raise UserError(f"There is no file or folder {run}, so it is taken for a ProfileSession. {error}") from None
    return analysis
