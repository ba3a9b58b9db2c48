"""Failed pods with a crash that no controller had stored."""

import asyncio
import json
import time
from types import SimpleNamespace

import msgspec

from rankscope import names
from rankscope.cluster.pods import Pod
from rankscope.records.pulses import Ending, LastWords
from rankscope_operator.kube.client import ApiError
from rankscope_operator.watches import failed_pods


def body_of(name, namespace="ml", has_crashed=True, at=1):
    message = msgspec.json.encode(LastWords([Ending(at, "trainer", 7, exit_code=1)] * has_crashed)).decode()
    sidecar = {"name": names.SIDECAR, "state": {"terminated": {"message": message}}}
    metadata = {"name": name, "uid": name, "namespace": namespace}
    return {"metadata": metadata, "spec": {"containers": []}, "status": {"initContainerStatuses": [sidecar]}}


def pod(*given, **more):
    return msgspec.convert(body_of(*given, **more), Pod)


def told(kept, namespace, since, now):
    return [one.metadata.name for one in kept.since(namespace, since, now)]


def test_a_watch_is_told_once_of_its_namespaces_crashes_for_five_minutes():
    kept = failed_pods.FailedPods()
    for one in pod("crashed"), pod("crashed"), pod("stored", has_crashed=False), pod("theirs", "other"):
        kept.add(one, 100)
    assert [told(kept, "ml", since, now) for since, now in ((0, 101), (101, 102), (0, 401))] == [["crashed"], [], []]


def test_a_namespace_keeps_the_pods_that_ended_first_and_takes_no_room_from_another(monkeypatch):
    monkeypatch.setattr(failed_pods, "_MOST_IN_A_NAMESPACE", 2)
    kept = failed_pods.FailedPods()
    for one in pod("c", at=3), pod("b", at=2), pod("a"), pod("theirs", "other"):
        kept.add(one, 100)
    assert (told(kept, "ml", 0, 101), told(kept, "other", 0, 101)) == (["a", "b"], ["theirs"])
    kept.add(pod("later"), 500)
    assert told(kept, "ml", 0, 501) == ["later"]


def test_it_begins_with_the_recent_failures_and_after_an_outage_goes_on_where_it_was():
    asked = []

    async def pages(*_):
        items = [json.dumps(body_of(name, at=at)) for name, at in (("long ago", 1), ("lately", time.time()))]
        yield SimpleNamespace(metadata=SimpleNamespace(resource_version="1"), items=items)

    async def watch(path, version, only):
        asked.append(version)
        if len(asked) == 1:
            yield json.dumps({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}})
            raise ApiError(0, "The API server did not answer.")
        yield json.dumps({"type": "ADDED", "object": body_of("crashed")})
        await asyncio.Event().wait()

    async def follow():
        kept = failed_pods.FailedPods()
        following = asyncio.create_task(kept.follow(SimpleNamespace(pages=pages, watch=watch)))
        async with asyncio.timeout(30):
            while "crashed" not in told(kept, "ml", 0, time.monotonic()):
                await asyncio.sleep(0.01)
        following.cancel()
        assert told(kept, "ml", 0, time.monotonic()) == ["crashed", "lately"]

    asyncio.run(follow())
    assert asked == ["1", "7"]
