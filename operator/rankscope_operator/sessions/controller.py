"""One task for each ProfileSession that has work.

There is no finalizer and no annotation, so a deletion never hangs and GitOps sees no drift.
"""

import asyncio
from functools import partial

from rankscope.api.status import Status
from rankscope.cluster import Json
from rankscope.run.agents import AgentRegistry
from rankscope_operator.fairness import Slots, session_quota
from rankscope_operator.generations import is_at_work, needs_a_run, readable_status
from rankscope_operator.kube.client import Kube
from rankscope_operator.kube.keys import Key
from rankscope_operator.kube.namespaces import Namespaces
from rankscope_operator.kube.statuses import StoredStatus
from rankscope_operator.sessions.context import SessionContext
from rankscope_operator.sessions.reconcile import Reconciler
from rankscope_operator.sessions.status_writer import StatusWriter
from rankscope_operator.settings import Settings
from rankscope_operator.storage.buckets import Buckets
from rankscope_operator.tls.rotation import Tls

_ANALYSES_AT_ONCE = 2  # for one namespace


class SessionController:
    def __init__(self, settings: Settings, kube: Kube, tls: Tls, agents: AgentRegistry, buckets: Buckets) -> None:
        self.namespaces = Namespaces(kube)
        shared = settings, kube, tls, agents, buckets, self.namespaces, Slots(_ANALYSES_AT_ONCE)
        self._context = partial(SessionContext, *shared)
        self._quota = session_quota(settings.limits.sessions)
        self._reconcilers: dict[str, Reconciler] = {}  # by UID
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended: dict[str, int] = {}  # the watch lags behind our own writes, and must not start a run twice

    def observe(self, body: Json, deleted: bool) -> None:
        metadata = body["metadata"]
        uid = metadata["uid"]
        if deleted:
            self._quota.release(metadata["namespace"], metadata["name"])
        if reconciler := self._reconcilers.get(uid):
            if deleted:
                reconciler.forget()
            elif metadata["generation"] > reconciler.generation:
                reconciler.change(body, self._quota.claim(body))
        elif deleted or not needs_a_run(body):
            self._ended.pop(uid, None)
        elif self._ended.get(uid, -1) < metadata["generation"]:
            self._start(body)

    def _start(self, body: Json) -> None:
        metadata = body["metadata"]
        key, status = Key(metadata["namespace"], metadata["name"], metadata["uid"]), readable_status(body) or Status()
        if key.uid in self._ended:
            status = Status(conditions=status.conditions)  # whatever run this event shows has ended since
        context = self._context(key)
        writer = StatusWriter(context.kube, key, StoredStatus(context.kube, key.path, body), status)
        self._reconcilers[key.uid] = Reconciler(context, writer, body, self._quota.claim(body, is_at_work(body)))
        task = asyncio.create_task(self._reconcile(key))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _reconcile(self, key: Key) -> None:
        reconciler = self._reconcilers[key.uid]
        try:
            await reconciler.reconcile()
            if not reconciler.is_forgotten:
                self._ended[key.uid] = reconciler.generation
                self._quota.release(key.namespace, key.name)
        finally:
            del self._reconcilers[key.uid]
