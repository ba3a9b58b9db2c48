"""What the cluster says about a namespace and the user's rights in it. Every call blocks."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from rankscope import names
from rankscope.client.fetch.places import Place, places_of
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.cluster import Json
from rankscope_cli.doctor.install import Operator, find_operator
from rankscope_cli.ui.views.buttons import Rights

_Value = TypeVar("_Value")

_FRESH_SECONDS = 30.0
_OPERATOR_SECONDS = 5.0
_MAX_ASKED, _MAX_OFFERED = 100, 8
_NOT_INSTALLED = (
    "Rankscope is not installed in this cluster: it has no ProfileSession resource. "
    "Ask an administrator to install the chart (docs/start/install.md)."
)


class Namespaces:
    """Pages refresh themselves, so what seldom changes is remembered for a while."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, Any]] = {}
        self._places: dict[str, list[Place]] = {}

    def names(self, cluster: Connection) -> list[str] | None:
        """None if the user may not list them."""
        return self._remembered("", lambda: _names(cluster))

    def rights(self, cluster: Connection) -> Rights:
        return self._remembered(cluster.namespace, lambda: _rights(cluster))

    def open_to(self, cluster: Connection) -> list[str]:
        """A few whose pods the user may list."""
        return self._remembered("/open", lambda: _open_to(cluster, self.names(cluster)))

    def operator(self, cluster: Connection) -> Operator:
        return self._remembered("/operator", lambda: find_operator(cluster), _OPERATOR_SECONDS)

    def places(self, namespace: str) -> list[Place]:
        """Where its runs were seen to go. They stay known when the last of those runs is deleted."""
        return self._places.get(namespace, [])

    def learn_places(self, namespace: str, sessions: Iterable[Json], watches: Iterable[Json] = ()) -> None:
        self._places[namespace] = list(
            dict.fromkeys([*self.places(namespace), *places_of(namespace, sessions, watches)])
        )

    def _remembered(self, key: str, ask: Callable[[], _Value], seconds: float = _FRESH_SECONDS) -> _Value:
        if key not in self._known or time.monotonic() > self._known[key][0]:
            self._known[key] = time.monotonic() + seconds, ask()
        value: _Value = self._known[key][1]
        return value


def _open_to(cluster: Connection, known: list[str] | None) -> list[str]:
    asked = list(dict.fromkeys([cluster.namespace, *(known or ())]))[:_MAX_ASKED]
    with ThreadPoolExecutor(8) as pool:
        allowed = pool.map(lambda name: cluster.in_namespace(name).may("list", "pods"), asked)
        return [name for name, may in zip(asked, allowed, strict=True) if may][:_MAX_OFFERED]


def _names(cluster: Connection) -> list[str] | None:
    try:
        return cluster.namespace_names()
    except ApiRefused as error:
        if error.status != 403:
            raise
        return None


def _rights(cluster: Connection) -> Rights:
    if cluster.find("look for Rankscope", f"/apis/{names.API_VERSION}") is None:
        return Rights(_NOT_INSTALLED)
    if not cluster.may("create", names.SESSIONS, names.GROUP):
        return Rights(
            f"You may not create ProfileSessions in {cluster.namespace}. Ask an administrator for that right."
        )
    return Rights("", cluster.may("patch", "pods/ephemeralcontainers"), _pod_security(cluster))


def _pod_security(cluster: Connection) -> str | None:
    try:
        namespace = cluster.call("read the namespace", f"/api/v1/namespaces/{cluster.namespace}")
    except ApiRefused:
        return None
    level: str | None = (namespace["metadata"].get("labels") or {}).get("pod-security.kubernetes.io/enforce")
    return level
