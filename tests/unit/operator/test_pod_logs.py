import asyncio
from types import SimpleNamespace

from rankscope_operator.watches.adapters import ClusterPorts


def test_the_log_is_that_of_the_attempt_that_failed():
    logs = {"false": b"1970-01-01T00:02:00Z the next attempt\n", "true": b"1970-01-01T00:00:30Z the failure\n"}

    async def raw(method, path, query, accept):
        assert (path, query["container"]) == ("/api/v1/namespaces/ml/pods/train-1/log", "trainer")
        return logs[query["previous"]]

    ports = ClusterPorts(SimpleNamespace(raw=raw), None, None, SimpleNamespace(namespace="ml"), *[None] * 5)
    incident = SimpleNamespace(pod="train-1")
    assert asyncio.run(ports.log(incident, "trainer", 10, 31)) == "the failure"
    assert asyncio.run(ports.log(incident, "trainer", 100, 121)) == "the next attempt"
