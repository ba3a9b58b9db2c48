import signal

import pytest

from rankscope.diagnosis.crashes import EndedRank, explain
from rankscope.diagnosis.disruptions import LostPod
from rankscope.records.frame import Frame
from rankscope.records.pulses import Caught, Ending

STACK = [Frame("train", "/app/train.py", 7), Frame("linear", "/usr/lib/python3.11/site-packages/torch/nn/f.py", 1)]
RAISES = {"exception": "ValueError", "message": "no", "stack": STACK, "exit_code": 1}
VICTIM = {"exception": "RuntimeError", "message": "[gloo/transport/tcp/pair.cc:547] Connection closed by peer"}
FINISHED = {}


def killed(number):
    return {"was_killed": True, "exit_code": -number}


def ended(*endings, is_deleted=False):
    """Rank 0 ends first, and so on."""
    return [
        EndedRank(Ending(100 + rank, "c", rank + 1, rank, **fields), f"pod-{rank}", "node", is_deleted)
        for rank, fields in enumerate(endings)
    ]


@pytest.mark.parametrize(
    ("endings", "rank", "reason", "words"),
    [
        ([RAISES, killed(signal.SIGTERM)], 0, "Exception", "in train (train.py:7): ValueError: no"),
        ([VICTIM, RAISES, VICTIM], 1, "Exception", "ValueError"),
        ([killed(signal.SIGABRT), RAISES], 1, "Exception", "ValueError"),
        ([VICTIM, killed(signal.SIGSEGV)], 1, "Signal", "SIGSEGV"),
        ([killed(signal.SIGKILL) | {"is_out_of_memory": True}, VICTIM], 0, "OutOfMemory", "out of memory"),
        ([{"exit_code": 3}, VICTIM], 0, "ExitCode", "code 3"),
        ([FINISHED, VICTIM, VICTIM], 0, "Vanished", "exited while the others still trained"),
        ([VICTIM, VICTIM], None, None, "no rank is seen to have failed"),
    ],
)
def test_the_rank_that_failed_is_told_from_those_that_died_of_it(endings, rank, reason, words):
    finding = explain(ended(*endings), [], is_job_deleted=False)
    assert (finding.rank, finding.reason) == (rank, reason) and words in finding.message


def test_the_ranks_that_a_timeout_aborts_after_a_hang_are_not_blamed():
    assert explain(ended(killed(signal.SIGABRT), killed(signal.SIGTERM)), [], False, had_hung=True).rank is None


def test_a_pod_that_went_without_a_word_is_named():
    finding = explain(ended(VICTIM), [LostPod("pod-9", "node-9")], is_job_deleted=False)
    assert (finding.pod, finding.node, finding.reason) == ("pod-9", "node-9", "Vanished")


def test_a_job_that_finishes_or_is_stopped_has_not_crashed():
    assert explain(ended(FINISHED, FINISHED), [], is_job_deleted=False) is None
    assert explain(ended({"exception": "KeyboardInterrupt"}, VICTIM, is_deleted=True), [], True) is None
    assert explain(ended(killed(signal.SIGTERM), VICTIM, killed(signal.SIGKILL), is_deleted=True), [], True) is None


LOADER = [Frame("fetch", "/site-packages/torch/utils/data/_utils/fetch.py", 1), Frame("__getitem__", "/app/d.py", 3)]
WORKER = {"exception": "RuntimeError", "message": "DataLoader worker (pid 7) is killed by signal: Killed. "}
CAUGHT = Caught("KeyError", "'labels'", STACK)


def raising(exception, message="", stack=STACK):
    return {"exception": exception, "message": message, "stack": stack}


@pytest.mark.parametrize(
    ("ending", "fault", "words"),
    [
        (RAISES, "Code", "Fix that line"),
        (raising("ValueError", stack=LOADER), "Data", "sample"),
        (raising("AttributeError", "'Rows' object has no attribute 'transfrom'", stack=LOADER), "Code", "line"),
        (raising("AttributeError", "'NoneType' object has no attribute 'shape'", stack=LOADER), "Data", "sample"),
        (raising("NameError", stack=LOADER), "Code", "Fix that line"),
        (raising("OSError", "[Errno 116] Stale file handle", LOADER), "Cluster", "storage"),
        (raising("OSError", "[Errno 28] No space left on device"), "Limit", "volume"),
        (raising("RuntimeError", "unable to write to file </torch_1_2>: No space left on device"), "Limit", "/dev/shm"),
        (raising("RuntimeError", "received 0 items of ancdata"), "Limit", "ulimit"),
        (raising("HTTPError", "503 Server Error: Service Unavailable"), "Cluster", "try again"),
        (raising("OutOfMemoryError", "CUDA out of memory. Tried to allocate 2.00 GiB"), "Limit", "batch"),
        (raising("RuntimeError", "CUDA error: uncorrectable ECC error encountered"), "Hardware", "rain"),
        (killed(signal.SIGKILL) | {"memory_kill": "limit"}, "Limit", "memory limit"),
        ({"was_killed": True, "memory_kill": "node"}, "Limit", "memory request"),
        (killed(signal.SIGKILL) | {"memory_kill": "none"}, "Unknown", "The kernel did not"),
        (WORKER | {"memory_kill": "limit"}, "Limit", "memory limit"),
    ],
)
def test_the_fault_and_the_advice_follow_the_cause(ending, fault, words):
    finding = explain(ended(ending, VICTIM), [], False)
    assert (finding.rank, finding.fault) == (0, fault) and words in finding.next_step


def test_a_killed_worker_is_no_fault_of_the_line_that_noticed_it():
    assert explain(ended(WORKER | {"stack": STACK}), [], False).where is None


def test_a_caught_exception_explains_a_failure_and_is_none_by_itself():
    assert explain(ended({"caught": CAUGHT}, FINISHED), [], False) is None
    caught_a_peer_s = {"caught": Caught(VICTIM["exception"], VICTIM["message"]), "exit_code": 1}
    for endings in [{"caught": CAUGHT}, caught_a_peer_s], [VICTIM | {"caught": CAUGHT}, VICTIM]:
        finding = explain(ended(*endings), [], False)
        assert finding.rank == 0 and "KeyError" in finding.message


def test_a_rank_that_its_launcher_kills_later_did_not_fail_first():
    assert explain(ended(FINISHED, VICTIM, VICTIM, VICTIM, killed(signal.SIGKILL)), [], False).rank == 0
    finding = explain(ended(VICTIM, killed(signal.SIGTERM)), [], False)
    assert (finding.rank, finding.reason) == (1, "NeverArrives") and "launcher" in finding.message


def test_rank_0_can_be_the_odd_one():
    def says(own, count, other, theirs):
        words = f"but Rank {own} has {count} params, while rank {other} has inconsistent {theirs} params."
        return raising("RuntimeError", f"DDP expects same model across all ranks, {words}")

    assert explain(ended(says(0, 4, 1, 2), says(1, 2, 0, 4), says(2, 2, 0, 4)), [], False).rank == 0
    assert explain(ended(says(0, 2, 3, 4)), [], False).rank == 3


def in_a_collective(size=None, name="all_reduce", world_size=3, **more):
    """Without a size, it is the rank that gloo has aborted."""
    stack = [STACK[0], Frame(name, "/usr/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py", 1)]
    how = killed(signal.SIGTERM) | {"sent": (f"[{size}] float32", 4 * size)} if size else killed(signal.SIGABRT)
    return how | {"stack": stack, "is_in_a_native_thread": not size, "world_size": world_size} | more


@pytest.mark.parametrize(
    ("endings", "rank"),
    [
        ([in_a_collective(), in_a_collective(96), in_a_collective(48)], 1),
        ([in_a_collective(), in_a_collective(48), in_a_collective(48)], 0),
        ([in_a_collective(), in_a_collective(48, "all_gather"), in_a_collective(48)], 1),
        ([in_a_collective(), in_a_collective(48), killed(signal.SIGTERM)], None),
        ([in_a_collective(world_size=4), in_a_collective(48), in_a_collective(48)], None),
        ([in_a_collective(name="broadcast"), in_a_collective(48, "broadcast"), in_a_collective(8)], None),
        ([in_a_collective(), in_a_collective(96, collectives=9), in_a_collective(8, "barrier", collectives=8)], None),
        ([in_a_collective(world_size=4), *[in_a_collective(8, "barrier")] * 2], None),
        ([in_a_collective(world_size=5), *[in_a_collective(48)] * 2, *[in_a_collective(8, "recv")] * 2], None),
    ],
    ids=[
        "more",
        "less",
        "another",
        "one is silent",
        "one has not ended",
        "the root has gone on",
        "one is behind",
        "two may be behind",
        "another stage",
    ],
)
def test_after_gloo_s_abort_a_rank_is_named_only_if_it_alone_differs(endings, rank):
    finding = explain(ended(*endings), [], False)
    assert (finding.rank, finding.reason) == (rank, "MismatchedCollective")


def test_ray_s_driver_only_passes_a_rank_s_failure_on():
    driver = EndedRank(Ending(102, "c", 9, exception="WorkerGroupError", stack=STACK, exit_code=1))
    assert explain([*ended({"was_killed": True}, VICTIM), driver], [], is_job_deleted=False).rank == 0
    assert "WorkerGroupError" in explain([driver], [], is_job_deleted=False).message
