"""Jobs whose pods share no label: their ranks name a rendezvous, or a Slurm job."""

import json

import pytest

from bench.watch.running import is_explained, plant
from tests.e2e.tenant import QUICK, outcomes, sleeper, trainer_container
from tests.e2e.test_targets import is_injected
from tests.e2e.test_watch import DOUBLES, TRIGGERS, await_incident, await_state
from tests.waiting import eventually

# Like slurmd, it gives a job none of its own variables.
NODE = """trap 'exit 0' TERM
while sleep 0.2; do for script in /control/*.sbatch; do
    [ -e "$script" ] && mv "$script" "$script.run" && env -i PATH="$PATH" sh "$script.run" &
done; done"""


def write(tenant, pod, name, text):
    folder = tenant.control(pod)
    eventually(folder.exists, f"the volume of {pod}")
    (folder / "partial").write_text(text)
    (folder / "partial").rename(folder / name)


@pytest.mark.long
def test_ranks_that_share_a_rendezvous_are_watched_and_captured_as_one_job(tenant, rankscope):
    tenant.watch("all", triggers=TRIGGERS)
    hidden = ["sh", "-c", "until [ -e /control/start ]; do sleep 0.1; done; . /control/start"]
    for name in "a", "b":
        tenant.pod(
            name,
            trainer_container(env=DOUBLES, command=hidden),
            hostAliases=[{"ip": "127.0.0.1", "hostnames": ["lead"]}],
        )
    launch = trainer_container(ranks=1, launch=["--nnodes=2", "--master-addr=lead"], script="job.py")
    program, *words = launch["command"]
    for at, name in enumerate("ab"):
        write(tenant, name, "start", f"exec {program} --node-rank={at} {' '.join(words)}")

    def whole(status):
        return next((job for job in status.get("jobs", ()) if (job["state"], job["ranks"]) == ("Healthy", 2)), None)

    job = tenant.await_watch("all", whole)
    assert (job["workload"]["kind"], job["podNames"]) == ("Rendezvous", ["a", "b"])
    assert tenant.watched("all")["jobCount"] == 1
    report = json.loads(rankscope("doctor", job["workload"]["name"], "-n", tenant.name, "-o", "json"))
    assert "2 pods running, prepared for torch." in [check["message"] for check in report["checks"]]

    plant(tenant.control("b"), "decode_slowly", 1)
    slow = await_incident(tenant, "Slowdown", is_explained)
    assert (slow["workload"], slow["pod"], slow["where"]["function"]) == (job["workload"], "b", "decode_slowly")
    assert outcomes(tenant.status(slow["session"])) == {"a": "Captured", "b": "Captured"}


def test_a_waiting_session_prepares_only_the_pods_of_its_rendezvous(tenant, rankscope):
    def rank(host):
        variables = {"MASTER_ADDR": host, "WORLD_SIZE": "2"}
        return sleeper() | {"env": [{"name": name, "value": value} for name, value in variables.items()]}

    for name in "a", "b":
        tenant.pod(name, rank("lead"), labels={}, nodeSelector={"never": "scheduled"})
    refusal = rankscope.run("capture", "rendezvous/lead", "-n", tenant.name).stderr
    name = refusal.split("rendezvous/")[1].split("?")[0]
    tenant.session("early", {"workload": {"kind": "Rendezvous", "name": name}})
    eventually(lambda: is_injected(tenant.pod("c", rank("lead"), labels={}, dry_run="All")))
    assert not is_injected(tenant.pod("d", rank("other"), labels={}, dry_run="All"))


@pytest.mark.long
def test_slurm_jobs_that_share_nodes_are_apart(tenant, rankscope):
    def submit(pod, number, nodes=1, **variables):
        variables |= {"SLURM_JOB_ID": number, "SLURMD_NODENAME": pod, "SLURM_STEP_NUM_NODES": nodes, "STEP": 0.1}
        variables |= {"CONTROL": f"/control/{number}", "GLOO_SOCKET_IFNAME": "lo", "USER": "a"}
        exports = " ".join(f"{name}={value}" for name, value in variables.items())
        script = f"export PYTHONPATH=/rankscope/c0/probe {exports}; mkdir $CONTROL; exec python /app/trainer.py"
        write(tenant, pod, f"{number}.sbatch", script)

    def training(status):
        return {job["workload"]["name"]: (job["podNames"], job["ranks"]) for job in status["jobs"] if job["ranks"]}

    for name in "a", "b":
        tenant.pod(name, trainer_container(command=["sh", "-c", NODE]))
    port = trainer_container(ranks=1)["command"][2].partition("=")[2]
    for rank, name in enumerate("ab"):
        submit(name, 12, nodes=2, RANK=rank, WORLD_SIZE=2, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)

    # With no watch, only the controller knows its pods.
    session = json.loads(rankscope("capture", "slurmjob/12", "--duration=1s", "-n", tenant.name, "-o", "json"))
    assert (outcomes(session["status"]), session["status"]["ranks"]) == ({"a": "Captured", "b": "Captured"}, 2)

    tenant.watch("all", triggers={"slowdown": {"enabled": False}, "straggler": {"enabled": False}})
    submit("b", 13)
    eventually((tenant.control("b") / "13/step-0").exists, "the second job to train")
    assert tenant.succeed("shared", {"workload": {"kind": "SlurmJob", "name": "12"}}, QUICK)["ranks"] == 2
    tenant.await_watch("all", lambda status: status.get("jobs") and training(status) == {"12": (["a", "b"], 2)})

    (tenant.control("a") / "12/stop").touch()
    tenant.await_watch("all", lambda status: training(status) == {"13": (["b"], 1)})
    await_state(tenant, "12", "Ended")
    assert not tenant.watched("all")["incidents"]
