"""Run Kopf, which dispatches the admission requests and watches the namespaces' limits."""

import itertools
import logging
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import kopf

from rankscope.retry import CONTROLLER
from rankscope_operator.kube.client import server_url
from rankscope_operator.settings import Settings


class _Backoffs:
    """Kopf gives up, and the container restarts, when its retries run out. These never do."""

    def __iter__(self) -> Iterator[float]:
        return map(CONTROLLER.delay, itertools.count(1))


async def run_kopf(registry: kopf.OperatorRegistry, server: kopf.WebhookServerProtocol, settings: Settings) -> None:
    """Returns on SIGTERM."""
    logging.getLogger("kopf").setLevel(logging.WARNING)
    tuning, folder = kopf.OperatorSettings(), settings.service_account_dir
    tuning.admission.server = server
    tuning.scanning.disabled = True
    tuning.posting.enabled = False
    tuning.networking.error_backoffs = _Backoffs()
    tuning.networking.connect_timeout = 10
    tuning.networking.request_timeout = 60
    # Load balancers drop idle watches without a word, so both sides end them first.
    tuning.watching.connect_timeout = 10
    tuning.watching.server_timeout = 120
    tuning.watching.client_timeout = 130

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.ConnectionInfo:
        return kopf.ConnectionInfo(
            server=server_url(),
            ca_path=str(folder / "ca.crt"),
            token=(folder / "token").read_text().strip(),
            expiration=datetime.now(UTC) + timedelta(minutes=10),  # then the renewed token is read
        )

    # Left to itself, Kopf names the process after a user that an image need not have.
    identity: Any = settings.pod_ip
    await kopf.operator(registry=registry, settings=tuning, identity=identity, standalone=True, clusterwide=True)
