"""rankscope report"""

import json
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rankscope import names
from rankscope.client.kube.config import KubeOptions
from rankscope.client.kube.connection import Connection
from rankscope.cluster import Json
from rankscope.errors import UsageError, UserError
from rankscope_cli.options import (
    AsJson,
    BucketRegion,
    BucketSecret,
    BucketUrl,
    Context,
    Endpoint,
    Kubeconfig,
    Namespace,
    destination_of,
)
from rankscope_cli.output.terminal import tell

if TYPE_CHECKING:
    from rankscope.analysis.lives import Job

_JOB = "A workload such as job/llama, a stored job's URL, or the --out of `run --watch`. With none, all are summed."
_PRICE = "What a GPU costs for an hour. The default is the chart's."
_WEEK_SECONDS = 7 * 86400


def report(
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help=_JOB)] = None,
    as_json: AsJson = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a ticket.")] = False,
    gpu_hour_price: Annotated[float | None, typer.Option(min=0, max=1e9, metavar="PRICE", help=_PRICE)] = None,
    currency: Annotated[str, typer.Option(metavar="NAME", help="Of that price.")] = "USD",
    weeks: Annotated[int, typer.Option(min=1, max=520, metavar="N", help="How many weeks to sum.")] = 4,
    everywhere: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Sum each that has a watch.")] = False,
    destination: BucketUrl = None,
    secret: BucketSecret = None,
    region: BucketRegion = None,
    endpoint: Endpoint = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Say where a job's hours went and what to do about it, also after it has gone. Or sum all jobs by week."""
    from rankscope.api.job_report import JOBS_FOLDER, Price
    from rankscope.client import jobs

    if as_json and markdown:
        raise UsageError("Give --json or --markdown, not both.")
    if job and everywhere:
        raise UsageError("-A sums all jobs. For one job, name its namespace with -n.")
    kube, bucket = KubeOptions(namespace, context, kubeconfig), destination_of(destination, secret, None, region)

    def priced(found: "Job") -> "Job":
        return found if gpu_hour_price is None else found.at_price(Price(gpu_hour=gpu_hour_price, currency=currency))

    if job is None or ("://" in job and job.rstrip("/").endswith(f"/{JOBS_FOLDER}")):
        stored, notes = jobs.jobs_at(job, endpoint) if job else _all(Connection(kube), everywhere, endpoint, bucket)
        return _show_sums(list(map(priced, stored)), notes, weeks, as_json, markdown)
    if "://" in job:
        found = jobs.job_at(job, endpoint)
    elif _is_a_path(job):
        found = jobs.job_in_folder(Path(job).expanduser())
    else:
        try:
            cluster = Connection(kube)
        except UserError as error:
            raise UserError(f"{job} is no folder with a job.json, so it was taken for a workload. {error}") from None
        found = jobs.StoredJobs(cluster, endpoint, bucket).latest(job)
    found = priced(found)
    print(json.dumps(found.as_json(), indent=2) if as_json else found.to_markdown() if markdown else found.to_text())


def _is_a_path(text: str) -> bool:
    """A folder of the job's code often has the workload's name."""
    from rankscope.api.job_report import JOB
    from rankscope.client.targets.naming import split_reference

    try:
        kind, _ = split_reference([text])
    except UsageError:
        return "/" in text and (
            Path(text).exists() or text.count("/") > 1 or Path(text).parent.is_dir() or text[0] == "~"
        )
    path = Path(text)
    return (
        path.is_file() or (path / JOB).exists() or (kind is None and (text[0] == "." or (path / ".rankscope").is_dir()))
    )


def _all(cluster: Connection, everywhere: bool, endpoint: str | None, bucket: Json) -> tuple[list["Job"], list[str]]:
    from rankscope.client.fleet import list_all
    from rankscope.client.jobs import StoredJobs

    if not everywhere:
        return StoredJobs(cluster, endpoint, bucket).all()
    found, notes = [], []
    for namespace in sorted({watch["metadata"]["namespace"] for watch in list_all(cluster, names.WATCHES, True)}):
        try:
            stored, own = StoredJobs(cluster.in_namespace(namespace), endpoint, bucket).all()
        except UserError as error:
            stored, own = [], [f"The namespace {namespace} is left out. {' '.join(str(error).split())}"]
        found += stored
        notes += own
    return found, notes


def _show_sums(jobs: list["Job"], notes: list[str], weeks: int, as_json: bool, markdown: bool) -> None:
    from rankscope.analysis.lives import sections_of, sum_jobs
    from rankscope.report.documents import as_markdown, as_text

    first = f"{datetime.fromtimestamp(time.time() - (weeks - 1) * _WEEK_SECONDS, UTC):%G-W%V}"
    sums = [total for total in sum_jobs(jobs) if total.week >= first]
    if as_json:
        return print(json.dumps({"weeks": [total.as_json() for total in sums], "notes": notes}, indent=2))
    if sums:
        sections = sections_of(sums, [job for job in jobs if max(job.weeks, default="") >= first])
        print((as_markdown if markdown else as_text)(f"The watched jobs since {first}", "", [], sections))
    for note in notes if sums else [*notes, f"No watched job has run since {first}. --weeks looks further back."]:
        tell(note)
