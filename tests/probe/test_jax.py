"""The probe finds the steps of a JAX job, and the job does not notice it."""

import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest

import rankscope
from rankscope.records.probe_evidence import ProcessEvidence
from rankscope.stacks.places import figures_of
from tests.ports import free_port
from tests.waiting import eventually

pytest.importorskip("jaxlib")

JOBS = Path(__file__).with_name("jobs")
LOOPS, DURING = JOBS / "jax_loops.py", JOBS / "jax_during_a_profile.py"


@pytest.fixture(autouse=True)
def on_cpus(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")


def status_when(site, job, condition):
    def found():
        return next(filter(condition, site.probes.all_statuses()), None)

    eventually(found, lambda: f"{site.probes.all_statuses()}:\n{job.stderr[-3000:]}", seconds=30)
    return found()


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    "shape",
    ["several", "effects", "ahead_of_time", "nan_checks", "torch_trains", "torch_later", long("torch_first")],
)
def test_each_iteration_is_one_step(site, shape):
    job = site.start(LOOPS, shape, 20)
    job.await_text("done")
    steps = 19 if shape == "ahead_of_time" else 20  # whose first call passes no hook
    done_at = time.time()
    status = status_when(site, job, lambda status: (status.sample and status.sample.at > done_at) or status.error)
    assert (status.step, status.step_source, status.error) == (steps, "optimizer", None)


def test_inference_makes_no_steps(site):
    job = site.start(LOOPS, "inference", 20)
    status = status_when(site, job, lambda status: "done" in job.stdout and status.advanced_at)
    assert (status.step, status.has_optimizer, status.error) == (None, False, None)


@pytest.mark.parametrize("filtering", ["off", long("auto")])
def test_results_compiles_tracebacks_and_the_exit_code_are_the_same(site, filtering):
    endings = []
    for prepared in (False, True):
        job = site.start(JOBS / "jax_unnoticed.py", prepared=prepared, JAX_TRACEBACK_FILTERING=filtering)
        endings.append((job.wait(), job.stdout, job.stderr))
    assert endings[0] == endings[1]
    assert "FloatingPointError" in job.stderr and "incompatible shapes" in job.stderr


def test_a_capture_takes_a_profile_and_names_the_line(site):
    job = site.start(LOOPS, "plain")
    site.await_trainers()
    for _ in range(2):
        captured = site.capture(steps=30)
        [figures] = map(figures_of, msgspec.convert(captured.evidence, list[ProcessEvidence]))
        assert (figures.steps, figures.cut, captured.told, captured.methods) == (30, None, "", {"jax.profiler"})
        assert "time.sleep(0.02)" in LOOPS.read_text().splitlines()[figures.places[0].line - 1]
        [summary] = captured.summaries
        assert 25 <= len(summary.steps) <= 31 and summary.step_mark == "jit_update"
    assert job.stderr == ""


def test_a_host_that_queues_its_steps_in_bursts_is_captured_for_whole_steps_of_the_device(site):
    site.start(JOBS / "jax_bursts.py")
    eventually(lambda: any((one.step_seconds or 0) > 0.005 and one.step > 60 for one in site.state.processes), "steps")
    [summary] = site.capture(steps=16).summaries
    assert len(summary.steps) >= 3  # its window is a time, and a busy machine's steps can become slower meanwhile


@pytest.mark.parametrize("action", ["profiles", "forks", "exits", "raises"])
def test_what_the_job_does_during_a_profile_goes_as_without_one(site, action):
    job = site.start(DURING, action, site.root / "now")
    site.await_trainers()
    captured = site.begin(duration="30s")
    site.await_recording(captured)
    (site.root / "now").touch()
    assert job.wait() == {"exits": 3, "raises": 1}.get(action, 0), job.stderr
    assert "rankscope" not in job.stderr and (action == "raises" or job.stderr == "")
    assert len(captured.wait().summaries) == 1
    assert len(list(site.root.glob("now-*/plugins/profile/*/*.xplane.pb"))) == (action == "profiles")


def test_a_job_that_profiles_itself_keeps_its_profile(site):
    job = site.start(DURING, "has_begun", site.root / "now")
    site.await_trainers()
    assert "using XLA's profiler itself" in site.capture(steps=5).told
    (site.root / "now").touch()
    assert (job.wait(), job.stderr) == (0, "")
    assert list(site.root.glob("now-*/plugins/profile/*/*.xplane.pb"))


def test_a_dense_profile_ends_once_it_has_enough(site):
    site.start(DURING, "is_dense", site.root / "now")
    site.await_trainers()
    captured = site.capture(duration="4s")
    [summary] = captured.summaries
    assert captured.evidence[0]["cut"] in ("enough", "memory") and len(summary.steps) >= 2 and not summary.damage
    assert min(summary.steps[-1].phases.forward, summary.steps[-1].phases.backward) > 0


def test_two_processes_get_a_verdict_with_no_server(tmp_path):
    command = [sys.executable, JOBS / "jax_recompiles.py", f"127.0.0.1:{free_port()}", tmp_path / "out/report.html"]
    ours = [Path(sys.executable).with_name("rankscope"), "run", "--out", tmp_path / "out", "--xla", "--steps=12"]
    done = subprocess.run([*ours, "--", *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = rankscope.analyze(tmp_path / "out")
    finding = result.findings[0]
    assert (finding.rank, finding.reason, finding.where.function) == (1, "Recompile", "count_tokens"), result.verdict
    assert f"Verdict: {result.verdict}" in done.stderr and "stack samples" not in result.verdict


@pytest.mark.parametrize(
    ("saves", "is_noted"), [("pickle.dumps(weights)", True), ("jax.device_get(weights.sum())", False)]
)
def test_weights_that_leave_the_device_may_be_a_checkpoint(site, saves, is_noted):
    script = f"""
import pickle, sys, jax
weights = jax.numpy.ones((4, 4))
taken = sys.modules["_rankscope_probe.model_state"].taken = type("Kept", (dict,), {{"pop": dict.get, "clear": int}})()
{saves}
print(len(taken))
"""
    job = site.start("-c", script)
    assert (job.wait(), job.stdout) == (0, f"{int(is_noted)}\n")


def test_a_process_knows_its_index_without_a_backend(site):
    script = """
import sys, time, jax
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), cluster_detection_method="deactivate",
                           coordinator_bind_address=sys.argv[1])
while not jax._src.xla_bridge.backends_are_initialized():
    time.sleep(0.1)
print("a backend", flush=True)
"""
    address = f"127.0.0.1:{free_port()}"
    for index, job in enumerate([site.start("-c", script, address, index) for index in range(2)]):
        status_when(site, job, lambda status, index=index: status.group_rank == (index, 2))
        assert "a backend" not in job.stdout


def test_the_probe_switches_off_where_the_internals_differ(site):
    script = """
import sys, time, jax
sys.modules["_rankscope_probe.jax_calls"].has_a_backward_pass = lambda jaxpr: jaxpr.renamed
step = jax.jit(jax.grad(lambda x: x * x))
print([float(step(2.0)) for _ in range(3)], flush=True)
time.sleep(600)
"""
    job = site.start("-c", script)
    assert "renamed" in status_when(site, job, lambda status: status.error).error
    job.await_text("[4.0, 4.0, 4.0]")
    assert job.stderr == ""


def test_finalizers_at_the_exit_print_nothing(site):
    script = """
import os, subprocess, sys, jax
jax.child = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
children = [subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)]
for child in (jax.child, *children):
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
"""
    job = site.start("-c", script)
    assert (job.wait(), job.stderr) == (0, "")


def test_a_jax_without_the_hooks_is_left_alone(site, tmp_path):
    (tmp_path / "jax.py").touch()
    script = (
        f"import os, sys; sys.path.insert(0, {str(tmp_path)!r}); import jax; print(len(os.listdir('/proc/self/task')))"
    )
    job = site.start("-c", script)
    assert (job.wait(), job.stdout, job.stderr) == (0, "1\n", "")
