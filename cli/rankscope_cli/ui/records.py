"""The ProfileSessions and ProfileWatches that the user may list, or the watch of a folder. Every call blocks."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from rankscope import names
from rankscope.client.fleet import list_all
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.client.kube.sessions import Session
from rankscope.cluster import Json
from rankscope_cli.standalone.folder import OutFolder
from rankscope_cli.ui.folder_archive import FOLDER_NAMESPACE, FOLDER_WATCH
from rankscope_cli.ui.views.runs import Run, past_runs

_KINDS = {names.SESSIONS: "ProfileSessions", names.WATCHES: "ProfileWatches"}


@dataclass(frozen=True)
class Listed:
    items: list[Json]
    problem: str = ""  # why there are none


@dataclass(frozen=True)
class Records:
    sessions: Listed
    watches: Listed

    @property
    def runs(self) -> list[Run]:
        return past_runs(map(Session, self.sessions.items))

    @cached_property
    def by_namespace(self) -> dict[str, tuple[list[Json], list[Json]]]:
        """The sessions and the watches of each."""
        found = defaultdict[str, tuple[list[Json], list[Json]]](lambda: ([], []))
        for kind, listed in enumerate((self.sessions, self.watches)):
            for item in listed.items:
                found[item["metadata"]["namespace"]][kind].append(item)
        return found


def in_the_cluster(cluster: Connection, everywhere: bool) -> Records:
    return Records(_listed(cluster, names.SESSIONS, everywhere), _listed(cluster, names.WATCHES, everywhere))


def in_the_folder(folder: OutFolder) -> Listed:
    try:
        status = json.loads(folder.watch_status.read_bytes())
    except FileNotFoundError:
        return Listed([])
    except (OSError, ValueError, RecursionError) as error:
        return Listed([], f"Cannot read {folder.watch_status}: {error}. The incidents and the runs may still open.")
    metadata = {"namespace": FOLDER_NAMESPACE, "name": FOLDER_WATCH}
    return Listed([{"metadata": metadata, "spec": {}, "status": status if isinstance(status, dict) else {}}])


def _listed(cluster: Connection, plural: str, everywhere: bool) -> Listed:
    try:
        return Listed(list(list_all(cluster, plural, everywhere)))
    except ApiRefused as error:
        if error.is_unknown_resource:
            return Listed([], f"The cluster has no {_KINDS[plural]}: Rankscope is not installed, or is too old.")
        if error.status != 403:
            raise
        where = "all namespaces" if everywhere else cluster.namespace
        return Listed([], f"You may not list the {_KINDS[plural]} of {where}. Ask an administrator for that right.")
