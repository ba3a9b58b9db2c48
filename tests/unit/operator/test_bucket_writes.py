"""The controller writes over its own versions without asking, and over no successor's."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from rankscope.storage.store import StorageUnavailable, VersionChanged
from rankscope_operator.kube.client import ApiError
from rankscope_operator.storage.buckets import Buckets


class OneFile:
    body, reads = None, 0  # the body is its own version

    def version(self, key):
        self.reads += 1
        return self.body

    def put_over(self, version, key, body, content_type):
        if version != self.body:
            raise VersionChanged(key)
        self.body = body
        return body


def test_only_somebody_else_s_version_is_read_and_needs_the_lease():
    store, fence = OneFile(), AsyncMock()
    buckets = Buckets(None, None, fence)

    def write(body):
        asyncio.run(buckets.write("ml", store, {"job.json": (body, "text/plain")}))
        return store.body, store.reads, fence.confirm.await_count

    assert [write("first"), write("second")] == [("first", 1, 0), ("second", 1, 0)]
    store.body = "a person's"
    assert write("third") == ("third", 2, 1)
    store.body, fence.confirm.side_effect = "a successor's", ApiError(0, "No answer.")
    with pytest.raises(StorageUnavailable, match="another controller's"):
        write("late")
    assert store.body == "a successor's"
