"""Pods that run one Slurm job after another."""

from rankscope.api.watch import JobName
from rankscope.records.protocol import Pulse
from rankscope.records.pulses import Ending
from tests.unit.core.watch.test_watcher import START, World

FIRST, SECOND = JobName(kind="SlurmJob", name="12"), JobName(kind="SlurmJob", name="13")


def crash(at):
    return [Ending(at, "slurmd", 7, rank=0, exception="ValueError", exit_code=1)]


def test_a_crash_stays_with_its_job_and_the_next_job_inherits_no_history():
    world = World().change(job=FIRST, since=START).run(60)
    endings = crash(world.now)
    world.watcher.heard("train-0", Pulse(endings=endings), world.now)
    since = world.now + 0.1
    world.change(job=SECOND, since=since, started=since).stay_silent(1)  # before the crash is judged
    world._after.clear()
    world.run(60, step=2, pulse=lambda member: {"endings": endings if member.uid == "train-0" else []})

    assert [(incident.type, incident.workload) for incident in world.status.incidents] == [("Crash", FIRST)]
    first, second = world.status.jobs
    assert (first.workload, first.state, first.pod_names) == (FIRST, "Crashed", None)
    assert (second.workload, second.pod_names) == (SECOND, [f"train-{rank}" for rank in range(4)])
    assert second.step_micros > 1.9e6 and sum(second.time.values()) <= 62


def test_the_next_job_s_crash_is_not_the_last_one_s_while_the_pod_is_not_listed_again():
    world = World().change(job=FIRST, since=START).run(60)
    world.watcher.heard("train-0", Pulse(endings=crash(world.now)), world.now, slurm_job="13")
    assert not world.watcher.jobs[FIRST].episodes
    world.watcher.heard("train-0", Pulse(endings=crash(world.now)), world.now, slurm_job="12")
    assert world.watcher.jobs[FIRST].episodes
