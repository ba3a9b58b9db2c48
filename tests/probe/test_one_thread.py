"""A job that counts on having only its own threads cannot tell that the probe has one."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.probe import pythons
from tests.probe.steering import STEERED, Trainer
from tests.waiting import eventually

EVENT_LOOPS = STEERED.with_name("event_loops.py")
PROBE = Path(__file__).parents[2] / "probe"

FINALIZERS = """
import gc
threads, threshold = set(), gc.get_threshold()[0]
class Resource:
    def __init__(self): self.cycle = self
    def __del__(self): threads.add(threading.get_ident())
for _ in range(20):
    gc.collect()
    while gc.get_count()[0] < threshold - 2: Resource()
    time.sleep(0.06)
gc.collect()
print(threads == {threading.get_ident()})
"""
STACKS = """
seen, here = set(), sys._getframe()
for _ in range(200_000):
    frames = sys._current_frames()
    seen |= {(ident, frame is here) for ident, frame in frames.items()}
print(seen == {(thread.ident, True) for thread in threading.enumerate()})
"""
NAMESPACES = """
import ctypes
libc, CLONE_THREAD = ctypes.CDLL(None, use_errno=True), 0x10000  # it needs no privilege, and one thread
libc.unshare.argtypes = [ctypes.c_int]
print(libc.unshare(CLONE_THREAD), libc.unshare(1), ctypes.get_errno())
print(getattr(os, "unshare", libc.unshare)(CLONE_THREAD) or 0)
"""


@pytest.mark.parametrize("version", [None, *(pytest.param(one, marks=pytest.mark.long) for one in ("3.12", "3.14"))])
def test_namespaces_stacks_and_finalizers_are_as_with_one_thread(site, version):
    trainer = Trainer(site, python=pythons.python(version) if version else sys.executable, OPENBLAS_NUM_THREADS="1")
    assert trainer.do(NAMESPACES) == "0 -1 22\n0"
    captured = site.begin(duration="4s")  # in which the probe's thread works fifty times a second
    site.await_recording(captured)
    assert (trainer.do(FINALIZERS), trainer.do(STACKS)) == ("True", "True")
    assert captured.wait().outcomes == []

    for threshold in (0, 12_345):
        trainer.do(f"gc.set_threshold({threshold})")
        assert site.capture(steps=2).outcomes == []
        eventually(lambda wanted=str(threshold): trainer.do("print(gc.get_threshold()[0])") == wanted)
    dump = "import faulthandler; sys.stdout.flush(); faulthandler.dump_traceback(sys.stdout)"
    eventually(lambda: "rankscope" not in trainer.do(dump))
    assert trainer.job.stderr == ""


@pytest.mark.parametrize(
    ("library", "when"),
    [
        ("gevent", "before torch"),
        ("eventlet", "after torch"),
        ("uvloop", ""),
        pytest.param("gevent", "after torch", marks=pytest.mark.long),
        pytest.param("eventlet", "before torch", marks=pytest.mark.long),
    ],
)
def test_under_an_event_loop_the_job_is_captured_and_gets_its_signal(site, library, when):
    job = site.start(EVENT_LOOPS, library, when, PYTHONWARNINGS="ignore")
    site.await_trainers()
    captured = site.capture(steps=3)
    assert (captured.told, len(captured.summaries[0].steps)) == ("", 3)
    job.process.terminate()
    assert job.wait() == 42 and "rankscope" not in job.stderr


def test_a_debugger_can_be_quit_inside_a_hook(site):
    trainer = Trainer(site)
    trainer.tell(
        "import io, pdb\n"
        "sys.modules['_rankscope_probe.hooks'].only_counted = {}\n"
        "debugger = pdb.Pdb(stdin=io.StringIO('quit\\n'), stdout=io.StringIO())\n"
        "sys.modules['_rankscope_probe.counter'].time = lambda: debugger.set_trace() or 0"
    )
    assert trainer.job.wait() == 1 and trainer.job.stderr.endswith("BdbQuit\n")


@pytest.mark.long
def test_under_debugpy_the_job_is_captured_and_has_no_thread_of_ours(site):
    trainer = Trainer(site, "-m", "debugpy", "--listen", "127.0.0.1:0")
    assert site.capture(steps=3).outcomes == []
    ours = int(trainer.do("print(sys.modules['_rankscope_probe.hooks'].probe.thread.ident)"))
    assert trainer.do(f"print({ours} in [*sys._current_frames(), *threading._active])") == "False"


def test_a_job_that_has_closed_every_descriptor_gets_the_lowest_numbers_again(site):
    trainer = Trainer(site)
    [before] = site.probes._connections
    trainer.do("os.closerange(3, 4096); os.close(0)")
    eventually(lambda: [one for one in list(site.probes._connections) if one is not before and one.status])
    assert trainer.do("print([os.open('/dev/null', os.O_RDONLY) for _ in range(3)])") == "[0, 3, 4]"


def test_with_no_gil_the_main_thread_tells_its_own_stack_and_the_collector_is_left_on():
    code = """
import gc, sys, time
from rankscope_probe import stacks, turns, unpatched
assert not sys._is_gil_enabled()
seen, waits, threshold = [], turns.Turns(), gc.get_threshold()
def turn():
    seen.append(stacks.places_in_the_job(unpatched.MAIN_THREAD))
    return waits.wait(-1, 0) if len(seen) < 300 else waits.restore_the_threshold()
def descend(depth):
    assert gc.isenabled()
    return [descend(depth - 1)] if depth else []
waits.start(turn)
while len(seen) < 300 or gc.get_threshold() != threshold:
    descend(30)
seen = list(filter(None, seen))
print(any(stack[-1][0] == "descend" for stack in seen), all(stack[0][0] == "<module>" for stack in seen))
"""
    done = subprocess.run([pythons.free_threaded(), "-Bc", code], cwd=PROBE, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("True True\n", "")
