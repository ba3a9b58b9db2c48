"""`rankscope demo`, installed from the wheel and run away from the checkout."""

import gzip
import hashlib
import json
import os
import signal
import subprocess
import sysconfig
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.e2e.wheel import install, run

TIMEOUT_SECONDS = 600


@pytest.fixture(scope="module")
def rankscope(tmp_path_factory):
    """The wheel, borrowing its dependencies from this environment so that torch is not installed again."""
    bin_folder = install(tmp_path_factory, "demo", "--no-deps")
    [site_packages] = bin_folder.parent.glob("lib/python*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    torchrun = bin_folder / "torchrun"
    torchrun.write_text(f'#!/bin/sh\nexec {bin_folder / "python"} -m torch.distributed.run "$@"\n')
    torchrun.chmod(0o755)
    return bin_folder / "rankscope"


@pytest.fixture
def scratch():
    """The demo's TMPDIR: shorter than pytest's folders, since sockets are made below it."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def demo(rankscope, cwd, scratch):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"TMPDIR": str(scratch)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([rankscope, "demo"], cwd=cwd, env=env, start_new_session=True, **pipes) as process:
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.terminate)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.terminate()


def read_until(process, marker):
    seen = ""
    for line in process.stdout:
        seen += line
        if marker in line:
            return seen
    pytest.fail(f"The demo ended before it printed {marker!r}:\n{seen}")


def survivors(processes):
    _, alive = psutil.wait_procs(processes, timeout=10)
    return [process.cmdline() for process in alive if process.status() != psutil.STATUS_ZOMBIE]


def test_the_demo_names_the_slow_rank_and_leaves_the_traces(rankscope, tmp_path, scratch):
    with demo(rankscope, tmp_path, scratch) as process:
        output = read_until(process, "[5/5]")
        started = psutil.Process(process.pid).children(recursive=True)
        output += process.stdout.read()
        assert process.wait() == 0, output

    for shown in (
        "rankscope_sandbox/bundled/examples/job.yaml",
        "rankscope.dev/inject=enabled",
        "profilewatch.rankscope.dev/all created",
        "GPU-H/DAY",
        "KINETO_USE_DAEMON=",
        "condition met",
        "s3://profiles/",
    ):
        assert shown in output
    assert "\x1b" not in output
    [manifest_file] = (tmp_path / "rankscope-demo").glob("*/bucket/manifest.json")
    manifest = json.loads(manifest_file.read_text())
    assert manifest["phase"] == "Succeeded"
    verdict, report = output.splitlines()[-2:]
    assert verdict.startswith("Verdict: rank 3 (") and "data loading, at __getitem__ (train.py:27)" in verdict
    assert manifest["verdict"] in (tmp_path / report.removeprefix("Report:").strip()).read_text()
    findings = json.loads((manifest_file.parent / "analysis.json").read_text())["findings"]
    assert [(finding["type"], finding.get("rank")) for finding in findings] == [("Straggler", 3)]
    traces = [artifact for artifact in manifest["artifacts"] if artifact["path"].endswith(".pt.trace.json.gz")]
    assert sorted(trace["rank"] for trace in traces) == [0, 1, 2, 3]
    for trace in traces:
        stored = (manifest_file.parent / trace["path"]).read_bytes()
        assert hashlib.sha256(stored).hexdigest() == trace["sha256"]
        events = {event.get("name") for event in json.loads(gzip.decompress(stored))["traceEvents"]}
        assert {"DistributedDataParallel.forward", "Optimizer.step#AdamW.step"} <= events
    assert started and survivors(started) == []
    assert list(scratch.iterdir()) == []


@pytest.mark.long
def test_ctrl_c_ends_all_that_the_demo_started(rankscope, tmp_path, scratch):
    with demo(rankscope, tmp_path, scratch) as process:
        output = read_until(process, "[4/5]")
        started = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)  # to the whole group, as a terminal sends it
        output += process.stdout.read()
        assert process.wait() == 130, output

    assert "Traceback" not in output
    assert started and survivors(started) == []
    assert list(scratch.iterdir()) == []


def test_a_folder_that_cannot_be_written_is_refused_before_anything_starts(rankscope, tmp_path):
    (tmp_path / "file").touch()
    result = run(rankscope, "demo", "--out", tmp_path / "file")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"Cannot write to {tmp_path / 'file'}")
