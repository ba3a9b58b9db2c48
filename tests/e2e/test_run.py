"""`rankscope run`, with real ranks and no cluster."""

import json
import os
import re
import signal
import subprocess

import pytest

import rankscope
from rankscope import names
from tests.e2e.launcher import BIN, QUICK, Launcher, python, torchrun
from tests.ports import free_port
from tests.waiting import eventually

COUNT_SIGNALS = """
import os, signal, sys
for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2:
    signal.signal(number, lambda number, _: os.write(1, signal.Signals(number).name.encode() + b" "))
print("ready")
sys.stdin.read()
"""
EXIT_BEFORE_THE_WINDOW = """
import os, pathlib, sys, time, torch
class SlowToFree:
    def __del__(self, sleep=time.sleep):
        sleep(4)
window, model = pathlib.Path(os.environ["KINETO_IPC_SOCKET_DIR"], "window"), SlowToFree()
while not window.exists() or time.time() < float(window.read_text().split()[1]) + float(sys.argv[1]):
    time.sleep(0.01)
"""
START_LATE = """
import os, time, torch
while not os.path.exists("stop"):
    time.sleep(0.01)
    if os.path.exists("go"):
        torch.ones(3).sum()
"""
LAUNCHES = """
import multiprocessing, subprocess, sys, time, torch
def augment():
    time.sleep(0.3)
def train(process):
    print("ready", flush=True)
    while True:
        time.sleep(0.1)
        augment() if process == 1 else time.sleep(0.3)
if sys.argv[1] == "fork":
    children = [multiprocessing.Process(target=train, args=(process,)) for process in range(2)]
    [child.start() for child in children], [child.join() for child in children]
elif sys.argv[1] == "subprocess":
    [child.wait() for child in [subprocess.Popen([sys.executable, __file__, process]) for process in "01"]]
else:
    train(int(sys.argv[1]))
"""
WAIT = "import sys; print('ready'); sys.stdin.read(); sys.exit(7)"


@pytest.fixture
def launch(tmp_path):
    started = []

    def start(command, *flags, out="out", **variables):
        started.append(Launcher(tmp_path, f"launcher-{len(started)}", command, flags, out, **variables))
        return started[-1]

    yield start
    for launcher in started:
        launcher.kill()


def test_the_planted_rank_is_named_while_the_job_goes_on_and_no_port_is_opened(launch):
    run = launch(torchrun(2), *QUICK, out="my profile #1", SLOW_RANK="1")
    run.await_text("rankscope: Report:")
    verdict = re.search("rankscope: Verdict: (.*)", run.stderr)[1]
    assert re.fullmatch(
        r"rank 1 \(node .*\) costs .* in data loading, at __getitem__ \(trainer.py:\d+\)[;.] .*", verdict
    ), run.stderr
    assert [one.net_connections("inet") for one in run.profiler()] == [[], [], []]

    assert run.process.poll() is None and (run.out / "report.html").is_file()
    assert (run.stop_training(), run.stdout) == (0, "")
    assert rankscope.analyze(run.out).verdict == rankscope.open_run(run.out).verdict == verdict
    assert sorted(path.name for path in run.out.glob("rank-*")) == ["rank-0.json.gz", "rank-1.json.gz"]


@pytest.mark.long
def test_a_second_run_keeps_the_first_and_takes_the_flags_of_capture(launch):
    first = launch(torchrun(2), *QUICK, "--shapes")
    first.await_text("rankscope: Report:")
    earlier = first.manifest
    assert first.stop_training() == 0 and earlier["spec"]["collectors"]["torch"]["shapes"]

    for name in "stop", "step-1":
        (first.control / name).unlink()
    (first.control / "hang-1").touch()
    second = launch(torchrun(2), "--delay", "15s", "--duration", "2s", "--pyspy")
    second.await_text("rankscope: Report:")
    assert "sits in wait_for_a_lock" in second.stderr
    assert rankscope.analyze(second.out).verdict == second.manifest["verdict"]
    assert rankscope.open_run(second.out / "earlier" / earlier["run"]).verdict == earlier["verdict"]


@pytest.mark.long
@pytest.mark.parametrize("method", ["subprocess", "fork"])
def test_py_spy_names_the_slow_process_and_never_its_launcher(launch, tmp_path, method):
    (script := tmp_path / "job.py").write_text(LAUNCHES)
    run = launch([BIN / "python", script, method], "--delay", "15s", "--duration", "3s", "--pyspy")
    run.await_text("rankscope: Report:")
    verdict = run.manifest["verdict"]
    assert re.match(r"no hang among 2 processes; process .* spends [678]\d% of its time in augment", verdict)


def two_nodes(launch, *flags):
    port = free_port()
    commands = [torchrun(1, "--nnodes=2", f"--node-rank={node}", port=port) for node in range(2)]
    return [launch(command, *flags, SLOW_RANK="1") for command in commands]


def test_two_launchers_that_share_the_folder_give_one_verdict(launch):
    nodes = two_nodes(launch, *QUICK)
    for node in nodes:
        node.await_text("rankscope: Succeeded")
    assert [node.stop_training() for node in nodes] == [0, 0]

    [verdict] = re.findall("Verdict: (.*)", nodes[0].stderr + nodes[1].stderr)
    assert verdict.startswith("rank 1 ") and sorted(pod["ranks"] for pod in nodes[0].manifest["pods"]) == [[0], [1]]
    starts = rankscope.analyze(nodes[0].out).to_pandas().groupby("rank")["start"]
    assert starts.min().max() < starts.max().min()


@pytest.mark.long
def test_another_launcher_sees_the_run_through_if_the_leader_s_profiler_dies(launch):
    nodes = two_nodes(launch, "--steps=20")
    terms = nodes[0].out / ".rankscope/leaders"
    eventually(lambda: any("Capturing" in path.read_text() for path in terms.glob("1")), "the run to begin")
    name = json.loads((terms / "1").read_text())["launchers"][0]
    follower, leader = sorted(nodes, key=lambda node: name in node.profiler()[-1].environ()[names.MAILBOX_VARIABLE])
    leader.profiler()[0].kill()

    follower.await_text("rankscope: Report:")
    assert follower.manifest["phase"] == "Succeeded" and (terms / "2").exists()
    assert [node.stop_training() for node in nodes] == [0, 0]


def test_a_job_that_ends_inside_the_window_does_not_crash(launch):
    run = launch(torchrun(2), "--delay=2s", "--duration=25s")
    agent = run.profiler()[-1]
    scratch = os.path.dirname(agent.environ()[names.STATE_DIR_VARIABLE])
    eventually(lambda: sum(name.endswith(".tmp") for name in os.listdir(f"{scratch}/c0")) >= 2, "torch to collect")
    assert run.stop_training() == 0 and "rankscope: Failed" in run.stderr
    assert not os.path.exists(scratch)


@pytest.mark.parametrize(("window", "moments"), [("--duration=25s", "-1.4 -1.05"), ("--steps=5", "0.6 1.05")])
def test_a_process_that_was_asked_and_ends_before_the_window_does_not_crash(launch, window, moments):
    script = f'for at in {moments}; do ("$@" $at; echo $?) & done; wait'
    run = launch(["sh", "-c", script, "-", *python(EXIT_BEFORE_THE_WINDOW)], "--delay=500ms", "--warmup=0s", window)
    assert (run.end(), run.stdout.split()) == (0, ["0", "0"])


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (["true"], 0),
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -9 $$"], 137),
        (["absent"], 127),
        (["/"], 126),
        ([""], 127),
    ],
)
def test_the_exit_code_is_the_command_s(launch, command, code):
    assert launch(command).end() == code


def test_input_output_and_flags_after_the_dashes_are_the_command_s(launch):
    run = launch(["sh", "-c", 'cat; echo "$@" >&2', "-", "--steps", "$(x) -n", "--help"])
    run.process.stdin.write(b"typed\n")
    assert (run.end(), run.stdout) == (0, "typed\n") and run.stderr.startswith("--steps $(x) -n --help\n")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(launch, send):
    run = launch(python(COUNT_SIGNALS))
    run.await_text("ready")
    eventually(lambda: any(one.name() == "cat" for one in run.descendants()), "the witness")
    for name in "SIGINT", "SIGTERM", "SIGUSR1":
        send(run.process.pid, signal.Signals[name])
        run.await_text(name)
    os.kill(run.process.pid, signal.SIGUSR2)  # it is passed on after any second copy of the others
    run.await_text("SIGUSR2")
    assert (run.end(), run.stdout.split()) == (0, ["ready", "SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2"])


@pytest.mark.parametrize("victim", [0, 1, 2], ids=["the profiler", "the supervisor", "the agent"])
def test_the_command_outlives_any_process_of_ours(launch, victim):
    run = launch(python(WAIT))
    run.await_text("ready")
    run.profiler()[victim].kill()
    assert run.end() == 7


def test_the_command_runs_unprofiled_where_we_cannot_or_must_not_write(launch, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/report.html").write_text("mine")
    runs = {
        "Cannot use": launch(python(WAIT), out="file/out"),
        "is not from Rankscope": launch(python(WAIT), out="theirs"),
        "profiling setup of its own": launch(python(WAIT), KINETO_IPC_SOCKET_DIR="/elsewhere"),
    }
    for cause, run in runs.items():
        assert run.end() == 7 and cause in run.stderr and "without being profiled" in run.stderr
    assert (tmp_path / "theirs/report.html").read_text() == "mine"


def test_a_script_with_no_first_line_runs_as_in_a_shell_even_with_closed_streams(launch, tmp_path):
    (tmp_path / "job").write_text("exit $1")
    (tmp_path / "job").chmod(0o755)
    closed = 'exec "$0" run --out out -- ./job 3 <&- >&-'
    done = subprocess.run(["sh", "-c", closed, BIN / "rankscope"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (3, "rankscope: The command ended before a capture began.\n")


def test_a_job_that_empties_the_folder_is_told_so(launch):
    run = launch(["sh", "-c", "rm -rf out; cat"])
    run.await_text("Something emptied")
    assert run.end() == 0


@pytest.mark.long
def test_a_job_that_is_slow_to_start_is_captured_once_it_trains(launch, tmp_path):
    (long := tmp_path / "the scratch space of a user=1").mkdir()
    run = launch(python(START_LATE), "--delay=0s", "--warmup=0s", "--duration=1s", TMPDIR=str(long))
    run.await_text("Trying again")
    assert list(long.glob("rankscope-*/c0/probe_*"))
    (tmp_path / "go").touch()
    run.await_text("rankscope: Succeeded")
    assert run.stop_training() == 0 and "ERROR" not in run.stderr and not list(long.glob("rankscope-*"))

    assert launch(["true"]).end() == 0
    with pytest.raises(rankscope.UserError, match="captured nothing"):
        rankscope.analyze(run.out)


def test_a_wrong_flag_is_refused_before_the_command_starts(launch):
    run = launch(["touch", "started"], "--duration", "2 parsecs")
    assert run.end() == 2 and "--duration" in run.stderr and not (run.control / "started").exists()
