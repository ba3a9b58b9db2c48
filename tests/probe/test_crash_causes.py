"""What real ranks that die are said to have died of, and that they die as they would without the probe."""

import re
import time
from functools import partial
from pathlib import Path

import pytest

from bench.local import torchrun
from rankscope.diagnosis.crashes import EndedRank, explain
from rankscope_sidecar.watch import fatal_files
from rankscope_sidecar.watch.endings import EndingLog
from tests.ports import free_port
from tests.waiting import eventually

DYING = Path(__file__).with_name("jobs") / "dying.py"


class Listener:
    def __init__(self, site):
        self.probes = site.probes
        self.log = EndingLog(partial(fatal_files.read, site.probes), site.probes.ask_for_collectives)
        site.probes.listener = self

    def others(self, container, status):
        return [other for other in self.probes.statuses(container).values() if other.pid != status.pid]

    def heard(self, container, status):
        self.log.heard(container, status, self.others(container, status), time.time())

    def lost(self, container, status):
        self.log.lost(container, status, self.others(container, status), time.time())

    @property
    def finding(self):
        return explain([EndedRank(ending) for ending in self.log.all if not ending.may_be_a_helper], [], False)

    @property
    def exit_codes(self):
        return {ending.rank: ending.exit_code for ending in self.log.all if not ending.may_be_a_helper}

    def final_finding(self, *jobs):
        for job in jobs:
            job.wait()
        eventually(lambda: not self.probes.all_statuses(), "the sidecar to hear the last of them")
        return self.finding


def start_by_hand(site, fault, ranks=2, **variables):
    """As mpirun and srun do: no Python learns the ranks' exit codes."""
    variables |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(ranks)}
    return [site.start(DYING, fault, RANK=str(rank), **variables) for rank in range(ranks)]


def told(finding):
    return finding.rank, finding.reason, finding.fault, finding.where and finding.where.function


@pytest.mark.parametrize(
    ("fault", "expected", "words", "code"),
    [
        ("swallow_and_exit", ("Exception", "Code", "parse_labels"), "KeyError", 1),
        ("log_and_leave", ("Exception", "Code", "parse_labels"), "KeyError", 0),
        ("leave_quietly", ("Vanished", "Code", "leave_quietly"), "while the others still trained", 0),
        ("leave_at_once", ("ExitCode", "Code", "leave_at_once"), "code 7", 7),
        ("decode", ("Signal", "Code", "decode"), "SIGSEGV", -11),
        ("load_a_bad_sample", ("Signal", "Data", "decode"), "DataLoader worker was killed by SIGSEGV", 1),
    ],
)
def test_the_culprit_and_each_exit_code_are_known_with_no_launcher(site, fault, expected, words, code):
    listener = Listener(site)
    finding = listener.final_finding(*start_by_hand(site, fault))
    assert told(finding) == (1, *expected) and words in finding.message, finding
    assert listener.exit_codes == {0: 1, 1: code}


def test_a_rank_that_native_code_ends_after_its_goodbye_has_no_exit_code_of_0(site):
    listener = Listener(site)
    listener.final_finding(*start_by_hand(site, "abort_at_the_exit"))
    assert listener.exit_codes[1] is None


def test_a_rank_that_waits_in_a_finally_has_crashed(site):
    listener = Listener(site)
    start_by_hand(site, "wait_in_a_finally")
    finding = eventually(lambda: listener.finding, "a crash")
    assert told(finding) == (1, "Exception", "Code", "parse_labels") and "waits for its peers" in finding.message


@pytest.mark.long
@pytest.mark.parametrize(("fault", "function"), [("parse_labels", "parse_labels"), ("decode", "decode")])
def test_a_rank_of_spawn(site, fault, function):
    listener = Listener(site)
    finding = listener.final_finding(site.start(DYING, fault, STORE=str(site.root / "store")))
    assert (finding.rank, finding.where.function) == (1, function), finding
    assert listener.exit_codes.keys() == {0, 1} and all(listener.exit_codes.values()), listener.exit_codes


@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "debug"),
    [
        ("more", "OFF"),
        ("less", "OFF"),
        ("call_another_collective", "OFF"),
        ("another_model", "OFF"),
        ("more", "DETAIL"),
    ],
)
def test_the_odd_rank_is_named_and_not_the_first_to_die(site, fault, debug):
    listener = Listener(site)
    job = site.start(*torchrun(3), DYING, fault, TORCH_DISTRIBUTED_DEBUG=debug)
    finding = listener.final_finding(job)
    assert told(finding)[:3] == (1, "MismatchedCollective", "Code"), "\n".join(map(str, [finding, *listener.log.all]))
    assert len(listener.exit_codes) == 3 and all(listener.exit_codes.values()), listener.exit_codes


def test_a_rank_s_own_log_gives_its_last_lines_and_the_stack_of_its_own_faulthandler(site):
    listener = Listener(site)
    logs = f"--log-dir={site.root}/logs", "--redirects=3"
    finding = listener.final_finding(site.start(*torchrun(2), *logs, DYING, "decode", PYTHONFAULTHANDLER="1"))
    assert told(finding) == (1, "Signal", "Code", "decode")
    assert "Segmentation fault" in next(ending.output for ending in listener.log.all if ending.rank == 1)


@pytest.mark.parametrize(("fault", "code"), [("decode", -11), ("outlive_a_child_s_segfault", None)])
def test_a_rank_with_a_faulthandler_and_an_error_file_as_ray_gives_them(site, fault, code):
    listener = Listener(site)
    finding = listener.final_finding(*start_by_hand(site, fault, ERRORS=str(site.root)))
    assert listener.exit_codes[1] == code and told(finding) == (
        1,
        "Signal",
        *(("Code", fault) if code else ("Unknown", None)),
    )
    assert sum("Segmentation fault" in file.read_text() for file in site.root.glob("worker-*.err")) == 1


ENDS = {
    "its own faulthandler": """
print(faulthandler.is_enabled(), faulthandler.disable(), signal.getsignal(signal.SIGSEGV), flush=True)
faulthandler.is_enabled() or faulthandler.enable(all_threads=False)
ctypes.string_at(0)""",
    "no faulthandler": """
print(os.open(os.devnull, 0), flush=True)
if os.fork() == 0:
    os.abort()
print(os.wait()[1], flush=True)
ctypes.string_at(0)""",
    "exits": """
compiled = torch.compile(lambda code: sys.exit(code), backend="eager")
for leave in sys.exit, exit, pickle.loads(pickle.dumps(sys.exit)), compiled:
    try:
        leave(3)
    except SystemExit as error:
        print(error.code, *(frame.name for frame in traceback.extract_tb(error.__traceback__)[:3]))
signal.signal(signal.SIGABRT, lambda *_: sys.exit("aborted"))
signal.raise_signal(signal.SIGABRT)""",
}


@pytest.mark.parametrize("name", ENDS)
def test_a_process_ends_as_it_does_without_the_probe(site, name):
    start = "import ctypes, faulthandler, os, pickle, resource, signal, sys, traceback, torch\n"
    script = f"{start}resource.setrlimit(resource.RLIMIT_CORE, (0, 0)){ENDS[name]}"
    jobs = [site.start("-c", script, prepared=prepared) for prepared in (False, True)]
    plain, probed = ((job.wait(), job.stdout, re.sub(r"Extension modules.*|0x\w+", "", job.stderr)) for job in jobs)
    assert probed == plain and plain[0] and plain[1], (probed[2], plain[2])
