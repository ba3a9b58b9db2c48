"""Exits, forks and other processes, inside a window and outside one."""

import signal

import pytest

from bench.local import torchrun
from rankscope.records.outcomes import Outcome
from tests.probe.steering import METHODS, Trainer
from tests.waiting import eventually

LONG = {"duration": "25s"}


@pytest.mark.parametrize(
    ("method", "window", "statement", "code"),
    [
        ("daemon", LONG, "sys.exit(0)", 0),
        ("daemon", {"steps": 400}, "raise KeyError('of the job')", 1),
        ("daemon", LONG, "signal.raise_signal(signal.SIGTERM)", 42),
        ("torch.profiler", LONG, "sys.exit(7)", 7),
    ],
)
def test_an_exit_in_a_window_keeps_its_code_and_the_trace(site, method, window, statement, code):
    trainer = Trainer(site, ON_SIGTERM="42")
    captured = site.begin(METHODS[method], **window)
    site.await_recording(captured)
    trainer.tell(statement)
    assert trainer.job.wait() == code
    assert trainer.job.stderr.endswith("KeyError: 'of the job'\n") if code == 1 else trainer.job.stderr == ""
    assert "rankscope" not in trainer.job.stderr
    assert (captured.wait().outcomes, captured.result.ended_in_window) == ([], True)
    assert "ends where the process did" in captured.told


def test_an_exit_just_before_the_window(site):
    trainer = Trainer(site)
    captured = site.begin(warmup="20s", **LONG)
    eventually(lambda: list(site.folder.glob("*.json.tmp")), "the warm-up")
    trainer.tell("sys.exit(3)")
    assert (trainer.job.wait(), trainer.job.stderr) == (3, "")
    assert (captured.wait().outcomes, captured.result.ended_in_window) == ([Outcome.PROCESS_GONE], False)


def test_a_signal_with_no_handler_ends_it_as_ever_and_leaves_the_evidence_so_far(site):
    trainer = Trainer(site)
    captured = site.begin(**LONG)
    site.await_recording(captured)
    trainer.job.process.terminate()
    assert trainer.job.wait() == -signal.SIGTERM
    assert (captured.wait().outcomes, captured.result.ended_in_window) == ([Outcome.PROCESS_GONE], True)
    assert captured.evidence[0]["steps"]


@pytest.mark.parametrize(("method", "early"), [("daemon", False), ("daemon", True), ("torch.profiler", False)])
def test_children_end_with_their_own_code_and_collect_nothing(site, method, early):
    trainer = Trainer(site, early=early)
    assert trainer.do("fork(lambda: 3)") == "child 3"
    captured = site.begin(METHODS[method], duration="6s")
    site.await_recording(captured)
    assert trainer.do("fork(lambda: round(sys.getswitchinterval() * 1000))") == "child 5"
    assert trainer.do("fork(lambda: 4 if many_operators() < 10 else 99)") == "child 4"
    assert trainer.do(f"fork(lambda: own_profile('{site.root}/own.json'))") == "own trace True\nchild 0"
    assert trainer.do("evaluate(0.5)") == "subprocess 5"
    assert (captured.wait().outcomes, len(captured.result.trainers), captured.result.ended_in_window) == ([], 1, False)
    assert trainer.do("print(round(sys.getswitchinterval(), 6))") == "0.005"
    flushed_by_c = "import ctypes; fork(lambda: ctypes.CDLL(None).puts(b'from C') and 3)"
    assert trainer.do(flushed_by_c) == "from C\nchild 3"


def test_a_child_could_not_stop_memory_events_so_the_trace_ends_at_the_fork(site):
    trainer = Trainer(site)
    captured = site.begin({"memory": True, "flops": True}, duration="3s")
    site.await_recording(captured)
    assert trainer.do("fork(lambda: 4 if many_operators() < 5 else 99)") == "child 4"
    [trace] = captured.wait().traces
    assert captured.methods == {"torch.profiler"} and "ends where the process forked" in captured.told
    assert trace["flops"]["aten::addmm"] % (2 * 8 * 8) == 0
    assert any(event.get("name") == "[memory]" for event in trace["traceEvents"])


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_loader_workers_come_and_go_and_are_only_sampled(site, context):
    trainer = Trainer(site, WORKERS=context, EPOCH="60")
    captured = site.capture(steps=70)
    [evidence] = captured.evidence
    assert (captured.outcomes, len(captured.result.trainers), trainer.job.stderr) == ([], 1, "")
    assert any(frame[0] == "decode_image" for worker in evidence["workers"] for frame in worker["frames"])
    assert trainer.do("pass") == ""


@pytest.mark.parametrize(("made_by", "early", "method"), [("fork", False, "daemon"), ("fork", True, "torch.profiler")])
def test_ranks_that_are_forked_are_captured_under_their_own_numbers(site, made_by, early, method):
    trainer = Trainer(site, ranks=2, RANKS_BY=made_by, early=early, RANK="7")
    captured = site.capture(steps=4)
    assert (captured.outcomes, captured.methods) == ([], {method})
    assert sorted(one.rank for one in captured.result.trainers) == [0, 1]
    ending = site.begin(**LONG)
    site.await_recording(ending, processes=2)
    trainer.tell("sys.exit(0)")
    assert (ending.wait().outcomes, len(ending.traces), trainer.job.wait()) == ([], 2, 0)


def test_a_signal_during_a_collection_is_not_lost(site):
    trainer = Trainer(site, ON_SIGTERM="42")
    site.await_recording(site.begin(**LONG))
    # The finalizer is C's kill, so the signal is pending when the collector calls back.
    trainer.tell(
        "import ctypes, functools, gc\n"
        "class Cycle: __del__ = functools.partial(ctypes.PyDLL(None).kill, os.getpid(), 15)\n"
        "cycle = Cycle(); cycle.own = cycle; del cycle; gc.collect()"
    )
    assert (trainer.job.wait(), trainer.job.stderr) == (42, "")


def test_torch_profiler_on_a_thread_that_waits_for_others_to_fork_and_to_profile(site):
    trainer = Trainer(site, ON_A_THREAD="1")
    captured = site.begin({"method": "profiler", "flops": True}, duration="5s")
    site.await_recording(captured)
    assert trainer.job.stderr == ""
    on_another = "other = threading.Thread(target=lambda: {}); other.start(); other.join()".format
    assert trainer.do(on_another("fork(lambda: os._exit(3))")) == "child 3"
    assert trainer.do(on_another(f"own_profile('{site.root}/own.json')")) == "own trace True"
    assert captured.wait().outcomes == [Outcome.BUSY]
    assert (trainer.do("pass"), site.capture(steps=2).outcomes) == ("", [])


def test_an_elastic_restart_in_a_window(site):
    trainer = Trainer(site, *torchrun(1), "--max-restarts=1")
    captured = site.begin(**LONG)
    site.await_recording(captured)
    [failing] = [process.pid for process in site.state.processes if process.is_child]
    trainer.tell("sys.exit(9)")
    assert captured.wait().result.ended_in_window
    eventually(lambda: any(one.is_child and one.pid != failing and (one.step or 0) > 5 for one in site.state.processes))
    assert "exitcode: 9" in trainer.job.stderr
    assert site.capture(steps=3).told == ""
    trainer.tell("sys.exit(0)")
    assert trainer.job.wait() == 0
