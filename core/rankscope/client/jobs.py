"""Finds the stored ledgers of jobs: in a folder, at a URL, or through a cluster."""

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from rankscope import names
from rankscope.analysis.lives import Job
from rankscope.api.job_report import FORMAT_VERSION, JOB, JOBS_FOLDER
from rankscope.api.model import causes
from rankscope.api.spec import Destination
from rankscope.client.fetch.keys import OWN_KEYS, BucketError, NotInBucket, own_access, ways_to, with_any_key
from rankscope.client.fetch.places import JOB_FOLDER, Place, places_of
from rankscope.client.fetch.remote import parse_url
from rankscope.client.fleet import CREATE_A_WATCH, fleet_of, list_all
from rankscope.client.kube.checks import ask_for_a_check
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.client.targets.naming import near, split_reference
from rankscope.cluster import Json
from rankscope.errors import UserError
from rankscope.messages.extras import require
from rankscope.messages.wording import some
from rankscope.storage import Location, Store
from rankscope.storage.location import REPORT
from rankscope.storage.store import NoSuchObject, read_at_most

_Found = TypeVar("_Found")

MAX_BYTES = 8 << 20
_READS_AT_ONCE = 16


def parse_job(body: bytes, place: object) -> Job:
    try:
        job = Job.model_validate_json(body.decode("utf-8-sig"), extra="ignore")
    except (ValidationError, UnicodeError) as error:
        cause = causes(error).strip(": ")[:300] if isinstance(error, ValidationError) else "it is not UTF-8"
        raise UserError(f"{place} is not a job's ledger, or is damaged: {cause}.") from None
    if job.format_version > FORMAT_VERSION:
        raise UserError(f"{place} has format {job.format_version}, which needs a later release of Rankscope.")
    try:
        job.to_text()
    except (ValueError, OverflowError) as error:
        raise UserError(f"{place} is damaged: it holds a time or a figure that no job has ({error}).") from None
    return job


def job_in_folder(path: Path) -> Job:
    file = path / JOB if path.is_dir() else path.with_name(JOB) if path.name == REPORT else path
    try:
        with file.open("rb") as opened:
            body = opened.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise UserError(f"There is no {file}. `rankscope run --watch --out DIR` writes one into DIR.") from None
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None
    if len(body) > MAX_BYTES:
        raise UserError(f"{file} is larger than {MAX_BYTES >> 20} MiB, which no job's ledger is.")
    return parse_job(body, file)


def _read(store: Store, folder: Location) -> Job:
    job = parse_job(read_at_most(store, folder.key(JOB), MAX_BYTES), folder.url + JOB)
    return job.model_copy(update={"url": folder.url})


def _folders(store: Store, above: Location) -> list[re.Match[str]]:
    """The latest first."""
    found = filter(None, map(JOB_FOLDER.fullmatch, store.folders(f"{above.key()}/")))
    return sorted(found, key=lambda folder: folder["created"], reverse=True)


def _read_all(store: Store, above: Location) -> tuple[list[Job], list[str]]:
    """With a sentence on each that could not be read."""

    def read(folder: re.Match[str]) -> Job | str:
        try:
            return _read(store, above.join(folder[0]))
        except (UserError, NoSuchObject) as error:
            return f"{folder[0]} is left out. {error}"

    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        found = list(pool.map(read, _folders(store, above)))
    return [job for job in found if isinstance(job, Job)], [note for note in found if isinstance(note, str)]


def _with_own_keys(url: str, endpoint: str | None, attempt: Callable[[Store, Location], _Found]) -> _Found:
    require("cli", "boto3")
    location = parse_url(url.removesuffix(JOB).removesuffix(REPORT))
    try:
        ways = iter([(OWN_KEYS, own_access(location, endpoint, None))])
        return with_any_key(location, ways, lambda store: attempt(store, location))
    except NoSuchObject:
        raise NotInBucket(f"{location.url} has no {JOB}. A job's URL is its url in the watch's status.jobs.") from None


def job_at(url: str, endpoint: str | None) -> Job:
    return _with_own_keys(url, endpoint, _read)


def jobs_at(url: str, endpoint: str | None) -> tuple[list[Job], list[str]]:
    """`url` is a namespace's folder of jobs."""
    return _with_own_keys(url, endpoint, _read_all)


class StoredJobs:
    """Those of one namespace."""

    def __init__(self, cluster: Connection, endpoint: str | None, destination: Json | None = None) -> None:
        require("cli", "boto3")
        self._cluster, self._endpoint, self._destination = cluster, endpoint, destination
        self._watches = list(list_all(cluster, names.WATCHES, all_namespaces=False))

    def _places(self) -> list[Place]:
        """Only a ProfileSession's status has the bucket's endpoint, so if there is none, one is made for a moment."""
        cluster, namespace = self._cluster, self._cluster.namespace
        if url := (self._destination or {}).get("url"):
            return [Place(parse_url(url).join(namespace), Destination.model_validate(self._destination))]
        sessions = list(list_all(cluster, names.SESSIONS, all_namespaces=False))
        known = places_of(namespace, sessions, self._watches)
        if not (places_of(namespace, sessions, []) or (known and self._endpoint)):
            with suppress(ApiRefused):
                return places_of(namespace, [ask_for_a_check(cluster).body], self._watches)
        return known

    def _in_each(self, attempt: Callable[[Store, Location], _Found]) -> Iterator[_Found]:
        """Raises only if no place can be read."""
        failures, read = list[BucketError](), set[Location]()
        for place in self._places():
            above = place.location.join(JOBS_FOLDER)
            ways = ways_to(self._cluster, above, place.destination, self._endpoint)
            try:
                if above not in read:
                    yield with_any_key(above, ways, lambda store: attempt(store, above))  # noqa: B023
                    read.add(above)
            except NoSuchObject:
                read.add(above)
            except BucketError as error:
                failures.append(error)
        if not read:
            raise next(iter(failures), None) or NotInBucket(
                f"Nothing in {self._cluster.namespace} tells which bucket holds its jobs. Name it with --destination."
            )

    def all(self) -> tuple[list[Job], list[str]]:
        found = list(self._in_each(_read_all))
        return [job for jobs, _ in found for job in jobs], [note for _, notes in found for note in notes]

    def latest(self, reference: str) -> Job:
        """Of the workloads that have had this name."""
        kind, name = split_reference([reference])
        fleet = fleet_of(self._watches).jobs
        listed = [job for job in fleet if job.status.workload.name == name and kind in (None, job.status.workload.kind)]
        urls, stored = [job.status.url or "" for job in listed], list[str]()

        def attempt(store: Store, above: Location) -> Job:
            told = [JOB_FOLDER.fullmatch(url.removeprefix(above.url).rstrip("/")) for url in urls]
            folders = list(filter(None, told)) or _folders(store, above)  # a key may lack the right to list
            stored.extend(folder["name"] for folder in folders)
            for folder in folders:
                if folder["name"] == name and (kind is None or folder["kind"] == kind.lower()):
                    return _read(store, above.join(folder[0]))
            raise NoSuchObject(name)

        try:
            found: Sequence[Job] = list(self._in_each(attempt))
        except BucketError as error:
            if not (listed and listed[0].status.time):
                raise
            why = " ".join(str(error).split())
            note = f"This is only what the watch's status has, since the bucket could not be read. {why}"
            about = {"namespace": self._cluster.namespace, "time_until": listed[0].updated_at, "note": note}
            return Job.model_validate(dict(listed[0].status) | about)
        if found:
            return max(found, key=lambda job: job.time_until)
        guess = f"Did you mean {some(alike)}?" if (alike := near(name, set(stored) - {name})) else None
        how = "A job is stored once it is watched." + ("" if self._watches else f" To watch all: {CREATE_A_WATCH}")
        raise NotInBucket(f"No job {reference} is stored for the namespace {self._cluster.namespace}. {guess or how}")
