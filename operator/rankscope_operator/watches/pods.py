"""All the pods of a watch's namespace, to see where one has gone. A few are listed each time, and many are followed."""

import asyncio
import time
from contextlib import aclosing

from rankscope.api.target import Selector
from rankscope.cluster.pods import Pod
from rankscope.cluster.workloads import PodSet
from rankscope_operator.kube.client import ONLY_METADATA, Kube
from rankscope_operator.kube.namespaces import Interest, Namespaces
from rankscope_operator.kube.targets import list_pods
from rankscope_operator.watches.failed_pods import FailedPods

_MANY = 500
_PAGE_SECONDS = 5.0
_ALL = PodSet(Selector())


class WatchedPods:
    def __init__(self, kube: Kube, namespaces: Namespaces, failed: FailedPods, namespace: str) -> None:
        self._kube = kube
        self._namespaces = namespaces
        self._failed, self._failed_until = failed, -float("inf")
        self._namespace = namespace
        self._interest = Interest(is_in_agents=False)
        self._are_many: bool | None = None

    @property
    def are_followed(self) -> bool:
        return bool(self._are_many)

    @property
    def have_changed(self) -> bool:
        """Only of those that are followed is that known."""
        return self._interest.changed.is_set()

    async def now(self) -> list[Pod] | None:
        """None while the API server has not told all of them. Raises ApiError or TimeoutError.

        One that has gone with a crash that no controller heard of is among them once more.
        """
        if (pods := await self._present()) is None:
            return None
        since, self._failed_until = self._failed_until, time.monotonic()
        gone = self._failed.since(self._namespace, since, self._failed_until)
        listed = {pod.metadata.uid for pod in pods} if gone else set()
        return pods + [pod for pod in gone if pod.metadata.uid not in listed]

    async def _present(self) -> list[Pod] | None:
        if self._are_many is None:
            self._are_many = await self._has_a_second_page()
        if not self._are_many:
            pods = await list_pods(self._kube, self._namespace, _ALL, _PAGE_SECONDS)
            self._are_many = len(pods) > _MANY
            return pods
        shared = self._namespaces.follow(self._namespace)
        shared.interests.add(self._interest)
        if (followed := shared.matching(_ALL)) is not None:
            self._interest.changed.clear()
            if len(followed) < _MANY / 2:
                self.close()
        return followed

    async def _has_a_second_page(self) -> bool:
        path = f"/api/v1/namespaces/{self._namespace}/pods"
        async with (
            asyncio.timeout(_PAGE_SECONDS),
            aclosing(self._kube.pages(path, None, _MANY, ONLY_METADATA)) as pages,
        ):
            return bool((await anext(pages)).metadata.rest)

    def close(self) -> None:
        self._are_many = False
        if shared := self._namespaces.followed(self._namespace):
            shared.interests.discard(self._interest)
