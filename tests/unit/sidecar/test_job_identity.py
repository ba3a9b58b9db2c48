"""Which job the sidecar takes its pod to be in."""

from rankscope_sidecar.probes.status import ProbeStatus
from rankscope_sidecar.watch.job_identity import JobTracker


def rank(pid, born=0, ancestors=(), **variables):
    return ProbeStatus(1, pid, born=born, ancestors=ancestors, group_rank=(0, 2), job_variables=variables)


def test_an_elastic_job_keeps_its_rendezvous_through_restarts_and_its_launcher_s_death():
    tracker = JobTracker()
    launcher = ProbeStatus(1, 1, is_launcher=True, job_flags="--nnodes=2:4 --rdzv-endpoint=store")
    tracker.heard("c", launcher, 1)
    first = tracker.current
    child = rank(2, ancestors=(1,), MASTER_ADDR="chosen", MASTER_PORT="40123", GROUP_WORLD_SIZE="2")
    tracker.heard("c", child, 2)
    tracker.lost("c", launcher, 3)
    tracker.heard("c", child, 4)
    tracker.lost("c", child, 5)
    assert tracker.current is first and (first.host, first.pods, first.since) == ("store", 2, 0)


def test_a_helper_names_no_job():
    tracker, variables = JobTracker(), {"MASTER_ADDR": "lead", "WORLD_SIZE": "2"}
    tracker.heard("c", ProbeStatus(1, 1, job_variables=variables), 1)
    assert tracker.current is None
    tracker.heard("c", rank(1, **variables), 2)
    assert tracker.current.host == "lead"


def test_a_slurm_job_begins_in_a_pod_once_the_last_has_ended():
    tracker = JobTracker()
    first, second = (rank(pid, 10 * pid, SLURM_JOB_ID=str(pid), SLURMD_NODENAME="n") for pid in (1, 2))
    tracker.heard("c", first, 11)
    tracker.heard("c", second, 21)
    assert (tracker.current.slurm_job, tracker.current.since) == ("1", 10)
    tracker.lost("c", first, 30)
    tracker.heard("c", second, 31)
    assert tracker.current.slurm_job == "2" and 30 < tracker.current.since < 31
