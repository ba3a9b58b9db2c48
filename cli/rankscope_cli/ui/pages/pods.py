"""What a page needs of the pods. Many are listed seldom and in the background, which spares the API server too."""

import time
from asyncio import to_thread
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

from aiohttp import web

from rankscope.client.fleet import FleetJob
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.client.targets.inventory import Entry
from rankscope_cli.ui.site import SITE, cluster_of

_MANY = 500
_PODS_A_SECOND = 100  # so 16,384 pods are listed about every three minutes
_DRAWING_SECONDS = 1.0  # the page and its scripts are served first, since parsing the pods holds the interpreter


@dataclass(frozen=True)
class Pods:
    entries: list[Entry] = field(default_factory=list)
    is_forbidden: bool = False  # someone who may not list the pods may still see the watches and the runs
    is_pending: bool = False


def _ask(cluster: Connection, ask: Callable[[Connection], list[Entry]]) -> Pods:
    try:
        return Pods(ask(cluster))
    except ApiRefused as error:
        if error.status != 403:
            raise
        return Pods(is_forbidden=True)


async def pods_of(
    request: web.Request, jobs: Iterable[FleetJob], key: Hashable, ask: Callable[[Connection], list[Entry]]
) -> Pods:
    """`jobs` are those of a watch that `ask` will find."""
    cluster, many = cluster_of(request), sum(job.status.pods or 0 for job in jobs)
    if many <= _MANY:
        return await to_thread(_ask, cluster, ask)

    def read() -> Pods:
        time.sleep(_DRAWING_SECONDS)
        return _ask(cluster, ask)

    found = await request.app[SITE].pods.peek((cluster.namespace, key), read, 0, many / _PODS_A_SECOND)
    return found or Pods(is_pending=True)
