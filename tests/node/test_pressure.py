"""Memory, disk and drains, as the kernel and the kubelet enforce them."""

from rankscope import names
from tests.node.team import status_of


def crash_of(team, job):
    [crash] = team.until(lambda: team.incidents(job, "Crash"), "a crash")
    return crash


def test_a_trainer_that_the_kernel_kills_is_the_culprit_and_its_peer_is_not(team):
    team.job("greedy", pods=2)
    team.await_state("greedy", "Healthy")
    team.order("greedy", "take_all_memory", rank=1)
    team.until(lambda: crash_of(team, "greedy").get("reason") == "OutOfMemory", "the reason")
    assert crash_of(team, "greedy")["rank"] == 1


def test_a_loaders_worker_that_the_kernel_kills_is_out_of_memory(team):
    team.job("loading", env={"WORKERS": "1"})
    team.await_state("loading", "Healthy")
    team.order("loading", "worker_takes_all_memory")
    team.until(lambda: crash_of(team, "loading").get("reason") == "OutOfMemory", "the reason")
    assert crash_of(team, "loading")["rank"] == 0


def test_a_job_outlives_a_sidecar_that_the_kernel_kills(team):
    team.job("steady")
    team.await_state("steady", "Healthy")
    team.node.shell(f"echo 1M > {team.cgroup(team.pods('steady')[0], names.SIDECAR)}/memory.max")

    def is_back():
        sidecar = status_of(team.pods("steady")[0], names.SIDECAR)
        return sidecar["restartCount"] and sidecar["started"] and sidecar["lastState"]["terminated"]["reason"]

    assert team.until(is_back, "a new sidecar") == "OOMKilled"
    team.await_steps("steady")
    status = team.capture("steady", "--steps", "3")
    assert (status["phase"], status["ranks"]) == ("Succeeded", 1), status
    team.finish("steady")
    assert team.incidents("steady", "Crash", "Hang") == []


def test_a_capture_stays_within_the_trainers_cgroup(team):
    team.job("dense", env={"ORDER": "many_operators"})
    team.await_steps("dense")
    cgroup = team.cgroup(team.pods("dense")[0], "trainer")
    used = int(team.node.shell(f"awk '$1 == \"anon\" {{print $2}}' {cgroup}/memory.stat").stdout)
    team.node.shell(f"echo {used + (150 << 20)} > {cgroup}/memory.max")
    status = team.capture("dense", "--duration", "30s")
    assert (status["phase"], status["ranks"]) == ("Succeeded", 1), status
    assert "oom_kill 0" in team.node.shell(f"cat {cgroup}/memory.events").stdout
    team.finish("dense")


def test_an_eviction_for_disk_is_told_in_the_kubelets_words(team):
    team.job("logging", limits={"ephemeral-storage": "150Mi"})
    team.await_state("logging", "Healthy")
    assert team.capture("logging", "--steps", "3")["phase"] == "Succeeded"
    team.order("logging", "fill_the_disk")
    team.until(lambda: team.pods("logging")[0]["status"].get("reason") == "Evicted", "the eviction")
    team.await_state("logging", "Crashed")
    crash = crash_of(team, "logging")
    assert "ephemeral local storage" in crash["verdict"] and "where" not in crash


def test_a_drain_is_not_held_up_and_is_no_crash(team, node):
    team.job("drained", pods=2, terminationGracePeriodSeconds=600, command=["sh", "-c", FORWARDS_SIGTERM])
    team.await_state("drained", "Healthy")
    flags = ["--pod-selector=batch.kubernetes.io/job-name=drained", "--delete-emptydir-data", "--timeout=300s"]
    try:
        node.run("kubectl", "drain", node.name, *flags)
    finally:
        node.run("kubectl", "uncordon", node.name)
    team.until(lambda: team.watched("drained").get("state", "Ended") in ("Ended", "Crashed"), "its end")
    assert team.incidents("drained", "Crash", "Hang") == []


FORWARDS_SIGTERM = "python /app/train.py & trap 'kill $!' TERM; wait $!; wait $!"
