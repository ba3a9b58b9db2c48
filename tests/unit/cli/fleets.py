"""Simulated fleets whose present is now, for the page."""

import time
from contextlib import closing

from tests.fakes.crowd import Crowd, Job


def a_night(bucket, hours=1.0):
    """Three jobs: one with a life full of events, one that loses 32% with no incident, and a healthy one."""
    jobs = Job("llama", 4, 2.0), Job("vision", 2, 0.5, loses=0.32, first_node=2), Job("bert", 1, 1.0, first_node=9)
    tenth, (llama, vision, _) = 360 * hours, jobs
    with closing(Crowd(jobs, time.time() - 10 * tenth - 160, bucket=bucket)) as crowd:

        def run(tenths):
            return crowd.run(tenths * tenth, every=4)

        vision.hot = 3
        run(1).pause("llama", "Checkpointing", tenth / 6, "Saved")
        vision.hot = None
        run(1).pause("llama", "Evaluating", tenth / 4)
        run(1)
        llama.late = {19: 0.9}
        run(1.5)
        llama.late = {}
        run(0.5).pause("llama", "Checkpointing", tenth / 6, "Saved")
        run(1).crash("llama", 5).run(60)
        run(2)
        llama.late, llama.hot = {19: 0.5}, 19
        run(2).run(time.time() - crowd.now, every=2)
        return crowd.watch


def many_jobs(bucket, jobs, pods=1):
    """Every 20th loses time in its steps, and every 50th has a slow rank."""
    fleet = [Job(f"job-{at:04}", pods, 0.4 + at % 7 / 10, first_node=at * pods) for at in range(jobs)]
    for at, job in enumerate(fleet):
        job.loses = (0.1 + at % 9 / 20) * (at % 20 == 3)
    with closing(Crowd(fleet, time.time() - 150, bucket=bucket)) as crowd:
        crowd.run(90, every=10)
        for job in fleet[::50]:
            job.late = {3: 0.2}
        return crowd.run(60, every=10).watch


def one_large_job(bucket, pods):
    """Its history is as large as one can be: all of its spans, each with as many late ranks as it holds."""
    job = Job("frontier", pods, 4.0, late={pods * 5: 1.5})
    with closing(Crowd([job], time.time() - 90, bucket=bucket)) as crowd:
        [watched] = crowd.run(50, every=25).watcher.jobs.values()
        for at in range(240):
            late = {(at * 4099 + 257 * other) % (8 * pods): 0.1 + other / 100 for other in range(32)}
            start = crowd.now + at / 12
            watched.books.history.compared(start, start + 1 / 12, late, lambda rank: f"gpu-{rank // 8}")
        return crowd.run(40, every=20).watch
