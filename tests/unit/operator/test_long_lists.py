"""A namespace with more pods than one request can list in time."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from rankscope.api.target import Selector, Target
from rankscope.client.targets.lookup import look_up
from rankscope.cluster.workloads import PodSet
from rankscope_operator.kube.client import Kube
from rankscope_operator.kube.namespaces import Namespaces
from rankscope_operator.kube.targets import list_pods
from rankscope_operator.watches import pods as watched
from rankscope_operator.watches.failed_pods import FailedPods

PAGES = 12


def page(query):
    assert query["limit"]
    number = int(query.get("continue", 0))
    pod = {"metadata": {"name": str(number), "uid": str(number)}, "spec": {"containers": []}}
    return json.dumps(
        {"metadata": {"continue": str(number + 1)} if number + 1 < PAGES else {}, "items": [pod]}
    ).encode()


class SlowKube(Kube):
    def __init__(self, seconds):
        self.seconds = seconds

    async def raw(self, method, path, query, accept):
        await asyncio.sleep(self.seconds)
        return page(query)


def test_the_controller_waits_for_as_long_as_pages_come():
    assert len(asyncio.run(list_pods(SlowKube(0.1), "ml", PodSet(Selector()), page_seconds=1))) == PAGES
    with pytest.raises(TimeoutError):
        asyncio.run(list_pods(SlowKube(60), "ml", PodSet(Selector()), page_seconds=0.01))


def test_the_command_line_reads_every_page():
    cluster = SimpleNamespace(namespace="ml", path=str, raw=lambda action, path, query: page(query))
    assert len(look_up(cluster, Target(selector=Selector(match_labels={"a": "b"}))).all_pods) == PAGES


class FollowedKube(SlowKube):
    def __init__(self):
        super().__init__(0)
        self.lists, self.events = 0, asyncio.Queue()

    async def raw(self, method, path, query, accept):
        self.lists += "continue" not in query
        return await super().raw(method, path, query, accept)

    async def watch(self, path, version, only):
        while True:
            yield await self.events.get()


def test_a_watch_follows_many_pods_and_does_not_list_them_again(monkeypatch):
    monkeypatch.setattr(watched, "_MANY", PAGES - 1)

    async def names(pods):
        async with asyncio.timeout(30):
            while not pods.have_changed or (found := await pods.now()) is None:
                await asyncio.sleep(0.01)
        return {pod.metadata.name for pod in found}

    async def follow():
        kube = FollowedKube()
        pods = watched.WatchedPods(kube, namespaces := Namespaces(kube), FailedPods(), "ml")
        assert await pods.now() is None
        before, lists = await names(pods), kube.lists
        kube.events.put_nowait(json.dumps({"type": "DELETED", "object": {"metadata": {"name": "3"}}}).encode())
        assert before - await names(pods) == {"3"} and (len(before), kube.lists) == (PAGES, lists)
        pods.close()
        assert not namespaces.followed("ml").interests

    asyncio.run(follow())
