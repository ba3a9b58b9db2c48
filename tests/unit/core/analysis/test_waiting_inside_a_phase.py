"""A collective inside the loader's range or the optimizer's is a wait for another rank, and no work of that phase."""

import pytest

from rankscope.diagnosis import diagnose
from rankscope.records.analysis import Rank
from rankscope.records.frame import Frame
from rankscope.stacks import frames
from rankscope.trace.digest import digest
from tests.unit.core.diagnosis import gpu_model
from tests.unit.core.trace.timelines import BACKWARD, LOADER, event, in_ms, summary_of


def diagnosed(traces):
    findings = diagnose([Rank(rank, digest(summary_of(events))) for rank, events in enumerate(traces)]).findings
    return findings, [(finding.type, finding.rank, finding.cause) for finding in findings]


def collective(kind, start, end):
    return [
        event("cpu_op", f"c10d::{kind}_", start, 0.1),
        event("user_annotation", f"gloo:{kind}", start + 0.05, end - start - 0.05, tid=2),
    ]


def steps(events_of_a_step):
    return [
        {**found, "ts": found["ts"] + step * 100e3}
        for step in range(12)
        for found in [event("user_annotation", f"ProfilerStep#{step}", 0, 100), *events_of_a_step]
    ]


@pytest.mark.parametrize(("name", "kind"), [(LOADER, "broadcast"), ("get_batch", "scatter")])
@pytest.mark.parametrize("readers", [{0}, {0, 2}])  # one for the job, or one for each tensor-parallel group
def test_the_rank_that_loads_for_the_others_is_the_straggler(name, kind, readers):
    def step(rank):
        sent = collective(kind, 40 if rank in readers else 0.1, 41)
        return [event("user_annotation", name, 0, 41), *sent, event("cpu_op", BACKWARD, 41, 59)]

    findings, found = diagnosed(steps(step(rank)) for rank in range(4))
    assert sorted(found) == [("Straggler", rank, "DataLoading") for rank in sorted(readers)]
    assert sum(finding.share for finding in findings) == pytest.approx(0.4, abs=0.01)
    assert "loads the batch for other ranks" in findings[0].next_step


def test_on_gpus_the_others_wait_in_the_broadcast_s_kernel():
    def trace(rank):
        def step(machine):
            with machine.span("get_batch", "user_annotation"):
                machine.python(40e3 * (rank == 0))
                machine.launch("ncclDevKernel_Broadcast_RING_LL", 100 + 40e3 * (rank != 0))
                machine.item()
            machine.compute(60e3)
            machine.wait()

        return gpu_model.run(step).events

    findings, found = diagnosed(map(trace, range(4)))
    assert found == [("Straggler", 0, "DataLoading")] and findings[0].share == pytest.approx(0.4, abs=0.01)


def test_an_earlier_collective_that_runs_beside_the_loader_hides_none_of_it():
    step = [*collective("all_reduce", 0, 30), event("user_annotation", LOADER, 1, 40)]
    assert in_ms(summary_of(steps(step)).steps[1])[0] == 40


@pytest.mark.parametrize(
    ("innermost", "activity"),
    [
        (Frame("broadcast", "torch/distributed/distributed_c10d.py", 1), frames.COLLECTIVE),
        (Frame("fetch", "torch/utils/data/_utils/fetch.py", 1), frames.INPUT),
    ],
)
def test_a_sample_of_a_loader_that_waits_in_a_broadcast_is_no_input(innermost, activity):
    stack = [Frame("get_batch", "train.py", 5), Frame("broadcast_data", "megatron/core/data.py", 9), innermost]
    assert frames.place_of(stack) == (stack[0], activity)


def test_the_rank_that_is_late_in_a_sharded_optimizer_is_the_straggler():
    def step(rank):
        return [
            event("cpu_op", BACKWARD, 0, 60),
            event("user_annotation", "Optimizer.step#ZeroRedundancyOptimizer.step", 60, 40),
            event("user_annotation", "Optimizer.step#Adam.step", 60, own := 35 if rank == 1 else 5),
            *collective("broadcast", 60 + own, 100),
        ]

    findings, found = diagnosed(steps(step(rank)) for rank in range(3))
    assert found == [("Straggler", 1, "Optimizer")] and findings[0].share == pytest.approx(0.3, abs=0.01)
