"""One task for each ProfileWatch."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial

from pydantic import ValidationError

from rankscope import names
from rankscope.api.job_report import Price
from rankscope.api.model import causes
from rankscope.api.status import Reason
from rankscope.api.target import Selector
from rankscope.api.watch import WatchSpec, WatchStatus
from rankscope.cluster import Json
from rankscope.retry import CONTROLLER
from rankscope.run.agents import AgentRegistry
from rankscope.watch.driver import WatchDriver
from rankscope.watch.pace import Pace
from rankscope.watch.status import with_conditions
from rankscope.watch.watcher import Watcher
from rankscope_operator.fairness import Quota
from rankscope_operator.generations import is_accepted
from rankscope_operator.kube.client import MERGE_PATCH, ApiError, Kube
from rankscope_operator.kube.keys import Key
from rankscope_operator.kube.statuses import StoredStatus
from rankscope_operator.storage.buckets import Buckets
from rankscope_operator.watches.adapters import ClusterPorts
from rankscope_operator.watches.pods import WatchedPods
from rankscope_operator.watches.readings import Readings

log = logging.getLogger(__name__)


@dataclass
class _Running:
    key: Key
    created: str
    generation: int
    task: asyncio.Task[None]
    driver: WatchDriver | None = None  # None if its spec or its status cannot be read
    ports: ClusterPorts | None = None


class WatchController:
    def __init__(
        self,
        kube: Kube,
        agents: AgentRegistry,
        buckets: Buckets,
        pods_of: Callable[[str], WatchedPods],
        most: int,
        price: Price,
    ) -> None:
        self._pods_of = pods_of
        self._pace = Pace()
        self._price = price if price.gpu_hour else None
        self._kube = kube
        self._agents = agents
        self._buckets = buckets
        self._running: dict[str, _Running] = {}  # by UID
        self.readings = Readings()
        self._quota = Quota(most, "ProfileWatches", "limits.watches")
        self._tasks: set[asyncio.Task[None]] = set()

    def observe(self, body: Json, deleted: bool) -> None:
        metadata = body["metadata"]
        running, key = self._running.get(metadata["uid"]), Key(metadata["namespace"], metadata["name"], metadata["uid"])
        if deleted or metadata.get("deletionTimestamp"):
            if running:
                self._running.pop(running.key.uid).task.cancel()
            if waiting := self._quota.release(key.namespace, key.name):
                self._read_again(key.namespace, waiting)
        elif not running or running.generation < metadata["generation"]:
            self._follow(key, body, running)

    def statuses(self) -> list[tuple[str, WatchStatus]]:
        """Each with its namespace."""
        return [(running.key.namespace, running.driver.status) for running in self._running.values() if running.driver]

    def _read_again(self, namespace: str, name: str) -> None:
        """And start from what is stored."""

        async def read() -> None:
            for failures in itertools.count(1):
                try:
                    found = await self._kube.find(names.api_path(namespace, names.WATCHES, name))
                except ApiError:
                    await asyncio.sleep(CONTROLLER.delay(failures))
                    continue
                if found and (running := self._running.pop(found["metadata"]["uid"], None)):
                    running.task.cancel()
                    self.observe(found, deleted=False)
                return

        self._tasks.add(task := asyncio.create_task(read()))
        task.add_done_callback(self._tasks.discard)

    def _follow(self, key: Key, body: Json, running: _Running | None) -> None:
        metadata, generation = body["metadata"], body["metadata"]["generation"]

        def stall(reason: Reason, message: str) -> None:
            task = asyncio.create_task(self._stall(key, generation, reason, message))
            self._running[key.uid] = _Running(key, metadata["creationTimestamp"], generation, task)
            if running:
                running.task.cancel()

        if refusal := self._quota.claim(body, is_accepted(body)):
            return stall(Reason.LIMIT_EXCEEDED, f"{refusal} It starts when another is deleted.")
        try:
            spec = WatchSpec.model_validate(body.get("spec") or {})
            stored = WatchStatus.model_validate(body.get("status") or {}, extra="ignore")
        except ValidationError as error:
            return stall(Reason.INVALID_SPEC, f"{causes(error)}. Is the CRD newer than the controller?")
        if not (running and running.driver and running.ports):
            created = datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()
            status = StoredStatus(self._kube, names.api_path(key.namespace, names.WATCHES, key.name), body)
            rivals, start_again = partial(self._before, key.uid), partial(self._read_again, key.namespace, key.name)
            pods = self._pods_of(key.namespace)
            ports = ClusterPorts(self._kube, self._agents, self._buckets, key, spec, rivals, status, start_again, pods)
            ports.price = self._price
            watcher = Watcher(key.uid, spec, stored, created, time.time(), self._pace)
            watcher.readings = self.readings.by_pod[key.namespace]
            driver = WatchDriver(f"{key.namespace}/{key.name}", watcher, stored, self._agents, ports)
            task = asyncio.create_task(driver.run())
            task.add_done_callback(lambda _: pods.close())
            running = self._running[key.uid] = _Running(
                key, metadata["creationTimestamp"], generation, task, driver, ports
            )
        assert running.driver and running.ports
        running.generation, running.ports.spec = generation, spec
        running.driver.change(spec, generation)

    def _before(self, uid: str) -> list[Selector | None]:
        """A pod has one watch, or it would be captured twice. One with a selector goes first, and then the older."""
        namespace = self._running[uid].key.namespace
        rivals = [
            (
                running.ports.spec.selector is None,
                running.created,
                running.key.name,
                running.key.uid,
                running.ports.spec.selector,
            )
            for running in self._running.values()
            if running.key.namespace == namespace and running.ports
        ]
        rivals.sort(key=lambda rival: rival[:4])
        return [rival[4] for rival in rivals[: [rival[3] for rival in rivals].index(uid)]]

    async def _stall(self, key: Key, generation: int, reason: Reason, message: str) -> None:
        """Only the conditions change, since the rest may hold what a later release needs."""
        told = {"Ready": (False, reason, message), "Stalled": (True, reason, message)}
        status = with_conditions(WatchStatus(), generation, time.time(), **told)
        path = f"{names.api_path(key.namespace, names.WATCHES, key.name)}/status"
        for failures in range(1, 10):
            try:
                await self._kube.raw("PATCH", path, {"status": status.as_json()}, content_type=MERGE_PATCH)
                return
            except ApiError as error:
                log.warning("ProfileWatch %s/%s: %s", key.namespace, key.name, error)
                await asyncio.sleep(CONTROLLER.delay(failures))
