"""The pages. None of them changes anything."""

from collections.abc import Callable
from typing import TypeVar

from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope_cli.ui.views.runs import Run

_Found = TypeVar("_Found")

BUCKET_SECONDS = 1.0  # the verdict is in the status, and does not wait for a slow bucket
RETRY_SECONDS = 5


def pace(found: list[Run]) -> int:
    return 3 if any(run.is_live for run in found) else 10


def unless_forbidden(cluster: Connection, ask: Callable[[Connection], _Found]) -> _Found | None:
    """Someone who may not list the pods may still see the watches and the runs."""
    try:
        return ask(cluster)
    except ApiRefused as error:
        if error.status != 403:
            raise
        return None
