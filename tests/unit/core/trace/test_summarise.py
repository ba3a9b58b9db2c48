import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rankscope.records.summary import MAX_DIGEST_BYTES, Digest, Summary
from rankscope.trace.digest import digest
from rankscope.trace.intervals import Collecting, Intervals
from rankscope.trace.summarise import summarise
from tests.shared import TRACES, needs_traces
from tests.unit.core.trace.timelines import BACKWARD, LOADER, cpu_steps, event, in_ms, summary_of

SPANS = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 8)), max_size=8)


def as_set(spans):
    return Intervals.of(np.array([a for a, _ in spans], float), np.array([a + n for a, n in spans], float))


@given(SPANS, SPANS, st.integers(0, 50))
def test_intervals_behave_as_sets(first, second, edge):
    one, other = ({unit for a, n in spans for unit in range(a, a + n)} for spans in (first, second))
    for found, units in ((as_set(first) | as_set(second), one | other), (as_set(first) - as_set(second), one - other)):
        below = sum(unit < edge for unit in units)
        assert found.between(np.array([0.0, edge, 50])).tolist() == [below, len(units) - below]


def test_a_bounded_set_closes_its_narrowest_gaps_first():
    collecting = Collecting(most=100)
    for burst in range(20):
        starts = burst * 1000 + np.arange(30) * 2.0
        collecting.add(starts, starts + 1)
    found = collecting.take()
    assert (len(found), found.length) == (20, 20 * 59)


def test_each_moment_of_a_cpu_step_is_counted_once():
    summary = summary_of(cpu_steps(), baseTimeNanoseconds=5_000_000, distributedInfo={"rank": 2, "world_size": 4})
    assert [in_ms(step) for step in summary.steps] == [[2, 3, 5, 1, 7, 4]] * 4
    assert (summary.steps[1].start, summary.rank, summary.world_size, summary.device) == (27_000, 2, 4, None)
    assert [(item.kind, item.count, item.us) for item in summary.collectives] == [("all_reduce", 4, 36_000)]
    assert (summary.operators[1].name, summary.operators[1].count) == ("aten::mm", 4)


@pytest.mark.parametrize("opens", [1, 4, 12, 20])
def test_a_window_that_opens_in_mid_step_leaves_that_step_out(opens):
    summary = summary_of([item for item in cpu_steps() if opens * 1000 <= item["ts"] < 80_000])
    assert [in_ms(step) for step in summary.steps] == [[2, 3, 5, 1, 7, 4]] * 2


def test_gradient_accumulation_is_one_step():
    assert [in_ms(step) for step in summary_of(cpu_steps(2, micro_batches=3)).steps] == [[6, 9, 15, 1, 7, 4]] * 2


@pytest.mark.parametrize("optimizers", [("Muon", "AdamW"), ("SGD", "SGD")])
def test_optimizers_that_follow_one_another_end_one_step(optimizers):
    assert [in_ms(step) for step in summary_of(cpu_steps(optimizers=optimizers)).steps] == [[2, 3, 5, 2, 7, 4]] * 4


def test_with_no_optimizer_the_loader_marks_the_steps():
    summary = summary_of(cpu_steps(optimizers=()))
    assert (summary.step_mark, [in_ms(step) for step in summary.steps]) == ("DataLoader", [[2, 3, 5, 0, 7, 4]] * 3)


def test_on_a_gpu_the_time_is_the_device_s_and_the_waiting_is_in_the_collective_kernels():
    events = []
    for step in range(3):
        now = step * 50
        events += [event("user_annotation", LOADER, now, 10), event("cpu_op", "aten::linear", now + 10, 1)]
        events += [
            event("cpu_op", BACKWARD, now + 11, 2, tid=2),
            event("user_annotation", "nccl:all_reduce", now + 12, 0.5, tid=2),
        ]
        events += [event("user_annotation", "Optimizer.step#SGD.step", now + 13, 1)]
        # The host is done at 14; the device works on until 50.
        kernels = [
            ("gemm", 10.5, 10, 8),
            ("gemm_backward", 11.5, 18, 12),
            ("ncclDevKernel", 12.2, 25, 22),
            ("sgd", 13.5, 47, 3),
        ]
        for index, (name, launched, start, length) in enumerate(kernels):
            correlation = step * 10 + index + 1
            events.append(event("cuda_runtime", "cudaLaunchKernel", now + launched, 0.01, correlation=correlation))
            events.append(event("kernel", name, now + start, length, tid=7, correlation=correlation))
    events.append(event("", "[memory]", 1, 0, **{"Device Type": 1, "Device Id": 0, "Total Allocated": 9}) | {"ph": "i"})

    summary = summary_of(events)
    assert in_ms(summary.steps[-1]) == [10, 8, 12, 3, 17, 0]
    assert msgspec.structs.astuple(summary.device) == (140_000, 120_000, 69_000, 66_000, 15_000)
    assert (summary.launches.gaps, summary.launches.gap_us) == (2, 20_000)
    assert [(item.kind, item.count) for item in summary.collectives] == [("all_reduce", 3)]
    assert [(peak.device, peak.allocated_bytes) for peak in summary.memory] == [("gpu 0", 9)]


def test_a_digest_stays_small_and_keeps_the_mean():
    events = cpu_steps(300)
    for index in range(200):
        group = {"Process Group Name": str(index), "Process Group Description": "\u20ac" * 300, "In msg nelems": 10**12}
        events.append(event("kernel", "nccl" + "\u20ac" * 500 + str(index), index, 1, **group))
    summary = summary_of(events)
    encoded = msgspec.json.encode(digest(summary))

    assert len(encoded) <= MAX_DIGEST_BYTES
    decoded = msgspec.json.decode(encoded, type=Digest)
    assert (decoded.steps, decoded.mean.total) == (300, pytest.approx(22_000, rel=0.001))


@needs_traces
@pytest.mark.parametrize(
    ("name", "steps", "figures", "overlap"),
    [
        ("a100-ddp.json.gz", 6, (464594, 388587, 281336, 163535), 46.24),
        ("two-of-128-ranks/rank-0.json.gz", 2, (1222847, 547656, 210320, 396199), 14.95),
        ("two-of-128-ranks/rank-1.json.gz", 2, (1231186, 580050, 271973, 379053), 19.93),
        ("a100-nccl-nanoseconds.json.gz", 3, (660551, 157500, 115656, 46876), 15.61),
        ("amd-mi250.json.gz", 1, (8912, 149, 111, 0), 0),
        ("old-categories.json.gz", 0, (1629, 30, 30, 0), 0),
    ],
)
def test_real_traces_give_the_reference_values(name, steps, figures, overlap):
    with (TRACES / name).open("rb") as file:
        summary = summarise(file)
    device = summary.device
    assert tuple(map(round, (device.span_us, device.busy_us, device.compute_us, device.comm_us))) == figures
    assert round(100 * device.overlap_us / (device.comm_us or 1), 2) == overlap
    assert (len(summary.steps), summary.damage) == (steps, [])
    assert msgspec.json.decode(msgspec.json.encode(summary), type=Summary) == summary


@needs_traces
def test_real_collectives_by_kind_size_and_group():
    with (TRACES / "a100-nccl-nanoseconds.json.gz").open("rb") as file:
        collectives = summarise(file).collectives
    assert {(item.kind, item.group_name, item.group_size) for item in collectives} == {
        ("all_reduce", "default_pg", 2),
        ("broadcast", "default_pg", 2),
    }
    assert (6637568 * 4, 3) in [(item.bytes, item.count) for item in collectives]


def test_only_a_long_stretch_with_no_operator_counts_as_python():
    def with_a_gap(length):
        events = cpu_steps()
        for one in events:
            if one["name"] == "aten::linear":
                one["dur"] -= length * 1e3
        return summary_of([one | {"ts": one["ts"] * 10, "dur": one["dur"] * 10} for one in events]).python_us

    assert with_a_gap(0.2) == with_a_gap(0)
    assert with_a_gap(2) - with_a_gap(0) == pytest.approx(20_000)


def test_a_wait_for_a_functional_collective_is_no_work_of_the_operator_around_it():
    events = cpu_steps()
    works = [found for found in events if found["name"].startswith("aten::")]
    waits = [
        event("cpu_op", "_c10d_functional::wait_tensor", 0, 0) | {key: found[key] for key in ("ts", "dur", "tid")}
        for found in works
    ]
    before, after = (summary_of(own).steps[0].phases for own in (events, [*events, *waits]))
    assert after.collectives > before.collectives and after.forward < before.forward
