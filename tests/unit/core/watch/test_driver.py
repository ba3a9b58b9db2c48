"""What a watch does between two looks at its jobs."""

import asyncio
import time
from contextlib import closing
from unittest.mock import AsyncMock

import pytest

from rankscope.api.status import Phase, Status
from rankscope.api.watch import CaptureState, JobName, WatchSpec, WatchStatus
from rankscope.run.agents import AgentRegistry
from rankscope.watch import cases
from rankscope.watch.driver import WatchDriver
from rankscope.watch.pace import Pace
from rankscope.watch.watcher import Watcher
from tests.fakes.crowd import Crowd, Job


class Slowest(Pace):
    pause_seconds = 3600


def test_a_capture_is_begun_and_its_answer_published_without_another_look():
    ports, watcher = AsyncMock(), Watcher("uid", WatchSpec(), WatchStatus(), 0, time.time(), Slowest())
    ports.members.return_value = ports.without_pods.return_value = None
    ports.store.return_value = "s3://profiles/hang/"
    ended = Status(phase=Phase.SUCCEEDED, verdict="nothing is stuck")
    ports.capture_status.side_effect = lambda _: ended if ports.start_capture.await_count else None
    watcher.cases.append(case := cases.of_a_hang("uid", JobName(kind="Job", name="train"), time.time()))
    case.change(capture=CaptureState.RUNNING, session="hang")
    case.capture_began = time.time()
    driver = WatchDriver("all", watcher, WatchStatus(), AgentRegistry(), ports)

    async def run():
        running = asyncio.create_task(driver.run())
        while not any(call.args[0].incidents[0].capture == "Done" for call in ports.publish.await_args_list):
            await asyncio.sleep(0.05)
        running.cancel()

    asyncio.run(asyncio.wait_for(run(), 60))
    assert (ports.members.await_count, ports.start_capture.await_count) == (1, 1)


@pytest.mark.parametrize("is_resumed", [False, True])
def test_the_count_of_jobs_grows_while_their_pods_are_still_coming(is_resumed):
    with closing(Crowd([Job(f"job-{at}", 1) for at in range(6)], time.time() - 20)) as crowd:
        crowd.silent = {f"job-{at}-0" for at in range(2, 6)}
        crowd.run(5)
        earlier = crowd.status if is_resumed else WatchStatus()
        driver = WatchDriver("all", crowd.watcher, earlier, AgentRegistry(), AsyncMock())
        crowd.run(1).watcher.returning.goes_on(time.time())
        asyncio.run(driver.publish())
        assert driver.status.job_count == 2
        crowd.silent = set()
        crowd.run(14)
        asyncio.run(driver.publish())
        assert driver.status.job_count == 6
        assert is_resumed or len(driver.status.jobs) == 6
