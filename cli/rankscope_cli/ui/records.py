"""The ProfileSessions and ProfileWatches that the user may list. Every call blocks."""

from dataclasses import dataclass

from rankscope import names
from rankscope.client.fleet import list_all
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.client.kube.sessions import Session
from rankscope.cluster import Json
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


def listed(cluster: Connection, plural: str, everywhere: bool = False) -> Listed:
    try:
        return Listed(list(list_all(cluster, plural, everywhere)))
    except ApiRefused as error:
        if error.is_unknown_resource:
            return Listed([], f"The cluster has no {_KINDS[plural]}: Rankscope is not installed, or is too old.")
        if error.status != 403:
            raise
        where = "all namespaces" if everywhere else cluster.namespace
        return Listed([], f"You may not list the {_KINDS[plural]} of {where}. Ask an administrator for that right.")
