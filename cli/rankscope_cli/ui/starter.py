"""Starts runs, and makes one of two clicks."""

import json
from threading import Lock

from rankscope.client.kube.connection import Connection
from rankscope.client.kube.sessions import create_session, find_session
from rankscope.cluster import Json


class Starter:
    def __init__(self) -> None:
        self._lock = Lock()
        self._started: dict[str, str] = {}

    def start(self, cluster: Connection, manifest: Json) -> str:
        """The run's name. While the same request's last run has not ended, that one is the answer. It blocks."""
        request = json.dumps([cluster.namespace, manifest], sort_keys=True)
        with self._lock:
            if (name := self._started.get(request)) is None or not _is_under_way(cluster, name):
                name = self._started[request] = create_session(cluster, manifest).name
            return name


def _is_under_way(cluster: Connection, name: str) -> bool:
    session = find_session(cluster, name)
    return session is not None and not session.has_ended
