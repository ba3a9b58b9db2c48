"""One watch of a namespace's pods, and turns to look at them, for waiting ProfileSessions and a large ProfileWatch."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from rankscope.api.target import Target
from rankscope.cluster.pods import Pod, parse_to_keep
from rankscope.cluster.workloads import PodSet, may_be_first_pod
from rankscope_operator.kube.client import Kube
from rankscope_operator.kube.following import Follower

_TURN_SECONDS = 0.05
_TURN_SECONDS_PER_POD = 0.0005
_RECHECK_SECONDS = 5.0  # between two lookups of a workload whose pods have not changed
_UNUSED_SECONDS = 15.0


@dataclass(eq=False)
class Interest:
    """One ProfileSession's, in the pods of its target. With no target it is in all of them."""

    target: Target | None = None  # None before its first look
    pods: PodSet | None = None  # None while its workload cannot be found
    changed: asyncio.Event = field(default_factory=asyncio.Event)  # since its last look
    size: int = 0  # of its last look
    is_in_agents: bool = True  # that connect

    def is_in(self, pod: Pod) -> bool:
        name, labels = pod.metadata.name, pod.metadata.labels
        if self.pods:
            return self.pods.contains(name, labels)
        return self.target is None or may_be_first_pod(self.target, name, labels)


class NamespacePods:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self.interests: set[Interest] = set()
        self._pods: dict[str, Pod] = {}  # by name
        self._follower = Follower(kube, namespace, self._changed)
        self._listed = asyncio.Event()
        self._turn = asyncio.Lock()
        self._next_turn = self._rechecked = 0.0

    async def follow(self) -> None:
        """Until nobody has had an interest for a while."""
        following = asyncio.create_task(self._follower.run(self._listed.set))
        try:
            while True:
                await asyncio.sleep(_UNUSED_SECONDS)
                if not self.interests:
                    return
        finally:
            following.cancel()

    def _changed(self, name: str, body: msgspec.Raw | None) -> None:
        before, after = self._pods.pop(name, None), None if body is None else parse_to_keep(body)
        if after:
            self._pods[name] = after
        if before != after:
            self._wake(self.interests, before, after)

    def agent_connected(self, pod: str) -> None:
        """It can be ahead of its pod's status, which a kubelet may be unable to write."""
        self._wake((interest for interest in self.interests if interest.is_in_agents), self._pods.get(pod))

    def _wake(self, interests: Iterable[Interest], *pods: Pod | None) -> None:
        for interest in interests:
            if not interest.changed.is_set() and any(map(interest.is_in, filter(None, pods))):
                interest.changed.set()

    def matching(self, pods: PodSet) -> list[Pod] | None:
        """None while the watch is not up to date."""
        if not self._follower.is_current:
            return None
        return [pod for name, pod in self._pods.items() if pods.contains(name, pod.metadata.labels)]

    def may_recheck(self) -> bool:
        if is_due := time.monotonic() - self._rechecked > _RECHECK_SECONDS:
            self._rechecked = time.monotonic()
        return is_due

    async def wait(self, interest: Interest, seconds: float, until_a_change: bool) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._listed.wait()
                if until_a_change:
                    await interest.changed.wait()
                async with self._turn:
                    await asyncio.sleep(self._next_turn - time.monotonic())
                    self._next_turn = time.monotonic() + _TURN_SECONDS + _TURN_SECONDS_PER_POD * interest.size


class Namespaces:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._followed: dict[str, tuple[NamespacePods, asyncio.Task[None]]] = {}

    def followed(self, namespace: str) -> NamespacePods | None:
        pods, task = self._followed.get(namespace, (None, None))
        return pods if task and not task.done() else None

    def agent_connected(self, namespace: str, pod: str) -> None:
        if pods := self.followed(namespace):
            pods.agent_connected(pod)

    def follow(self, namespace: str) -> NamespacePods:
        if pods := self.followed(namespace):
            return pods
        pods = NamespacePods(self._kube, namespace)
        task = asyncio.create_task(pods.follow())
        task.add_done_callback(lambda _: self.followed(namespace) or self._followed.pop(namespace, None))
        self._followed[namespace] = pods, task
        return pods
