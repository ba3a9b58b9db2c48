"""The file with all of a watch's jobs and incidents, for a status that lacks the room."""

import asyncio
from collections.abc import Callable

from rankscope.analysis.collected import File
from rankscope.api.watch import WHOLE_WATCH, WholeWatch
from rankscope.run.decisions.status import moment
from rankscope.watch.status import job_status, with_its_time
from rankscope.watch.watcher import Watcher


async def whole_of(watcher: Watcher, clock: Callable[[], float]) -> dict[str, File]:
    """Thousands of jobs take seconds, so the pulses go on between them."""
    began, jobs = clock(), []
    for job in list(watcher.jobs.values()):
        if listed := job_status(watcher, job, now := clock()):
            jobs.append(with_its_time(listed, watcher, now))
        await asyncio.sleep(0)
    whole = WholeWatch(jobs=jobs, incidents=[case.incident for case in watcher.cases], updated_at=moment(int(began)))
    return {WHOLE_WATCH: (whole.model_dump_json(exclude_none=True).encode(), "application/json")}
