"""What both roles run in: Kopf, the certificates, the probes and the metrics."""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from ssl import SSLContext
from typing import Any

import kopf
from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from rankscope._retry import CONTROLLER
from rankscope_operator.kube.client import Kube, server_url
from rankscope_operator.settings import Settings
from rankscope_operator.tls.rotation import Tls


class _Backoffs:
    """Kopf gives up, and the container restarts, when its retries run out. These never do."""

    def __iter__(self) -> Iterator[float]:
        return map(CONTROLLER.delay, itertools.count(1))


@dataclass
class Runtime:
    settings: Settings
    kube: Kube
    tls: Tls
    registry: kopf.OperatorRegistry = field(default_factory=kopf.OperatorRegistry)
    kopf_settings: kopf.OperatorSettings = field(default_factory=kopf.OperatorSettings)
    serving: asyncio.Event = field(default_factory=asyncio.Event)

    async def run_kopf(self) -> None:
        """Returns on SIGTERM."""
        tuning = self.kopf_settings
        tuning.scanning.disabled = True
        tuning.posting.enabled = False
        tuning.networking.error_backoffs = _Backoffs()
        tuning.networking.connect_timeout = 10
        tuning.networking.request_timeout = 60
        # Load balancers drop idle watches without a word, so both sides end them first.
        tuning.watching.connect_timeout = 10
        tuning.watching.server_timeout = 120
        tuning.watching.client_timeout = 130
        folder = self.settings.service_account_dir

        @kopf.on.login(registry=self.registry)
        async def login(**_: Any) -> kopf.ConnectionInfo:
            return kopf.ConnectionInfo(
                server=server_url(),
                ca_path=str(folder / "ca.crt"),
                token=(folder / "token").read_text().strip(),
                expiration=datetime.now(UTC) + timedelta(minutes=10),  # then the renewed token is read
            )

        # Left to itself, Kopf names the process after a user that an image need not have.
        identity: Any = self.settings.pod_ip
        await kopf.operator(
            registry=self.registry, settings=tuning, identity=identity, standalone=True, clusterwide=True
        )


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int, tls: SSLContext | None = None) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, ssl_context=tls, backlog=2048).start()
        yield
    finally:
        await runner.cleanup()


def _probes(runtime: Runtime) -> web.Application:
    # Neither asks the API server: an outage there must not restart or unready us.
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok") if runtime.serving.is_set() else web.Response(status=503, text="starting")

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", make_aiohttp_handler())])
    return app


async def run(settings: Settings, role: Callable[[Runtime], Coroutine[None, None, None]]) -> None:
    logging.getLogger("kopf").setLevel(logging.WARNING)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))  # for calls to buckets
    kube = Kube(settings.service_account_dir)
    runtime = Runtime(settings, kube, Tls(kube, settings))
    try:
        async with listening(_probes(runtime), settings.pod_ip, settings.health_port), asyncio.TaskGroup() as tasks:
            keeping = tasks.create_task(runtime.tls.keep())
            await runtime.tls.ready.wait()
            await role(runtime)
            keeping.cancel()
    finally:
        await kube.close()
