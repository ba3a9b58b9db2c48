"""Keeps each job's ledger in the bucket, and takes it up from there."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakKeyDictionary

from rankscope.analysis.collected import File
from rankscope.api.job_report import JOB, Price
from rankscope.api.watch import JobName, JobState
from rankscope.records.job_history import HISTORY
from rankscope.storage.store import ReadDenied
from rankscope.watch import goodput, job_files
from rankscope.watch.books import Books
from rankscope.watch.job import WatchedJob
from rankscope.watch.ledger import JobLedger
from rankscope.watch.status import job_status, state_of
from rankscope.watch.watcher import Watcher

_LEAST_SECONDS, _MOST_SECONDS = 15.0, 300.0  # between two writes. Sidecars can tell of the last 15 minutes again.
_OF_ITS_AGE = 0.1
_CHANGE_SECONDS = 2.0
_REPLAY_SECONDS = 12.0  # after a failover, for the sidecars to do so
_TIMEOUT_SECONDS = 30.0
_RETRY_SECONDS = 15.0
_AT_ONCE = 8


class JobPorts(Protocol):
    @property
    def namespace(self) -> str | None: ...

    @property
    def price(self) -> Price | None: ...

    async def created(self, job: JobName) -> float | None:
        """When its workload was. None if it has none, or that has gone."""

    async def store_job(self, folder: str, files: dict[str, File]) -> str:
        """Returns the folder's URL."""

    async def read_job(self, folder: str, name: str) -> bytes | None:
        """None if there is no such file."""


@dataclass
class _Kept:
    pod: float | None = None  # the newest that it had when its workload was last looked up
    is_read: bool = False
    failures: int = 0
    news: object = None  # what was last written
    at: float = 0
    not_before: float = 0


class JobKeeper:
    def __init__(self, watcher: Watcher, ports: JobPorts, is_resumed: bool, clock: Callable[[], float]) -> None:
        self._pace = watcher.pace
        self._jobs_url: str | None = None  # of the folder that has all jobs' own
        self._clock = clock
        self._watcher = watcher
        self._ports = ports
        self._is_resumed = is_resumed
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._kept = WeakKeyDictionary[WatchedJob, _Kept]()

    @property
    def has_tried_all(self) -> bool:
        """To read what the bucket has of each job."""
        known = (self._kept.get(job) for job in self._watcher.jobs.values() if _is_kept(job))
        return all(kept and (kept.is_read or kept.failures) for kept in known)

    def is_due(self, job: WatchedJob, now: float) -> bool:
        kept = self._kept.setdefault(job, _Kept())
        is_replaying = self._is_resumed and now < self._watcher.returning.since + _REPLAY_SECONDS
        if now < kept.not_before or is_replaying or not _is_kept(job) or job.awaits_its_steps(now):
            return False
        kept.not_before = now + _CHANGE_SECONDS
        wait = min(max(_LEAST_SECONDS, _OF_ITS_AGE * (now - job.books.ledger.since)), _MOST_SECONDS)
        is_old = now - kept.at >= max(wait, self._pace.round_seconds) and _goes_on(job, now)
        return (is_old or kept.news != self._news(job, now)) and (not kept.is_read or self._has_its_turn(job, now))

    def _has_its_turn(self, job: WatchedJob, now: float) -> bool:
        """One that has ended is soon forgotten."""
        return not _goes_on(job, now) or self._pace.take_a_store(now)

    def _news(self, job: WatchedJob, now: float) -> object:
        cases = [(case.incident.verdict, case.incident.url, case.is_open) for case in self._watcher.cases_of(job.name)]
        return state_of(self._watcher, job, now), cases, _goes_on(job, now), _newest_pod(job)

    async def keep(self, job: WatchedJob) -> None:
        """Nothing is written before what is there has been read."""
        kept = self._kept.setdefault(job, _Kept())
        async with self._turns, asyncio.timeout(_TIMEOUT_SECONDS):
            kept.failures += 1
            kept.not_before = self._clock() + min(_RETRY_SECONDS * kept.failures, _MOST_SECONDS)
            if kept.pod != (newest := _newest_pod(job)):  # its workload may have been made anew
                kept.is_read &= not await self._begins_anew(job, is_known=kept.pod is not None)
                kept.pod = newest
            if not kept.is_read:
                await self._take_up(job)
                kept.is_read = True
                # After a failover all are read before any is written, since the status waits for that.
                can_wait = self._turns.locked() and _goes_on(job, self._clock())
                if can_wait or job.awaits_its_steps(self._clock()) or not self._has_its_turn(job, self._clock()):
                    kept.not_before, kept.failures = 0, 0
                    return
            news = self._news(job, now := self._clock())
            # After a failover, the bucket knows more than this controller of a job that had ended.
            if not job.books.stored or job.has_trained or _goes_on(job, now):
                await self._store(job, now)
            kept.news, kept.at, kept.not_before, kept.failures = news, now, now + _CHANGE_SECONDS, 0

    async def _begins_anew(self, job: WatchedJob, is_known: bool) -> bool:
        if not (created := await self._ports.created(job.name)) or abs(created - job.books.ledger.since) < 1:
            return False
        if is_known:
            job.books = Books(JobLedger(created))
            job.books.note_the_starts(pod.member for pod in job.pods.values() if pod.member.created >= created)
        else:
            job.books.ledger, job.books.url = JobLedger(created), None
        return True

    async def _take_up(self, job: WatchedJob) -> None:
        books, since, body = job.books, job.books.ledger.since, None
        # S3 also denies a file that does not exist to a key that may not list.
        with suppress(*(() if books.url else (ReadDenied,))):
            body = await self._ports.read_job(job_files.folder_of(job.name, since), JOB)
        books.stored, stored = job_files.read(body or b"", since, self._clock()) or (None, None)
        if stored:
            with suppress(ReadDenied):
                body = await self._ports.read_job(job_files.folder_of(job.name, since), HISTORY)
                books.history.take_up(job_files.read_history(body or b"", since, self._clock()))
            books.ledger, books.settled_at = goodput.taken_up(view := self._watcher.view(job), stored), 0
            # The next write may be minutes away, and by another failover the sidecars would have forgotten this time.
            books.ledger = goodput.settled(view, self._clock())
            books.url = books.url or (self._jobs_url and f"{self._jobs_url}/{job_files.folder_of(job.name, since)}/")

    async def _store(self, job: WatchedJob, now: float) -> None:
        watcher, ports, books = self._watcher, self._ports, job.books
        if (listed := job_status(watcher, job, now)) and listed.state is not JobState.UNWATCHED:
            report = job_files.report_of(view := watcher.view(job), listed, ports.namespace, ports.price, now)
            files = await asyncio.to_thread(job_files.files_of, report, job_files.history_of(view, now))
            books.url = await ports.store_job(job_files.folder_of(job.name, books.ledger.since), files)
            self._jobs_url = books.url.rstrip("/").rpartition("/")[0]
            books.stored = report.model_copy(update={"ledger": {}, "restarts": [], "steps": None, "weeks": {}})


def _is_kept(job: WatchedJob) -> bool:
    return job.may_train or bool(job.books.queued_at)


def _goes_on(job: WatchedJob, now: float) -> bool:
    return job.is_running(now) or job.is_waiting(now)


def _newest_pod(job: WatchedJob) -> float:
    return max((pod.member.created for pod in job.pods.values()), default=0)
