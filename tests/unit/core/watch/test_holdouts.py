"""A hang names the few ranks that do not wait, before any capture."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from rankscope.api.watch import CaptureState, WatchStatus
from rankscope.client.faulty_nodes import faulty_nodes
from rankscope.client.fleet import fleet_of
from rankscope.records.analysis import FindingReason
from rankscope.records.frame import Frame
from rankscope.records.gpu import GpuId
from rankscope.records.protocol import Pulse
from rankscope_sidecar.probes.status import ProbeStatus, Sight
from rankscope_sidecar.watch import progress
from tests.fakes.crowd import Crowd, Job

START, PODS, RANKS = 1.8e9, 4, 8
SEEN = START + 80
STEP = Frame("train", "/app/train.py", 9)
READS = {
    "blocked_on": None,
    "sample": Sight(SEEN, (STEP, Frame("read_shard", "/app/data.py", 54)), has_work=False),
    "gpu": GpuId(0),
}
SLEEPS = {"blocked_on": None, "sample": Sight(SEEN, (STEP,))}
SILENT = {"blocked_on": None, "sample": Sight(SEEN - 10, (STEP,))}


def hang_with(odd, without=(), change=lambda pulse: pulse):
    return case_with(odd, without, change).incident


def case_with(odd, without=(), change=lambda pulse: pulse, pods=PODS):
    """`odd` has what differs in each rank's status from that of one which waits."""
    with closing(Crowd([Job("train", pods)], START)) as crowd:
        stopped, now = crowd.run(60, every=2).now, crowd.now + 21
        waits = ProbeStatus(1, 1, has_optimizer=True, step_seconds=0.5, sign_at=stopped, blocked_on="peers")
        for pod in range(pods):
            ranks = [rank for rank in range(pod * RANKS, (pod + 1) * RANKS) if rank not in without]
            own = ({"is_settled": True, "group_rank": (rank, pods * RANKS), **odd.get(rank, {})} for rank in ranks)
            alive = [replace(waits, **fields) for fields in own]
            pulse = replace(progress.pulse_of(alive, 0, 0), holdouts=progress.holdouts(alive, now))
            crowd.watcher.heard(f"train-{pod}", change(pulse), now)
        crowd.watcher.look(now)
        [case] = crowd.watcher.cases
        return case


def test_one_rank_is_named_with_its_line():
    hang = hang_with({13: READS})
    assert (hang.rank, hang.pod, hang.node, hang.where.line, hang.fault) == (13, "train-1", "gpu-1", 54, "Unknown")
    assert hang.verdict == (
        "no rank makes progress; of 32 ranks only rank 13 (pod train-1, node gpu-1) does not wait for the others, "
        "and sits in read_shard (data.py:54)"
    )


@pytest.mark.parametrize(("pods", "odd", "stage"), [(65, [13], "Narrowed"), (65, [], None), (4, [13], None)])
def test_only_a_large_job_s_rank_is_announced_while_its_capture_runs(pods, odd, stage):
    case = case_with(dict.fromkeys(odd, READS), pods=pods)
    case.change(capture=CaptureState.RUNNING)
    case.is_stored = True
    assert case.stage == stage
    case.incident = case.incident.model_copy(update={"announced": stage})
    assert case.stage is None and not case.is_told


@pytest.mark.parametrize("call", ["broadcast", "recv", "scatter"])
def test_ranks_that_wait_to_be_sent_something_are_not_named(call):
    stack = STEP, Frame(call, "/lib/site-packages/torch/distributed/distributed_c10d.py", 2700)
    receives = {"blocked_on": None, "sample": Sight(SEEN, stack)}
    assert hang_with({2: receives}).verdict == "no rank makes progress"
    assert hang_with({2: receives, 13: READS}).rank == 13


def test_the_ranks_of_one_pod_name_the_pod_and_those_of_two_name_none():
    hang = hang_with(dict.fromkeys(range(8, 16), READS))
    assert (hang.rank, hang.pod, hang.where.line) == (None, "train-1", 54)
    hang = hang_with({3: READS, 20: SLEEPS})
    assert (hang.rank, hang.pod, hang.node, hang.where) == (None, None, None, None)
    assert hang.verdict.endswith("of 32 ranks only ranks 3, 20 do not wait for the others")


@pytest.mark.parametrize(
    "given",
    [
        {"odd": {}},
        {"odd": dict.fromkeys(range(9), READS)},
        {"odd": {13: READS, 20: SILENT}},
        {"odd": {13: SLEEPS | {"blocked_on": "lock"}}},
        {"odd": {13: SLEEPS | {"gpu": GpuId(0)}}},
        {"odd": {13: READS}, "without": [20]},
        {"odd": {13: READS}, "change": lambda pulse: pulse if pulse.holdouts else replace(pulse, holdouts=None)},
    ],
    ids=[
        "all wait",
        "many do not",
        "a probe is silent",
        "a lock",
        "a GPU that may have work",
        "a rank is missing",
        "older sidecars",
    ],
)
def test_nobody_is_named_unless_all_others_are_seen_to_wait(given):
    hang = hang_with(**given)
    assert (hang.verdict, hang.rank, hang.pod, hang.where) == ("no rank makes progress", None, None, None)


def test_its_node_is_at_fault_only_once_a_capture_has_told_why():
    def nodes(hang):
        status = WatchStatus(incidents=[hang]).as_json()
        fleet = fleet_of([{"metadata": {"name": "all", "namespace": "ml"}, "spec": {}, "status": status}])
        return [faulty.name for faulty in faulty_nodes(fleet, [])]

    assert nodes(hang := hang_with({13: READS})) == []
    assert nodes(hang.model_copy(update={"reason": FindingReason.NEVER_ARRIVES})) == ["gpu-1"]


def test_a_pod_that_makes_progress_tells_of_none():
    status = ProbeStatus(1, 1, group_rank=(0, 2), is_settled=True, sign_at=START)
    assert progress.holdouts([status], START + 1) is None is Pulse().holdouts
