"""`rankscope run` under the real Slurm, with one machine as its only node."""

import fcntl
import json
import re
import shutil
import socket
import struct
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

import rankscope
from rankscope.cluster.identities import identity_of
from rankscope.records.job_identity import JobIdentity
from rankscope_sandbox.node.bubblewrap import SYSTEM_PATH
from tests.e2e import deaths
from tests.e2e.launcher import BIN, QUICK, TRAINER
from tests.ports import free_port, require_only_loopback
from tests.waiting import eventually

pytestmark = pytest.mark.long


class Slurm:
    def __init__(self, folder):
        self.env = {"PATH": f"{BIN}:{SYSTEM_PATH}", "SLURM_CONF": str(folder / "slurm.conf"), "HOME": folder}

    def __call__(self, *words, **options):
        return subprocess.run(words, env=self.env, capture_output=True, text=True, **options).stdout.strip()

    def submit(self, folder, *lines):
        """A batch script with two tasks. Returns the job's number."""
        variables = f"export CONTROL={folder} GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 SLOW_RANK=1"
        (folder / "job.sh").write_text("\n".join(["#!/bin/sh", variables, *lines, ""]))
        return self("sbatch", "--parsable", "--ntasks=2", "--output=log", "job.sh", cwd=folder, check=True)

    def await_end(self, job):
        """Its state and its exit code."""

        def ended():
            found = re.search(r"JobState=(\w+).*?ExitCode=(\d+:\d+)", self("scontrol", "show", "job", job), re.S)
            return found[1] not in ("PENDING", "RUNNING", "COMPLETING") and found.groups()

        return eventually(ended, f"the end of job {job}")


@contextmanager
def second_loopback_address():
    """Slurm resolves with AI_ADDRCONFIG, and so finds no address at all where the only one is 127.0.0.1."""
    set_address, set_flags = 0x8916, 0x8914
    with socket.socket() as handle:
        fcntl.ioctl(
            handle, set_address, struct.pack("16sH2x4s16x", b"lo:1", socket.AF_INET, socket.inet_aton("127.0.0.2"))
        )
        try:
            yield
        finally:
            fcntl.ioctl(handle, set_flags, struct.pack("16s24x", b"lo:1"))


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if not all(shutil.which(program, path=SYSTEM_PATH) for program in ("slurmctld", "slurmd", "srun")):
        pytest.skip("Slurm is not installed. Debian has it as slurmctld, slurmd and slurm-client.")
    require_only_loopback()  # it has no login here, and srun listens on every address
    folder, host = tmp_path_factory.mktemp("slurm"), socket.gethostname().partition(".")[0]
    slurm = Slurm(folder)
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "AuthType": "auth/none",
        "CredType": "cred/none",
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SlurmdParameters": "config_overrides",
        "MailProg": "/bin/true",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder,
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmdPidFile": folder / "slurmd.pid",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs=4",
        "PartitionName": f"all Nodes={host} Default=YES",
    }
    (folder / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    with second_loopback_address(), ExitStack() as running:
        for daemon in "slurmctld", "slurmd":
            log = running.enter_context((folder / f"{daemon}.log").open("w"))
            started = subprocess.Popen([daemon, "-D"], env=slurm.env, cwd=folder, stdout=log, stderr=log)
            running.callback(running.enter_context(started).terminate)
        eventually(lambda: slurm("sinfo", "-ho", "%t") == "idle", lambda: (folder / "slurmd.log").read_text(), 30)
        yield slurm
        slurm("scancel", "--signal=KILL", "--full", "--partition=all")
        eventually(lambda: not slurm("squeue", "-h"), "the jobs to end")


def await_text(folder, text):
    log = folder / "log"
    eventually(lambda: log.exists() and text in log.read_text(), lambda: f"{text!r} in:\n{log.read_text()}", 120)
    return log.read_text()


def launchers():
    """As the manual has it, with a task for each node."""
    rendezvous = f"--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:{free_port()} --local-addr=127.0.0.1"
    return f"torchrun --nnodes=2 --nproc-per-node=1 {rendezvous} {TRAINER}"


def ranks():
    """Each task is a rank."""
    variables = f"RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_NTASKS MASTER_ADDR=127.0.0.1 MASTER_PORT={free_port()}"
    return f"sh -c '{variables} exec python {TRAINER}'"


@pytest.mark.parametrize("command", [launchers, ranks])
def test_the_tasks_of_one_srun_give_one_verdict(slurm, tmp_path, command):
    job = slurm.submit(tmp_path, f"srun rankscope run --out out-$SLURM_JOB_ID {' '.join(QUICK)} -- {command()}")
    await_text(tmp_path, "rankscope: Report:")
    (tmp_path / "stop").touch()

    assert slurm.await_end(job) == ("COMPLETED", "0:0")
    [verdict] = re.findall("rankscope: Verdict: (.*)", (tmp_path / "log").read_text())
    assert re.match(r"rank 1 \(node .*\) costs .* in data loading, at __getitem__ \(trainer.py:\d+\)", verdict)
    assert rankscope.open_run(tmp_path / f"out-{job}").verdict == verdict


def test_a_task_s_variables_name_its_job_as_the_sidecar_reads_them(slurm, tmp_path):
    job = slurm.submit(tmp_path, "srun --ntasks=1 env >variables")
    assert slurm.await_end(job) == ("COMPLETED", "0:0")
    variables = dict(line.split("=", 1) for line in (tmp_path / "variables").read_text().splitlines())
    assert identity_of("", variables) == JobIdentity(job, pods=1)


def test_a_task_s_exit_code_is_the_job_s(slurm, tmp_path):
    job = slurm.submit(tmp_path, "srun rankscope run --out out -- sh -c 'exit 7'")
    assert slurm.await_end(job) == ("FAILED", "7:0")


@deaths.each_death
def test_the_task_that_dies_is_named(slurm, tmp_path, line, reason, code):
    command = ranks().replace(str(TRAINER), str(deaths.write_the_job(tmp_path, line)))
    job = slurm.submit(tmp_path, f"srun rankscope run --watch --out out -- {command}")
    assert slurm.await_end(job)[0] == "FAILED"
    deaths.assert_rank_1_is_named(tmp_path / "out", (tmp_path / "log").rename(tmp_path / "job.log"), reason, code)


def test_a_signal_for_a_checkpoint_reaches_each_task_once_and_the_watch_goes_on(slurm, tmp_path):
    (tmp_path / "count.py").write_text(
        "import os, runpy, signal\n"
        "signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b'checkpoint\\n'))\n"
        f"runpy.run_path({str(TRAINER)!r}, run_name='__main__')\n"
    )
    job = slurm.submit(tmp_path, f"srun rankscope run --watch --out out -- {ranks().replace(str(TRAINER), 'count.py')}")

    def watched():
        status = tmp_path / "out/watch.json"
        return json.loads(status.read_text()) if status.exists() else {}

    def steps():
        return len((tmp_path / "step-0").read_text().split())

    eventually(lambda: [job["ranks"] for job in watched().get("jobs", ())] == [2], watched)
    eventually((tmp_path / "step-0").exists, "the first step")
    slurm("scancel", "--signal=USR1", job, check=True)
    await_text(tmp_path, "checkpoint\n")
    before = steps()
    eventually(lambda: steps() > before + 100, "the job to go on")
    assert (tmp_path / "log").read_text().count("checkpoint\n") == 2

    slurm("scancel", job, check=True)
    assert slurm.await_end(job)[0] == "CANCELLED"
    assert not [incident for incident in watched()["incidents"] if incident["type"] == "Crash"], watched()
    assert watched()["jobs"][0]["state"] == "Ended", (tmp_path / "log").read_text()
