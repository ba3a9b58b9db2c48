"""What the cluster says about a namespace and the user's rights in it. Every call blocks."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from rankscope import names
from rankscope.client._kube.connection import ApiRefused, Connection
from rankscope.client._kube.sessions import list_sessions
from rankscope_cli.ui.views.buttons import Rights
from rankscope_cli.ui.views.runs import Run, past_runs

_Value = TypeVar("_Value")

_FRESH_SECONDS = 30.0
_NOT_INSTALLED = (
    "Rankscope is not installed in this cluster: it has no ProfileSession resource. "
    "Ask an administrator to install the chart (docs/install.md)."
)


class Namespaces:
    """Pages refresh themselves, so what seldom changes is remembered for a while."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, Any]] = {}

    def names(self, cluster: Connection) -> list[str] | None:
        """None if the user may not list them."""
        return self._remembered("", lambda: _names(cluster))

    def rights(self, cluster: Connection) -> Rights:
        return self._remembered(cluster.namespace, lambda: _rights(cluster))

    def _remembered(self, key: str, ask: Callable[[], _Value]) -> _Value:
        if key not in self._known or time.monotonic() > self._known[key][0]:
            self._known[key] = time.monotonic() + _FRESH_SECONDS, ask()
        value: _Value = self._known[key][1]
        return value


def history(cluster: Connection) -> tuple[list[Run], str]:
    """The namespace's runs, or else why they cannot be shown."""
    try:
        return past_runs(list_sessions(cluster)), ""
    except ApiRefused as error:
        if error.is_unknown_resource:
            return [], "There are none, as Rankscope is not installed."
        if error.status == 403:
            return [], f"You may not list the ProfileSessions of {cluster.namespace}. Ask an administrator for that."
        raise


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
