"""One task for each ProfileSession that has work.

There is no finalizer and no annotation, so a deletion never hangs and GitOps sees no drift.
"""

import asyncio

from rankscope.api.status import Status
from rankscope.cluster import Json
from rankscope.run._agents import AgentRegistry
from rankscope_operator.generations import needs_a_run, readable_status
from rankscope_operator.kube.keys import Key
from rankscope_operator.runtime import Runtime
from rankscope_operator.sessions.context import SessionContext
from rankscope_operator.sessions.reconcile import Reconciler
from rankscope_operator.sessions.status_writer import StatusWriter
from rankscope_operator.storage.buckets import Buckets


class SessionController:
    def __init__(self, runtime: Runtime, agents: AgentRegistry, buckets: Buckets) -> None:
        self._runtime = runtime
        self._agents = agents
        self._buckets = buckets
        self._reconcilers: dict[str, Reconciler] = {}  # by UID
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended: dict[str, int] = {}  # the watch lags behind our own writes, and must not start a run twice

    def observe(self, body: Json, deleted: bool) -> None:
        uid = body["metadata"]["uid"]
        if reconciler := self._reconcilers.get(uid):
            reconciler.observe(body, deleted)
        elif deleted or not needs_a_run(body):
            self._ended.pop(uid, None)
        elif self._ended.get(uid, -1) < body["metadata"]["generation"]:
            self._start(body)

    def _start(self, body: Json) -> None:
        runtime, metadata = self._runtime, body["metadata"]
        key, status = Key(metadata["namespace"], metadata["name"], metadata["uid"]), readable_status(body) or Status()
        if key.uid in self._ended:
            status = Status(conditions=status.conditions)  # whatever run this event shows has ended since
        context = SessionContext(runtime.settings, runtime.kube, runtime.tls, self._agents, self._buckets, key)
        self._reconcilers[key.uid] = Reconciler(context, StatusWriter(runtime.kube, key, status), body)
        task = asyncio.create_task(self._reconcile(key.uid))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _reconcile(self, uid: str) -> None:
        reconciler = self._reconcilers[uid]
        try:
            generation = await reconciler.reconcile()
            if not reconciler.writer.deleted:
                self._ended[uid] = generation
        finally:
            del self._reconcilers[uid]
