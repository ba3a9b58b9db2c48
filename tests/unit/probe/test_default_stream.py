"""A driver whose stream is locked, as it is while a launch waits for room in it."""

import threading
from types import SimpleNamespace

import pytest

from rankscope_probe.default_stream import DefaultStream
from tests.waiting import eventually


class Driver(SimpleNamespace):
    def __init__(self, answer):
        super().__init__(answer=answer, lock=threading.Lock(), queries=0, has_a_context=set())
        self.cuDevicePrimaryCtxRetain = self.cuThreadExchangeStreamCaptureMode = lambda *_: 0

    def cuCtxSetCurrent(self, context):
        self.has_a_context.add(threading.get_ident())
        return 0

    def cuStreamQuery(self, stream):
        self.queries += 1
        with self.lock:
            return self.answer if threading.get_ident() in self.has_a_context else 201


@pytest.mark.parametrize("may_block", [False, True])
@pytest.mark.parametrize(("answer", "has_work"), [(0, False), (600, True)])
def test_it_tells_what_the_driver_does(may_block, answer, has_work):
    stream = DefaultStream(Driver(answer), 0)
    assert [stream.has_work(may_block) for _ in range(2)] == [has_work] * 2


def test_a_locked_stream_has_work_and_is_asked_once():
    stream = DefaultStream(driver := Driver(0), 0)
    with driver.lock:
        assert [stream.has_work(may_block) for may_block in (False, False, True)] == [True] * 3
        eventually(lambda: driver.queries == 1, "the question")
    eventually(lambda: not stream.has_work(may_block=False), "an idle stream")


def test_an_error_of_the_device_is_raised():
    with pytest.raises(RuntimeError, match="719"):
        DefaultStream(Driver(719), 0).has_work(may_block=True)
