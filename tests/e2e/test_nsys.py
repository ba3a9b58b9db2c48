"""The nsys collector with the real Nsight Systems, on a CPU. Each container has its own PID namespace."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pytest

import rankscope
from tests.e2e.tenant import QUICK, outcomes, sleeper, trainer_container
from tests.nsight import alone, build_ranges, installed
from tests.ports import require_only_loopback
from tests.waiting import eventually

pytestmark = pytest.mark.long
SECRET = uuid.uuid4().hex
LOCKED = {"runAsUser": 1000, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}


@pytest.fixture(scope="module")
def nsight(cluster):
    require_only_loopback()
    if not (cluster.isolated and shutil.which("cc") and shutil.which("unshare") and os.geteuid() == 0):
        pytest.skip("It needs a C compiler for the NVTX ranges, and root to give nsys namespaces of its own.")
    return installed()


@pytest.fixture(scope="module")
def tools(nsight, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    folder.chmod(0o755)
    shutil.copy(Path(__file__).with_name("nvtx_job.py"), folder)
    build_ranges(folder)
    return folder


def ranges_in(report, folder):
    """The names of its ranges."""
    folder.mkdir()
    (folder / "report.nsys-rep").write_bytes(report)
    export = [alone(folder), "export", "--type=sqlite", "--output=report.sqlite", "report.nsys-rep"]
    subprocess.run(export, cwd=folder, check=True, capture_output=True)
    with closing(sqlite3.connect(folder / "report.sqlite")) as tables:
        return {text for (text,) in tables.execute("SELECT text FROM NVTX_EVENTS")}


@pytest.fixture
def start(tenant, nsight, tools):
    def pod(name, variables, scratch=(), **fields):
        """Its first container is a log shipper. `scratch` names folders that get an emptyDir."""
        sources = {"nsight": {"hostPath": {"path": str(nsight.parent)}}, "tools": {"hostPath": {"path": str(tools)}}}
        sources |= {folder: {"emptyDir": {}} for folder in scratch}
        variables = {"PATH": f"/nsight/{nsight.name}:/usr/bin:/bin"} | variables
        trainer = trainer_container(env=variables, command=[sys.executable, "/tools/nvtx_job.py"], **fields)
        trainer["volumeMounts"] += [{"name": folder, "mountPath": f"/{folder}"} for folder in sources]
        volumes = [{"name": folder} | source for folder, source in sources.items()]
        annotations = {"rankscope.dev/nsys": "enabled", "kubectl.kubernetes.io/default-container": "trainer"}
        tenant.pod(name, sleeper("logs"), trainer, annotations=annotations, volumes=volumes)

    return pod


def test_without_a_writable_tmp_the_job_runs_and_the_status_says_what_to_mount(tenant, start):
    start("locked", {}, securityContext=LOCKED)
    tenant.await_training("locked")
    [result] = tenant.capture("locked", collectors={"nsys": {}})["results"]
    assert result["outcome"] == "NotPrepared" and "/tmp, which is read-only" in result["message"]
    tenant.assert_unharmed("locked")


def test_a_secret_variable_reaches_no_report(tenant, cluster, start):
    """This release cannot discard the environment."""
    start("secret", {"HF_TOKEN": SECRET})
    tenant.await_training("secret")
    status = tenant.capture("secret", collectors={"nsys": {}})
    [result] = status["results"]
    assert result["outcome"] == "NotPrepared" and "HF_TOKEN" in result["message"] and SECRET not in str(status)
    assert not list(cluster.volume(tenant.name, "secret", "rankscope-c0").rglob("*.nsys-rep"))
    stored = {key: tenant.read(status["url"], key) for key in tenant.keys(status["url"])}
    assert stored and not [key for key, body in stored.items() if key.endswith(".nsys-rep") or SECRET.encode() in body]
    tenant.assert_unharmed("secret")


def test_two_pods_give_their_ranges_and_keep_their_scratch_files_in_our_volume(
    tenant, cluster, nsight, start, tmp_path
):
    start("rank-0", {"RANK": "0"})
    start("rank-1", {"RANK": "1", "RANKSCOPE_NSYS_TRACE_FORKS": "1"}, ["tmp"], securityContext=LOCKED)
    pods = "rank-0", "rank-1"
    tenant.await_training(*pods)

    for name in "first", "second":
        status = tenant.capture(name, window=QUICK, collectors={"nsys": {}})
        assert outcomes(status) == dict.fromkeys(pods, "Captured"), status

    for rank, expected in enumerate([{"parent", "started"}, {"parent", "started", "forked"}]):
        report = tenant.read(status["url"], f"pods/rank-{rank}/rank-{rank}-rank{rank}.nsys-rep")
        assert ranges_in(report, tmp_path / str(rank)) == expected

    tenant.assert_unharmed(*pods)
    for pod in pods:
        assert list(cluster.volume(tenant.name, pod, "rankscope-c0").glob("wrapper/tmp/nvidia/nsight_systems/*"))
    # Wherever TMPDIR points, nsys keeps a few settings in /tmp.
    sizes = {
        path.name: path.stat().st_size
        for path in cluster.volume(tenant.name, pods[1], "tmp").iterdir()
        if path.is_file()
    }
    assert all(name.startswith("injection_config_") and size < 65536 for name, size in sizes.items()), sizes

    def trainer_state():
        statuses = tenant.get("pod", pods[0])["status"]["containerStatuses"]
        return next(item["state"] for item in statuses if item["name"] == "trainer")

    os.kill(cluster.container_pid(tenant.name, pods[0], "trainer"), signal.SIGTERM)
    assert eventually(lambda: trainer_state().get("terminated"), "the trainer's end")["exitCode"] == 42


def test_a_run_has_a_verdict_that_its_files_give_again(tenant, start, tmp_path, monkeypatch):
    for rank in range(2):
        start(f"rank-{rank}", {"RANK": str(rank), "WORLD_SIZE": "2", "MARKS_STEPS": "1"})
    tenant.await_training("rank-0", "rank-1")
    status = tenant.succeed("look", window=QUICK | {"duration": "2s"}, collectors={"nsys": {}})
    assert status["verdict"].startswith("rank 1 (") and "in data loading" in status["verdict"], status["verdict"]

    get = [Path(sys.executable).with_name("rankscope"), "get", "look", "-n", tenant.name, "--out", tmp_path / "run"]
    subprocess.run(get, env=os.environ | tenant.sandbox.env, check=True)
    assert rankscope.analyze(tmp_path / "run").verdict == status["verdict"]
    monkeypatch.setenv("PATH", str(alone(tmp_path).parent))
    [finding] = rankscope.analyze(*(tmp_path / "run").rglob("*.nsys-rep")).findings
    assert (finding.rank, finding.cause, finding.share) == (1, "DataLoading", pytest.approx(0.5, abs=0.1))
