"""All the pods of a watch's namespace, to see where one has gone. A few are listed each time, and many are followed."""

import asyncio
from contextlib import aclosing

from rankscope.api.target import Selector
from rankscope.cluster.pods import Pod
from rankscope.cluster.workloads import PodSet
from rankscope_operator.kube.client import ONLY_METADATA, Kube
from rankscope_operator.kube.namespaces import Interest, Namespaces
from rankscope_operator.kube.targets import list_pods

_MANY = 500
_PAGE_SECONDS = 5.0
_ALL = PodSet(Selector())


class WatchedPods:
    def __init__(self, kube: Kube, namespaces: Namespaces, namespace: str) -> None:
        self._kube = kube
        self._namespaces = namespaces
        self._namespace = namespace
        self._interest = Interest()
        self._are_many: bool | None = None

    @property
    def have_changed(self) -> bool:
        """Only of those that are followed is that known."""
        return self._interest.changed.is_set()

    async def now(self) -> list[Pod] | None:
        """None while the API server has not told all of them. Raises ApiError or TimeoutError."""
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
