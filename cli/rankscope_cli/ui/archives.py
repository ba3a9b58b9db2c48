"""What a namespace has in its buckets and no longer in the cluster: pruned runs. A folder has only such."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from rankscope.client.fetch.keys import BucketError, NoKey, NotInBucket
from rankscope.client.fetch.places import IncidentName, RunName
from rankscope.client.fetch.remote import RemoteRun
from rankscope.errors import UserError
from rankscope.messages import about_storage
from rankscope.messages.text import render, text_of
from rankscope.messages.voices import PAGE
from rankscope_cli.ui.background import Background
from rankscope_cli.ui.scopes import Scope
from rankscope_cli.ui.stored_watches import read_incident
from rankscope_cli.ui.views.incidents import find_incident
from rankscope_cli.ui.views.runs import Run, stored_view, unread_view

MAX_NAMES = 1000
_LIST_SECONDS = 30.0
_KEPT_VIEWS = 5000


@dataclass(frozen=True)
class StoredRun:
    remote: RemoteRun
    view: Run


class Archives:
    """`seconds` is how long a page waits. A method that takes it gives None while the bucket is being read."""

    def __init__(self) -> None:
        self._runs = Background[StoredRun]()
        self._lists = Background[tuple[list[RunName], int]](shows_earlier=True)
        self._rows = Background[list[Run]](shows_earlier=True)
        self._views: dict[tuple[str, RunName], Run] = {}

    async def open(self, scope: Scope, run: RunName, again: bool = False) -> StoredRun:
        def read() -> StoredRun:
            return self._open(scope, run)

        key = scope.namespace, run
        return await (self._runs.get(key, read, 0) if again else self._runs.get(key, read))

    def latest(self, scope: Scope, name: str) -> RunName:
        """It blocks. An incident names its capture's run, also to a key that may not list."""
        try:
            return scope.archive().latest(name)
        except NoKey:
            found = find_incident(scope.records().watches.items, name)
            if found and (capture := read_incident(scope, IncidentName(found[0], name)).capture):
                return capture
            raise

    async def names(self, scope: Scope, seconds: float) -> tuple[list[RunName], int] | None:
        key = scope.namespace, scope.urls
        return await self._lists.peek(key, lambda: scope.archive().runs(MAX_NAMES), seconds, _LIST_SECONDS)

    async def views(self, scope: Scope, runs: Sequence[RunName], seconds: float) -> list[Run] | None:
        def read() -> list[Run]:
            with ThreadPoolExecutor(4) as pool:
                return list(pool.map(self._viewer(scope), runs))

        return await self._rows.peek((scope.namespace, *runs), read, seconds, _LIST_SECONDS) if runs else []

    def known(self, scope: Scope, run: RunName) -> Run:
        """As far as it has been read."""
        return self._views.get((scope.namespace, run)) or unread_view(run, "")

    def _open(self, scope: Scope, run: RunName) -> StoredRun:
        remote, analysis = scope.archive().open(run), None
        try:
            analysis = remote.analysis()
        except BucketError:
            raise
        except UserError:
            pass  # the manifest still has the verdict
        if len(self._views) > _KEPT_VIEWS:
            self._views.clear()
        view = self._views[scope.namespace, run] = stored_view(run, remote.manifest, analysis)
        return StoredRun(remote, view)

    def _viewer(self, scope: Scope) -> Callable[[RunName], Run]:
        def view(run: RunName) -> Run:
            with suppress(KeyError):
                return self._views[scope.namespace, run]
            try:
                return self._open(scope, run).view
            except NotInBucket:
                return unread_view(run, "It has not ended, or was not stored whole.")
            except UserError as error:
                return unread_view(run, render(text_of(error).without(*about_storage.READING_ADVICE), PAGE).strip())

        return view
