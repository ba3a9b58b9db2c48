"""From what a user names, on this machine or in a bucket, to a job or its analysis."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rankscope.analysis.job import Job, load_job
from rankscope.analysis.scratch import Scratch
from rankscope.records.analysis import Analysis


def _is_in_a_bucket(place: str) -> bool:
    return "://" in place and not place.startswith("file://")


def job_of(places: Sequence[str], jobs: int | None, endpoint: str | None = None) -> Job:
    """Each place is a path, or an s3:// or gs:// URL."""
    with Scratch() as scratch:
        return load_job([_path_of(place, endpoint, scratch) for place in places], jobs, scratch)


def _path_of(place: str, endpoint: str | None, scratch: Scratch) -> Path:
    if not _is_in_a_bucket(place):
        return Path(place.removeprefix("file://"))
    from rankscope.client.fetch.prefix import copy_of  # the clients of buckets take long to import

    return copy_of(place, endpoint, scratch)


def analysis_of(place: str, jobs: int | None, endpoint: str | None = None) -> tuple[Analysis, list[str]]:
    """With a sentence on each file that was skipped. A run in a bucket has its analysis there, and is not fetched."""
    if _is_in_a_bucket(place):
        from rankscope.client.fetch.keys import NotInBucket
        from rankscope.client.fetch.remote import NotARun, find_run
        from rankscope.client.kube.config import KubeOptions

        run = None
        with suppress(NotInBucket, NotARun):
            run = find_run(place, KubeOptions(), endpoint)
        if run:
            return run.analysis(), []
    job = job_of([place], jobs, endpoint)
    return job.analyse(), job.skipped
