"""py-spy's samples go through the same analysis as the probes' states."""

import pytest

from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.stacks.model import DominantStack
from rankscope.stacks.processes import Process

REDUCE, BARRIER, RECV = (
    f"{name} (torch/distributed/distributed_c10d.py:9)" for name in ("all_reduce", "barrier", "recv")
)
BACKWARD = "Tensor.backward (torch/_tensor.py:7)"
LOCK, ITEM = "wait_for_lock (train.py:3)", "log_loss (train.py:8)"


def analysis_of(*places, share=1.0, wakeups=0, has_ranks=True, **evidence):
    ranks = [number if has_ranks else None for number in range(len(places))]
    stacks = [
        Process("p", "n", DominantStack(pid, rank, ["main (train.py:1)", place], share, 250, wakeups), rank, 5)
        for pid, (rank, place) in enumerate(zip(ranks, places, strict=True), 40)
    ]
    return conclude(Evidence(stacks=stacks, has_traces=False, **evidence))


def hangs(*places, **options):
    return [finding.rank for finding in analysis_of(*places, **options).findings]


@pytest.mark.parametrize(
    ("places", "ranks"),
    [
        ((REDUCE, LOCK), [1]),
        ((BACKWARD, LOCK), [1]),
        ((LOCK, REDUCE, LOCK, REDUCE), [0, 2]),
        ((ITEM, ITEM, LOCK), [2]),
        ((REDUCE, BARRIER, REDUCE), [1]),
        ((REDUCE, RECV, REDUCE), [None]),
        ((ITEM, BARRIER, ITEM), [None]),  # on GPUs, the two may be waiting for the third
        ((REDUCE, REDUCE), [None]),
        ((ITEM, LOCK), [None]),
        ((LOCK, LOCK), []),
    ],
)
def test_the_odd_rank(places, ranks):
    assert hangs(*places) == ranks


def test_the_finding_has_the_line_and_the_reason():
    [finding] = analysis_of(REDUCE, LOCK).findings
    assert (
        finding.message == f"the job is stuck: rank 1 (pod p, node n) sits in {LOCK}, while the others wait in {REDUCE}"
    )
    assert (finding.reason, str(finding.where)) == ("NeverArrives", LOCK) and "longer window" in finding.next_step


@pytest.mark.parametrize(("share", "wakeups", "ranks"), [(0.8, 0, []), (1, 10, []), (0.99, 4000, []), (1, 4000, [1])])
def test_ranks_that_wait_for_a_straggler_still_move(share, wakeups, ranks):
    assert hangs(REDUCE, LOCK, share=share, wakeups=wakeups) == ranks


def test_a_step_that_may_outlast_the_window_is_no_hang_yet():
    analysis = analysis_of(REDUCE, LOCK, is_in_a_long_step=True)
    assert analysis.findings == [] and analysis.verdict.startswith("too early to tell") and LOCK in analysis.verdict


def test_idle_workers_with_no_rank_do_not_outvote_a_trainer():
    assert hangs(ITEM, LOCK, LOCK, LOCK, has_ranks=False) == []


def test_a_process_whose_rank_is_unknown_is_not_given_one():
    [finding] = analysis_of(REDUCE, LOCK, has_ranks=False).findings
    assert finding.rank is None and finding.message.startswith("the job is stuck: process 41 of p sits in")
    assert "Waiting: process 40 of p" in finding.evidence
