"""What a real process that stands still is said to wait for."""

import fcntl
import os
import socket
import time
from pathlib import Path

import msgspec
import pytest

from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.diagnosis.hangs import resting
from rankscope.records.analysis import History
from rankscope.records.hang_state import RankState
from rankscope.records.probe_evidence import ProcessEvidence
from rankscope.records.pulses import Ending
from rankscope.stacks import frames
from rankscope.stacks.places import figures_of
from rankscope_sidecar.watch import progress
from tests.probe.steering import Trainer
from tests.waiting import eventually


def state_of(site, pid):
    stem = f"rankscope-{time.time_ns()}"
    site.probes.send("trainer", pid, {"stacks": stem})
    eventually((file := site.folder / f"{stem}_{pid}.stacks").exists, "the probe's answer")
    answer = msgspec.json.decode(file.read_text().splitlines()[0])
    state = msgspec.convert(answer | {"groups": []}, RankState)
    return msgspec.structs.replace(state, place=frames.resting_place(state.stack))


def comes_to_rest(site, pid, words, fault):
    seen = []

    def says_so():
        seen.append(resting.of(state_of(site, pid)))
        return words in seen[-1].what

    eventually(says_so, lambda: f"{words!r} in {seen[-1]}")
    assert seen[-1].fault == fault


def test_a_lock_a_pipe_a_socket_and_a_child_are_named(site):
    trainer, lock = Trainer(site), site.root / "cache.lock"
    pid = trainer.job.process.pid
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        trainer.tell(f"import fcntl; fcntl.flock(open({str(lock)!r}), fcntl.LOCK_EX)")
        comes_to_rest(site, pid, f"the lock file {lock}, which process {os.getpid()} holds", "Code")

    trainer.tell(f"from torch.utils.file_baton import FileBaton; FileBaton({str(lock)!r}).wait()")
    comes_to_rest(site, pid, f"waiting for the lock file {lock}", "Code")
    eventually(lambda: site.probes.statuses("trainer")[pid].blocked_on == "lock", "the probe to see the lock")
    lock.unlink()

    os.mkfifo(pipe := site.root / "pipe")
    end = os.open(pipe, os.O_RDWR)
    trainer.tell(f"pipe = os.open({str(pipe)!r}, os.O_RDWR); os.read(pipe, 1); os.write(pipe, bytes(100_000))")
    comes_to_rest(site, pid, f"waiting to read a pipe ({pipe})", "Code")
    os.write(end, b"x")
    comes_to_rest(site, pid, f"writing to a full pipe ({pipe})", "Code")
    os.read(end, 100_000), os.close(end)

    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        trainer.tell(f"import socket; socket.create_connection({address}, timeout=600).recv(1)")
        with server.accept()[0]:
            comes_to_rest(site, pid, f"waiting on a socket to 127.0.0.1:{address[1]}", "Cluster")

    trainer.tell("subprocess.run(['sleep', '600'])")
    comes_to_rest(site, pid, "(sleep)", "Code")


@pytest.mark.parametrize(("script", "is_clogged"), [("yes; true", True), ("yes | sleep 600", False)])
def test_a_program_is_clogged_only_by_a_pipe_that_the_rank_should_read(site, script, is_clogged):
    trainer = Trainer(site)
    trainer.tell(f"subprocess.Popen({script!r}, shell=True, stdout=subprocess.PIPE).wait()")
    time.sleep(0.5)
    comes_to_rest(site, trainer.job.process.pid, "(yes), whose output has filled" if is_clogged else "(sh)", "Code")


def test_a_wait_for_a_thread_that_has_died_names_its_line_and_error(site):
    trainer, code = Trainer(site), "def read_ahead(): raise ValueError('truncated')"
    trainer.tell(
        f"exec(compile({code!r}, '/app/train.py', 'exec'))\n"
        "import queue; threading.Thread(target=read_ahead).start(); queue.Queue().get()"
    )
    comes_to_rest(site, trainer.job.process.pid, "died in read_ahead (train.py:1) of ValueError: truncated", "Code")
    assert "ValueError: truncated" in trainer.job.stderr


SERVES = "def serve_queue(): threading.Event().wait()\n"


@pytest.mark.parametrize(
    ("start", "words"),
    [
        ("threading.Thread(target=serve_queue, name='logger').start()", "its thread logger in serve_queue"),
        ("multiprocessing.get_context('fork').Process(target=serve_queue).start()", " in serve_queue"),
    ],
)
def test_what_keeps_a_finished_process_alive_is_named(site, start, words):
    trainer = Trainer(site)
    pid = trainer.job.process.pid
    trainer.tell(f"exec(compile({SERVES!r}, '/app/train.py', 'exec')); {start}; raise SystemExit")
    comes_to_rest(site, pid, words, "Code")
    eventually(lambda: site.probes.statuses("trainer")[pid].blocked_on == "exit", "the probe to see the exit")


def test_a_process_that_native_code_keeps_from_ending_is_still_alive(site):
    trainer = Trainer(site)
    pid = trainer.job.process.pid
    trainer.tell("import ctypes; libc = ctypes.CDLL(None); libc.on_exit(libc.pause, None); raise SystemExit")
    eventually(lambda: "pause" in Path(f"/proc/{pid}/wchan").read_text(), "the last handler")
    [(_, status)] = progress.alive(site.probes.trainers(), [Ending(100, "trainer", pid)], now=200)
    assert (status.blocked_on, status.sign_at) == ("exit", 100)
    assert progress.alive(site.probes.trainers(), [Ending(100, "trainer", pid)], now=101) == []


def test_a_batch_that_does_not_fit_in_shared_memory_is_the_worker_s_error(site):
    trainer = Trainer(site)
    trainer.tell(
        "import resource\n"
        "limit = lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))\n"
        "list(torch.utils.data.DataLoader([torch.ones(1 << 20)], None, num_workers=1, worker_init_fn=limit))"
    )
    [worker] = eventually(lambda: [one.pid for one in site.probes.all_statuses() if one.is_worker], "a worker")
    lost = eventually(lambda: state_of(site, worker).lost_batch, "the worker's error")
    rest = resting.of(msgspec.structs.replace(state_of(site, trainer.job.process.pid), lost_batch=lost))
    assert (rest.fault, "/dev/shm" in rest.what, "File too large" in trainer.job.stderr) == ("Limit", True, True)


@pytest.mark.parametrize(("work", "is_blamed"), [("sum(range(1000))", True), ("hashlib.sha256(data)", False)])
def test_a_thread_that_takes_the_gil_is_named_and_one_that_works_without_it_is_not(site, work, is_blamed):
    trainer, code = Trainer(site), f"def poll_metrics():\n    while True: {work}"
    trainer.do(
        f"import hashlib; data = bytes(50 << 20); exec(compile({code!r}, '/app/train.py', 'exec'))\n"
        "threading.Thread(target=poll_metrics, daemon=True).start()"
    )

    def named():
        [figures] = map(figures_of, msgspec.convert(site.capture(duration="3s").evidence, list[ProcessEvidence]))
        findings = conclude(Evidence(by_probes=[figures], history=History(2e4, 6e4))).findings
        return [(one.reason, one.where.function) for one in findings if one.reason]

    # While other tests take the cores, that thread may run too little to be blamed.
    found = eventually(named, "a thread to be named", 150) if is_blamed else named()
    assert found == [("GilContention", "poll_metrics")] * is_blamed
