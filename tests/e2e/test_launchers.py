"""Real launchers, in pods that are labelled as their operators label them. Each job's planted fault is named."""

import os
import secrets
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from rankscope.errors import UserError
from tests.e2e import mpi_programs
from tests.e2e.tenant import INJECT, outcomes, pod_template, trainer_container
from tests.ports import free_port
from tests.waiting import eventually

SCRIPT = Path(__file__).with_name("launched.py").read_text()
PLANTED_LINE = next(at for at, line in enumerate(SCRIPT.splitlines(), 1) if line.endswith("# the planted line"))
BY_STEPS = {"steps": 6, "warmup": "0s", "delay": "0s"}
BY_TIME = {"duration": "2s", "warmup": "0s", "delay": "0s"}
POD_IP = {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}

on_loopback_only = pytest.mark.skipif(
    any(link.isup for name, link in psutil.net_if_stats().items() if name != "lo"),
    reason="Ray and mpirun listen on every address. Run this under tests/loopback.sh, as root.",
)


@pytest.fixture
def user(tenant):
    """A namespace with the job's script, and a watch that starts no capture of its own."""
    if not tenant.sandbox.isolated:
        pytest.skip("These pods need their own names and folders, and so bubblewrap.")
    tenant.core.patch_namespaced_config_map("trainer", tenant.name, {"data": {"launched.py": SCRIPT}})
    tenant.watch("all", capturesPerDay=0)
    return tenant


@pytest.fixture
def declare(user):
    """Stores a workload whose operator is not installed. Other tests expect its kind not to be served."""
    kinds = []

    def store(api_version, kind, spec):
        kinds.append(user.stub_crd(api_version, kind, f"{kind.lower()}s"))
        body = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "train"}, "spec": spec}
        eventually(lambda: user.apply(body, check=False).returncode == 0, f"{kind} to be served")

    yield store
    for name in kinds:
        user.kubectl("delete", "crd", name)


def container(command, env=None, mounts=(), **fields):
    made = trainer_container(env=env, **fields) | {"command": ["sh", "-ec", command]}
    made["env"].append(POD_IP)
    made["volumeMounts"] += mounts
    return made


def address_once_ready(user, pod):
    def address():
        assert_none_has_failed(user)
        status = user.core.read_namespaced_pod(pod, user.name).status
        return any((one.type, one.status) == ("Ready", "True") for one in status.conditions or ()) and status.pod_ip

    return eventually(address, lambda: f"{pod} to be ready:\n{logs(user)}", every=0.2)


def pods(user):
    return sorted(pod.metadata.name for pod in user.core.list_namespaced_pod(user.name).items)


def logs(user):
    return "\n".join(f"{pod}: {user.sandbox.logs(user.name, pod, 'trainer')[-3000:]}" for pod in pods(user))


def assert_none_has_failed(user):
    assert not user.core.list_namespaced_pod(user.name, field_selector="status.phase=Failed").items, logs(user)


def await_ranks(user):
    """The pod of each of the two ranks, as the ranks themselves tell it."""

    def found():
        assert_none_has_failed(user)
        homes = {int(file.name[5:]): pod for pod in pods(user) for file in user.control(pod).glob("step-*")}
        return len(homes) == 2 and homes

    return eventually(found, lambda: f"both ranks to train:\n{logs(user)}", seconds=300, every=0.5)


def assert_the_fault_is_named(user, kind, window, homes, rankless=()):
    name = "by-steps" if "steps" in window else "by-time"
    status = user.succeed(name, {"workload": {"kind": kind, "name": "train"}}, window)

    assert status["ranks"] == 2
    assert outcomes(status) == dict.fromkeys(rankless, "NoRank") | dict.fromkeys(homes.values(), "Captured")
    first = status["findings"][0]
    assert (first["type"], first["rank"], first["pod"], first["cause"]) == ("Straggler", 1, homes[1], "DataLoading")
    where = first["where"]
    assert (where["function"], Path(where["file"]).name, where["line"]) == (
        "decode_slowly",
        "launched.py",
        PLANTED_LINE,
    )
    assert "rank 1" in status["verdict"] and "decode_slowly" in status["verdict"]
    if "steps" in window:
        for trace in user.traces(status).values():
            stepped = [event for event in trace["traceEvents"] if event.get("name", "").startswith("Optimizer.step#")]
            assert len(stepped) == window["steps"]


def assert_it_is_captured_and_watched(user, kind, rankless=(), windows=(BY_TIME, BY_STEPS)):
    homes = await_ranks(user)
    user.await_training(*homes.values())
    for window in windows:
        assert_the_fault_is_named(user, kind, window, homes, rankless)

    def has_the_job(status):
        [job] = status.get("jobs") or [{}]
        return job.get("ranks") == 2 and job.get("stepMicros") and job

    job = user.await_watch("all", has_the_job)
    assert (job["workload"], job["pods"]) == ({"kind": kind, "name": "train"}, len(set(homes.values())))
    assert job["stepMicros"] >= 190_000
    user.assert_unharmed(*set(homes.values()))


def assert_the_crash_is_named(user, how, words):
    (user.control(await_ranks(user)[1]) / how).touch()

    def found(status):
        crashes = (one for one in status.get("incidents", ()) if one["type"] == "Crash")
        return next((one for one in crashes if words in one.get("verdict", "")), None)

    assert user.await_watch("all", found)["rank"] == 1


def indexed_job(user, size, trainer):
    spec = {"completionMode": "Indexed", "completions": size, "parallelism": size, "backoffLimit": 0}
    spec["template"] = pod_template(trainer)
    user.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": spec})


def test_lightning_whose_first_rank_starts_the_other(user):
    indexed_job(user, 1, container("exec python /app/launched.py lightning"))
    assert_it_is_captured_and_watched(user, "Job")


@pytest.mark.long
def test_accelerate_launch_on_two_pods(user):
    # --multi_gpu chooses the launcher that GPU jobs get. The script itself keeps to the CPU.
    launch = "accelerate launch --multi_gpu --num_machines 2 --num_processes 2 --machine_rank $JOB_COMPLETION_INDEX"
    meet = f"--main_process_ip 127.0.0.1 --main_process_port {free_port()}"
    quiet = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    indexed_job(user, 2, container(f"exec {launch} {meet} /app/launched.py accelerate", quiet))
    assert_it_is_captured_and_watched(user, "Job")
    assert_the_crash_is_named(user, "exit", "exited with code 3")  # which only its launcher knows


# Ray looks up its route to a public address unless clusters are switched off, and then `ray start` refuses to join one.
# So they are off, and this is `ray start` with the refusal alone taken out.
RAY_START = """
import os
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda address=None: os.environ["POD_IP"]
main()
"""
RAY_VARIABLES = {
    "RAY_START": RAY_START,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # On a loaded machine, Ray would give up on its own processes.
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",
}


def ray_start(*options):
    ports = f"--dashboard-agent-listen-port={free_port()} --min-worker-port=0 --max-worker-port=0"
    # With a count of TPUs, and a file that names the provider, Ray asks no cloud's metadata address for either.
    return (
        "echo 'provider: {type: local}' > ~/ray_bootstrap_config.yaml; "
        f'python -c "$RAY_START" start --node-ip-address=$POD_IP {ports} --object-store-memory=80000000 '
        f"--resources='{{\"TPU\": 0}}' --disable-usage-stats {' '.join(options)}"
    )


@on_loopback_only
@pytest.mark.long
def test_ray_train_whose_ranks_are_threads_of_actors(user, declare):
    pytest.importorskip("ray")
    declare("ray.io/v1", "RayCluster", {"workerGroupSpecs": [{"replicas": 2}]})
    port, variables = free_port(), RAY_VARIABLES | {"RAY_AUTH_TOKEN": secrets.token_hex()}

    def pod(name, node_type, command, **fields):
        labels = {"ray.io/cluster": "train", "ray.io/node-type": node_type, "ray.io/is-ray-node": "yes", **INJECT}
        user.pod(name, container(command, variables, **fields), labels=labels)

    start = ray_start("--head", f"--port={port}", "--num-cpus=0", "--include-dashboard=false", "--no-monitor")
    driver = f"exec python /app/launched.py ray $POD_IP:{port}"
    pod("train-head", "head", f"{start}; {driver}", readinessProbe={"tcpSocket": {"port": port}})
    address = f"--address={address_once_ready(user, 'train-head')}:{port}"
    for name in "train-worker-b5x2q", "train-worker-m7k4z":
        pod(name, "worker", ray_start(address, "--num-cpus=1", "--block"))
    assert_it_is_captured_and_watched(user, "RayCluster", rankless=["train-head"])
    # Ray catches the exception, and kills both ranks.
    assert_the_crash_is_named(user, "raise", "failed first in note_a_step")


class Mpi:
    """Starts pods as Kubeflow does: workers that run sshd as a plain user, and a launcher that runs mpirun."""

    def __init__(self, user, programs, folder):
        self._user, self._bin = user, programs
        self._uid = os.getuid() or 1000
        subprocess.run([programs / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
        files = {name: (folder / name).read_text() for name in ("key", "key.pub")}
        user.secret("ssh", labelled=False, passwd=f"mpiuser:x:{self._uid}:{self._uid}::/tmp:/bin/sh\n", **files)

    def _pod(self, name, labels, command, **fields):
        volumes = [
            {"name": "ssh", "secret": {"secretName": "ssh"}},
            {"name": "programs", "hostPath": {"path": str(self._bin.parent)}},
        ]
        mounts = [
            {"name": "ssh", "mountPath": "/ssh"},
            {"name": "ssh", "mountPath": "/etc/passwd", "subPath": "passwd"},
            {"name": "programs", "mountPath": str(self._bin.parent), "readOnly": True},
        ]
        command = f"install -m 600 /ssh/key /tmp/key; exec {command}"
        trainer = container(command, mounts=mounts, securityContext={"runAsUser": self._uid}, **fields)
        self._user.pod(name, trainer, labels=labels | INJECT, volumes=volumes)

    def worker(self, name, labels):
        options = "-o ListenAddress=$POD_IP -o AuthorizedKeysFile=/ssh/key.pub -o StrictModes=no -o PidFile=none"
        sshd = f"{self._bin}/sshd -De -f /dev/null -p 2222 -h /tmp/key {options}"
        self._pod(name, labels, sshd, readinessProbe={"tcpSocket": {"port": 2222}})

    def launcher(self, name, labels, workers, trains):
        hosts = [name] if trains else []
        hosts += [address_once_ready(self._user, worker) for worker in workers]
        variables = {
            "OMPI_MCA_oob_tcp_if_include": "lo",
            "OMPI_MCA_plm_rsh_agent": f"{self._bin}/ssh",
            "OMPI_MCA_plm_rsh_args": "-p 2222 -i /tmp/key -o StrictHostKeyChecking=no",
        }
        mpirun = f"{self._bin}/mpirun --host {','.join(hosts)} --bind-to none -x PYTHONPATH"
        self._pod(name, labels, f"{mpirun} {sys.executable} /app/launched.py mpirun {free_port()}", env=variables)


@pytest.fixture
def mpi(user, tmp_path):
    try:
        return Mpi(user, mpi_programs.folder(), tmp_path)
    except UserError:
        pytest.skip("Open MPI and OpenSSH are not installed. Run `make mpi`.")


@on_loopback_only
def test_mpirun_over_sshd_from_a_launcher_that_does_not_train(user, declare, mpi):
    declare("kubeflow.org/v2beta1", "MPIJob", {"mpiReplicaSpecs": {"Launcher": {}, "Worker": {"replicas": 2}}})

    def labels(role, **more):
        marks = {"job-name": "train", "operator-name": "mpi-operator", "job-role": role, **more}
        return {f"training.kubeflow.org/{key}": value for key, value in marks.items()}

    workers = ["train-worker-0", "train-worker-1"]
    for index, name in enumerate(workers):
        mpi.worker(name, labels("worker", **{"replica-index": str(index)}))
    mpi.launcher("train-launcher-x7k2p", labels("launcher"), workers, trains=False)
    assert_it_is_captured_and_watched(user, "MPIJob", ["train-launcher-x7k2p"], windows=[BY_TIME])


@on_loopback_only
def test_a_train_job_whose_launcher_is_one_of_its_nodes(user, declare, mpi):
    declare("trainer.kubeflow.org/v1alpha1", "TrainJob", {"trainer": {"numNodes": 2}})

    def labels(part):
        marks = {"jobset.sigs.k8s.io/jobset-name": "train", "jobset.sigs.k8s.io/replicatedjob-name": part}
        return marks | {"batch.kubernetes.io/job-completion-index": "0"}

    mpi.worker("train-node-0-0", labels("node"))
    mpi.launcher("train-launcher-0-0", labels("launcher"), ["train-node-0-0"], trains=True)
    homes = await_ranks(user)
    assert homes == {0: "train-launcher-0-0", 1: "train-node-0-0"}
    assert_the_fault_is_named(user, "TrainJob", BY_STEPS, homes)  # long before spec.target.timeout
