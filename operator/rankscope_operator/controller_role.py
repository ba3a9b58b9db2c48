"""The controller role: stand by until the Lease is ours, then run the three controllers and serve the agents."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from aiohttp import web
from prometheus_client import REGISTRY

from rankscope import names
from rankscope.cluster import Json
from rankscope.run.agents import AgentRegistry
from rankscope_operator import garbage, metrics
from rankscope_operator.agents.auth import Authenticator
from rankscope_operator.agents.server import AgentServer
from rankscope_operator.election.lease import Lease, LeaseLost
from rankscope_operator.election.replicas import STANDBY_PATH, Replicas
from rankscope_operator.generations import is_accepted, is_at_work
from rankscope_operator.kube.client import Kube
from rankscope_operator.runtime import Runtime, listening
from rankscope_operator.schedules.controller import Scheduler
from rankscope_operator.sessions.controller import SessionController
from rankscope_operator.storage.buckets import Buckets
from rankscope_operator.watches.controller import WatchController
from rankscope_operator.watches.failed_pods import FailedPods
from rankscope_operator.watches.pods import WatchedPods
from rankscope_operator.watches.series import JobSeries

log = logging.getLogger(__name__)


class Controller:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        settings = runtime.settings
        self._lease = Lease(runtime.kube, settings.namespace, settings.lease, settings.pod_name)
        self._kube = Kube(settings.service_account_dir, before_writing=self._lease.held)
        self._replicas = Replicas(self._kube, runtime.tls, settings)
        self._buckets = Buckets(self._kube, settings, self._lease)
        self._server = AgentServer(Authenticator(runtime.kube, runtime.tls), runtime.tls)
        self._failed = FailedPods()

    async def serve(self) -> None:
        runtime, settings = self._runtime, self._runtime.settings
        app = self._server.application()
        app.add_routes([web.get(STANDBY_PATH, self._tell_standby_seconds)])
        with suppress(Exception):  # only to have the SDK loaded before a run needs it; that run reports any error
            async with asyncio.timeout(5):
                await self._buckets.open(None, settings.namespace)
        following = asyncio.create_task(self._failed.follow(self._kube))
        try:
            async with listening(app, settings.pod_ip, settings.hub_port, runtime.tls.context):
                runtime.serving.set()
                log.info("Standing by.")
                await self._lease.acquire()
                try:
                    await self._lead()
                finally:
                    await self._lease.release()
        finally:
            following.cancel()
            await self._kube.close()

    async def _tell_standby_seconds(self, _: web.Request) -> web.Response:
        return web.Response(text=f"{self._lease.standby_seconds:.2f}")

    async def _lead(self) -> None:
        log.info("This controller is now the active one.")
        kube, settings, agents = self._kube, self._runtime.settings, AgentRegistry()
        sessions = SessionController(settings, kube, self._runtime.tls, agents, self._buckets)
        scheduler = Scheduler(kube, settings.limits.schedules, agents.job_identities)
        pods_of = partial(WatchedPods, kube, sessions.namespaces, self._failed)
        watches = WatchController(kube, agents, self._buckets, pods_of, settings.limits.watches, settings.price)
        REGISTRY.register(series := JobSeries(watches.statuses))
        metrics.start_at_zero()
        metrics.ACTIVE.set(1)
        metrics.SIDECARS.set_function(lambda: len(agents.connections))

        def session_changed(body: Json, deleted: bool) -> None:
            sessions.observe(body, deleted)
            scheduler.session_changed(body)
            watches.readings.observe(body, deleted)
            series.session_changed(body, deleted)

        async with asyncio.TaskGroup() as tasks:
            connect = partial(Kube, settings.service_account_dir)
            tasks.create_task(self._lease.keep(connect, self._replicas.standby_seconds_of_others))
            tasks.create_task(self._server.admit(agents, sessions.namespaces.agent_connected))
            tasks.create_task(self._replicas.keep_labels())
            tasks.create_task(garbage.collect_between_runs(agents))
            # Those that hold room in a quota go first, or one that was refused would find their room still free.
            follow = self._runtime.framework.follow
            tasks.create_task(follow(names.SESSIONS, session_changed, first=is_at_work))
            tasks.create_task(follow(names.SCHEDULES, scheduler.schedule_changed, first=is_accepted))
            tasks.create_task(follow(names.WATCHES, watches.observe, first=is_accepted))


async def serve(runtime: Runtime) -> None:
    """A controller that has lost the Lease ends, and its container comes back as a standby."""
    try:
        await Controller(runtime).serve()
    except* LeaseLost as lost:
        log.warning("%s This controller ends, and will stand by.", lost.exceptions[0])
