"""What a namespace has in its buckets and no longer in the cluster: pruned runs, and the files of incidents."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from rankscope.client.fetch.keys import BucketError, NoKey, NotInBucket
from rankscope.client.fetch.places import Archive, RunName, run_named_by
from rankscope.client.fetch.remote import RemoteRun
from rankscope.client.kube.connection import Connection
from rankscope.errors import UserError
from rankscope.messages import about_storage
from rankscope.messages.text import render, text_of
from rankscope.messages.voices import PAGE
from rankscope.watch import files
from rankscope_cli.ui.background import Background
from rankscope_cli.ui.namespaces import Namespaces
from rankscope_cli.ui.views.incidents import find_incident
from rankscope_cli.ui.views.runs import Run, stored_view, unread_view

MAX_NAMES = 1000
_LIST_SECONDS = 30.0
_KEPT_VIEWS = 5000


@dataclass(frozen=True)
class StoredRun:
    remote: RemoteRun
    view: Run


@dataclass(frozen=True)
class StoredIncident:
    record: files.Stored
    capture: RunName | None


class Archives:
    """`seconds` is how long a page waits. A method that takes it gives None while the bucket is being read."""

    def __init__(self, namespaces: Namespaces, endpoint: str | None) -> None:
        self._namespaces, self._endpoint = namespaces, endpoint
        self._runs = Background[StoredRun]()
        self._lists = Background[tuple[list[RunName], int]](shows_earlier=True)
        self._rows = Background[list[Run]](shows_earlier=True)
        self._incidents = Background[StoredIncident](shows_earlier=True)
        self._views: dict[tuple[str, RunName], Run] = {}

    def of(self, cluster: Connection) -> Archive:
        """It blocks."""
        self._namespaces.records(cluster)
        return Archive(cluster, self._namespaces.places(cluster), self._endpoint)

    async def open(self, cluster: Connection, run: RunName, again: bool = False) -> StoredRun:
        def read() -> StoredRun:
            return self._open(self.of(cluster), run)

        key = cluster.namespace, run
        return await (self._runs.get(key, read, 0) if again else self._runs.get(key, read))

    def latest(self, cluster: Connection, name: str) -> RunName:
        """It blocks. An incident names its capture's run, also to a key that may not list."""
        archive = self.of(cluster)
        try:
            return archive.latest(name)
        except NoKey:
            found = find_incident(self._namespaces.records(cluster).watches.items, name)
            if found and (capture := _incident(archive, found[0], name).capture):
                return capture
            raise

    async def names(self, cluster: Connection, seconds: float) -> tuple[list[RunName], int] | None:
        return await self._lists.peek(
            (cluster.namespace, *self._namespaces.places(cluster)),
            lambda: self.of(cluster).runs(MAX_NAMES),
            seconds,
            _LIST_SECONDS,
        )

    async def views(self, cluster: Connection, runs: Sequence[RunName], seconds: float) -> list[Run] | None:
        def read() -> list[Run]:
            view = self._viewer(self.of(cluster))
            with ThreadPoolExecutor(4) as pool:
                return list(pool.map(view, runs))

        return await self._rows.peek((cluster.namespace, *runs), read, seconds, _LIST_SECONDS) if runs else []

    def seen(self, cluster: Connection) -> list[Run]:
        return [view for (namespace, _), view in list(self._views.items()) if namespace == cluster.namespace]

    async def incident(self, cluster: Connection, watch: str, name: str, seconds: float) -> StoredIncident | None:
        key = cluster.namespace, watch, name
        return await self._incidents.peek(key, lambda: _incident(self.of(cluster), watch, name), seconds, 0)

    def _open(self, archive: Archive, run: RunName) -> StoredRun:
        remote, analysis = archive.open(run), None
        try:
            analysis = remote.analysis()
        except BucketError:
            raise
        except UserError:
            pass  # the manifest still has the verdict
        if len(self._views) > _KEPT_VIEWS:
            self._views.clear()
        view = self._views[archive.cluster.namespace, run] = stored_view(run, remote.manifest, analysis)
        return StoredRun(remote, view)

    def _viewer(self, archive: Archive) -> Callable[[RunName], Run]:
        def view(run: RunName) -> Run:
            with suppress(KeyError):
                return self._views[archive.cluster.namespace, run]
            try:
                return self._open(archive, run).view
            except NotInBucket:
                return unread_view(run, "It has not ended, or was not stored whole.")
            except UserError as error:
                return unread_view(run, render(text_of(error).without(*about_storage.READING_ADVICE), PAGE).strip())

        return view


def _incident(archive: Archive, watch: str, name: str) -> StoredIncident:
    if (record := files.read(archive.incident_file(watch, name, files.INCIDENT))) is None:
        raise UserError(f"The {files.INCIDENT} of {name} is damaged, or is from a newer Rankscope.")
    return StoredIncident(record, run_named_by(record.capture_report, archive.places))
