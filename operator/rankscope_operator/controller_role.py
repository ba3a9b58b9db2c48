"""The controller role: Kopf's watches feed the three controllers, beside the server that agents connect to."""

import asyncio
from contextlib import suppress
from typing import Any

import kopf

from rankscope import names
from rankscope.run._agents import AgentRegistry
from rankscope_operator import metrics
from rankscope_operator.agents.auth import Authenticator
from rankscope_operator.agents.server import AgentServer
from rankscope_operator.runtime import Runtime, listening
from rankscope_operator.schedules.controller import Scheduler
from rankscope_operator.sessions.controller import SessionController
from rankscope_operator.storage.buckets import Buckets
from rankscope_operator.watches.controller import WatchController


async def serve(runtime: Runtime) -> None:
    settings, agents, buckets = runtime.settings, AgentRegistry(), Buckets(runtime.kube, runtime.settings)
    controller, scheduler = SessionController(runtime, agents, buckets), Scheduler(runtime.kube)
    watches = WatchController(runtime.kube, agents, buckets)
    server = AgentServer(agents, Authenticator(runtime.kube, runtime.tls))
    metrics.start_at_zero()
    metrics.SIDECARS.set_function(lambda: len(agents.connections))

    @kopf.on.event(names.GROUP, names.VERSION, names.SESSIONS, registry=runtime.registry)
    async def session_changed(event: kopf.RawEvent, **_: Any) -> None:
        controller.observe(dict(event["object"]), deleted=event["type"] == "DELETED")
        scheduler.session_changed(dict(event["object"]))

    @kopf.on.event(names.GROUP, names.VERSION, names.SCHEDULES, registry=runtime.registry)
    async def schedule_changed(event: kopf.RawEvent, **_: Any) -> None:
        scheduler.schedule_changed(dict(event["object"]))

    @kopf.on.event(names.GROUP, names.VERSION, names.WATCHES, registry=runtime.registry)
    async def watch_changed(event: kopf.RawEvent, **_: Any) -> None:
        watches.observe(dict(event["object"]), deleted=event["type"] == "DELETED")

    with suppress(Exception):  # only to have the SDK loaded before the first run needs it; that run reports any error
        async with asyncio.timeout(5):
            await buckets.open(None, settings.namespace)
    async with listening(server.application(), settings.pod_ip, settings.hub_port, runtime.tls.context):
        runtime.serving.set()
        await runtime.run_kopf()
