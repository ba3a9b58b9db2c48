import asyncio
import time
from types import SimpleNamespace

import pytest

from rankscope.api.status import ConditionType, Phase, Reason
from rankscope.run import driver
from rankscope.run.agents import AgentRegistry
from rankscope.run.ports import Ports
from rankscope.run.states import actions, events
from rankscope.run.states.model import Finalizing, Uploading
from tests.unit.core.run.test_machine import calm

TROUBLE = "The bucket has not answered."


def test_a_write_that_hangs_is_explained_before_it_fails(monkeypatch):
    monkeypatch.setattr(driver, "SLOW_STORAGE_SECONDS", 0.01)
    world = calm(actions.StoreFiles)

    async def first_status():
        said = asyncio.Queue()
        folder = SimpleNamespace(
            put_by_grant=lambda *_: asyncio.Event().wait(), trouble=lambda: asyncio.sleep(0, TROUBLE)
        )
        status = SimpleNamespace(set_phase=lambda *arguments: said.put_nowait(arguments))
        ports = Ports(AgentRegistry(), None, None, status, time.time)
        run = driver.Driver("job", ports, (world.state, [world.state.pending]))
        run._calls._folder = folder
        running = asyncio.create_task(run.run())
        try:
            return await asyncio.wait_for(said.get(), 10)
        finally:
            running.cancel()

    phase, reason, message, _ = asyncio.run(first_status())
    assert (phase, reason) == (Phase.PENDING, Reason.WAITING_FOR_STORAGE) and message.startswith(TROUBLE)


@pytest.mark.parametrize("where", ["planning", "resuming", "finalizing"])
def test_the_run_goes_on_when_the_bucket_answers_again(where):
    world = calm(actions.StoreFiles)
    while where != "planning" and not isinstance(world.state, Uploading if where == "resuming" else Finalizing):
        world.finish_call(min(range(len(world.calls)), key=lambda at: world.calls[at][0]))
        for agent in world.agents.values() if where == "finalizing" else ():
            world.work(agent)
    if where == "resuming":
        world.stored = world.said
        world.restart()

    world.tell(events.StorageHangs(TROUBLE))
    ready = world.said.condition(ConditionType.READY)
    assert ready.reason == Reason.WAITING_FOR_STORAGE and TROUBLE in ready.message
    world.settle(60)
    assert world.said.phase is Phase.SUCCEEDED
