"""The functions of the Python API. None of them prints."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeGuard

from rankscope.analysis.compare import compared
from rankscope.analysis.job import profile_of
from rankscope.analysis.lives import Job, sum_jobs
from rankscope.analysis.results import Diagnosis, Difference, Result, StrPath
from rankscope.client.client import Client, Session
from rankscope.client.fetch.remote import find_run, run_in_folder
from rankscope.client.inputs import analysis_of, job_of
from rankscope.client.jobs import job_at, job_in_folder
from rankscope.client.kube.config import KubeOptions
from rankscope.client.run import Run
from rankscope.errors import UsageError, UserError
from rankscope.records.analysis import Analysis, Finding

__all__ = [
    "Client",
    "Diagnosis",
    "Difference",
    "Finding",
    "Job",
    "Result",
    "Run",
    "Session",
    "UserError",
    "analyze",
    "compare",
    "open_job",
    "open_run",
    "sum_jobs",
]

Side = StrPath | Result | Session


def analyze(
    *paths: StrPath | Iterable[StrPath], baseline: Side | None = None, jobs: int | None = 1, endpoint: str | None = None
) -> Diagnosis:
    """Say which rank is slow and why, from profilers' traces: files, folders, archives, or s3:// and gs:// URLs.

    `baseline` is anything that `compare` takes. `jobs` is how many traces are read at once, each in a process of its
    own; None means one for each core. `endpoint` is as for `open_run`.
    """
    named = [_as_path(named) for given in paths for named in (given if _is_many(given) else [given])]
    _check(jobs)
    if not named:
        raise UsageError("Name a trace, a folder of traces, or a run's folder.")
    before = None
    if baseline is not None:
        name, analysis = _side(baseline, "the baseline", jobs, endpoint)
        before = name, profile_of(name, analysis)
    job = job_of(list(map(os.path.expanduser, named)), jobs, endpoint)
    return Diagnosis(job, job.analyse(before))


def compare(before: Side, after: Side, *, jobs: int | None = 1, endpoint: str | None = None) -> Difference:
    """How a step changed. Each side is a path, a URL, or what `analyze`, `open_run` or a Client returned."""
    _check(jobs)
    old, new = _side(before, "the first run", jobs, endpoint), _side(after, "the second run", jobs, endpoint)
    return Difference(f"{new[0]} against {old[0]}", compared(old, new))


def open_run(place: StrPath, *, endpoint: str | None = None) -> Run:
    """A finished run, by its folder or by its s3:// or gs:// URL. It needs no cluster.

    `endpoint` is the bucket's service, where that is neither AWS, Google nor $AWS_ENDPOINT_URL.
    """
    text = _as_path(place).removeprefix("file://")
    return Run(find_run(text, KubeOptions(), endpoint) if "://" in text else run_in_folder(Path(text).expanduser()))


def open_job(place: StrPath, *, endpoint: str | None = None) -> Job:
    """Where a watched job's time went, by the folder of `rankscope run --watch` or by its URL. It needs no cluster."""
    text = _as_path(place).removeprefix("file://")
    return job_at(text, endpoint) if "://" in text else job_in_folder(Path(text).expanduser())


def _check(jobs: int | None) -> None:
    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs is {jobs}. Give 1 or more, or None for one for each core.")


def _is_many(given: object) -> TypeGuard[Iterable[object]]:
    return isinstance(given, Iterable) and not isinstance(given, str | bytes)


def _as_path(given: object) -> str:
    if not isinstance(given, str | bytes | os.PathLike):
        hint = " It has its answer already: read its verdict." if isinstance(given, Result | Session) else ""
        raise UsageError(f"A path is needed, and this is a {type(given).__name__}.{hint}")
    return os.fsdecode(given)


def _side(side: Side, called: str, jobs: int | None, endpoint: str | None) -> tuple[str, Analysis]:
    """With the name that the verdict knows it by."""
    if isinstance(side, Session):
        return side.name, side.open_run().analysis
    if isinstance(side, Result):
        return side.manifest.name if isinstance(side, Run) else called, side.analysis
    text = _as_path(side)
    return text, analysis_of(os.path.expanduser(text), jobs, endpoint)[0]
