"""What both roles run in: Kopf, the certificates, the probes and the metrics."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from ssl import SSLContext

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from rankscope_operator.kube.client import Kube
from rankscope_operator.kube.framework import Framework
from rankscope_operator.settings import Settings
from rankscope_operator.tls.rotation import Tls

# After a failover all sidecars connect at once. Their handshakes must leave the event loop free for the others, and
# none may queue for so long that its sidecar has given up. The kernel drops the rest at no cost, and they try again.
_ACCEPTS_AT_ONCE = 64
_QUEUED_CONNECTIONS = 256


@dataclass
class Runtime:
    settings: Settings
    kube: Kube
    tls: Tls
    framework: Framework
    serving: asyncio.Event = field(default_factory=asyncio.Event)


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int, tls: SSLContext | None = None) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
        await web.SockSite(runner, listener, ssl_context=tls, backlog=_ACCEPTS_AT_ONCE).start()
        listener.listen(_QUEUED_CONNECTIONS)  # asyncio takes its backlog for both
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
    """SIGTERM cancels the role, and this returns once the role has cleaned up."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(256))  # each namespace has a share
    kube = Kube(settings.service_account_dir)
    runtime = Runtime(settings, kube, Tls(kube, settings), Framework(kube, settings.service_account_dir))
    try:
        async with listening(_probes(runtime), settings.pod_ip, settings.health_port), asyncio.TaskGroup() as tasks:
            keeping = tasks.create_task(runtime.tls.keep())
            await runtime.tls.ready.wait()
            serving = tasks.create_task(role(runtime))
            runtime.framework.on_signal(serving.cancel)
            await asyncio.wait([serving])
            keeping.cancel()
    finally:
        await kube.close()
