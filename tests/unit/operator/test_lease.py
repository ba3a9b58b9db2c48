"""The Lease of a controller whose event loop is busy."""

import asyncio
import threading

import pytest

from rankscope_operator.election import lease
from rankscope_operator.election.lease import Lease, LeaseLost
from rankscope_operator.kube.client import ApiError


class Leases:
    def __init__(self):
        self.stored, self.written, self.closed = None, threading.Semaphore(0), False

    async def find(self, path):
        return self.stored

    async def call(self, method, path, body):
        if self.stored and self.stored["spec"]["holderIdentity"] != body["spec"]["holderIdentity"]:
            raise ApiError(409, "The object has been modified.")
        self.stored = body
        self.written.release()
        return body

    async def close(self):
        self.closed = True


def keeping(check, monkeypatch):
    """`check` runs on the event loop of the Lease's holder."""
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.01)
    leases = Leases()

    async def run():
        await (held := Lease(leases, "system", "controller", "a")).acquire()
        task = asyncio.create_task(held.keep(lambda: leases, None))
        await asyncio.sleep(0)
        try:
            await check(leases, task)
        finally:
            task.cancel()
            await asyncio.wait([task])

    asyncio.run(run())
    assert leases.closed


def test_it_is_renewed_while_the_loop_does_not_turn(monkeypatch):
    async def check(leases, task):
        assert all(leases.written.acquire(timeout=30) for _ in range(5))

    keeping(check, monkeypatch)


def test_a_loop_that_is_stuck_lets_it_run_out_and_renews_it_once_it_turns(monkeypatch):
    async def check(leases, task):
        monkeypatch.setattr(lease, "STUCK_SECONDS", 0.2)
        assert not all(leases.written.acquire(timeout=1) for _ in range(1000))
        assert await asyncio.to_thread(leases.written.acquire, timeout=30)

    keeping(check, monkeypatch)


def test_its_loss_reaches_the_controller(monkeypatch):
    async def check(leases, task):
        while not task.done():
            leases.stored = {"spec": {"holderIdentity": "b", "leaseTransitions": 1}}
            await asyncio.sleep(0.01)
        with pytest.raises(LeaseLost, match="b has taken"):
            task.result()

    keeping(check, monkeypatch)
