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

from rankscope_sandbox.tools import ensure_packages
from tests.e2e.tenant import QUICK, outcomes, sleeper, trainer_container
from tests.ports import require_only_loopback
from tests.waiting import eventually

pytestmark = pytest.mark.long
PACKAGE = "nsight-compute >=2026.1,<2026.2"  # 370 MB, with Nsight Systems inside
SECRET = uuid.uuid4().hex
LOCKED = {"runAsUser": 1000, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
RANGES = """#include <nvtx3/nvToolsExt.h>
void push(const char *name) { nvtxRangePushA(name); }
void pop(void) { nvtxRangePop(); }
"""


@pytest.fixture(scope="module")
def nsight(cluster):
    require_only_loopback()
    if not (cluster.isolated and shutil.which("cc") and shutil.which("unshare") and os.geteuid() == 0):
        pytest.skip("It needs a C compiler for the NVTX ranges, and root to give nsys namespaces of its own.")
    return next(ensure_packages([PACKAGE]).parent.glob("nsight-compute-*/host/target-linux-x64"))


@pytest.fixture(scope="module")
def tools(nsight, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    folder.chmod(0o755)
    shutil.copy(Path(__file__).with_name("nvtx_job.py"), folder)
    build = ["cc", "-shared", "-fPIC", f"-I{nsight}/nvtx/include", "-x", "c", "-", "-o", folder / "ranges.so", "-ldl"]
    subprocess.run(build, input=RANGES, text=True, check=True)
    return folder


def ranges_in(nsight, report, folder):
    """The names of its ranges."""
    folder.mkdir()
    (folder / "report.nsys-rep").write_bytes(report)
    export = [nsight / "nsys", "export", "--type=sqlite", "--output=report.sqlite", "report.nsys-rep"]
    alone = [shutil.which("unshare"), "--pid", "--fork", "--mount-proc"]
    subprocess.run(
        [*alone, *export], cwd=folder, env={"HOME": folder, "TMPDIR": folder}, check=True, capture_output=True
    )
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
        assert ranges_in(nsight, report, tmp_path / str(rank)) == expected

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
