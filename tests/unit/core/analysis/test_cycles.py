"""Several windows of one worker, other accelerators, and files that are not PyTorch's."""

import io
import json

import pytest

import rankscope
from rankscope.errors import UserError
from rankscope.trace.readers.format import TraceError
from rankscope.trace.summarise import summarise
from tests.unit.core.diagnosis.gpu_model import run
from tests.unit.core.trace.timelines import cpu_steps, event, summary_of


def write(path, events, pid=1, **metadata):
    path.write_text(json.dumps(metadata | {"traceEvents": [one | {"pid": pid} for one in events]}))


def step_of(us):
    return lambda machine: (machine.compute(us), machine.item(), machine.python(us / 8))


@pytest.mark.parametrize("is_numbered", [True, False])
def test_the_cycles_of_a_worker_are_one_rank_with_all_their_steps(tmp_path, is_numbered):
    for rank in range(2):
        metadata = {"distributedInfo": {"rank": rank, "world_size": 2}} if is_numbered else {}
        for cycle, us in enumerate([8000, 16_000, 24_000], 1):
            events = run(step_of(us), steps=1, start=cycle * 1e7).events
            write(tmp_path / f"node_{rank + 50}.{10**18 + cycle}.pt.trace.json", events, rank + 50, **metadata)
    result = rankscope.analyze(tmp_path)
    assert [(rank.number, rank.digest.steps) for rank in result.ranks] == [(0, 3), (1, 3)]
    mean, breakdown = result.ranks[0].digest.mean, result.ranks[0].digest.breakdown
    assert mean.total == pytest.approx(18_000, rel=0.01) and breakdown.step_us == pytest.approx(mean.total, abs=10)
    assert (result.findings[0].reason, result.findings[0].share) == ("Synchronization", pytest.approx(0.11, abs=0.01))
    assert len(result.to_pandas()) == 6


def test_windows_with_no_steps_are_one_rank_too(tmp_path):
    for cycle in 1, 2:
        events = run(step_of(8000), marked=False, start=cycle * 1e7).events
        write(tmp_path / f"worker0.{10**18 + cycle}.pt.trace.json", events)
    assert [rank.number for rank in rankscope.analyze(tmp_path).ranks] == [0]


def test_processes_that_have_one_id_at_the_same_time_are_two_ranks(tmp_path):
    for stamp in 1, 2:
        write(tmp_path / f"job.{10**18 + stamp}.pt.trace.json", cpu_steps())
    assert [rank.number for rank in rankscope.analyze(tmp_path).ranks] == [0, 1]


def test_the_time_between_two_cycles_in_one_file_is_no_step():
    starts = {2: 0, 3: 10, 7: 500, 8: 510}
    events = [event("user_annotation", f"ProfilerStep#{number}", start, 10) for number, start in starts.items()]
    events += [event("cpu_op", "aten::mm", start, 9) for start in starts.values()]
    assert [step.phases.total for step in summary_of(events).steps] == [10_000] * 4


@pytest.mark.parametrize(
    ("category", "name", "device"),
    [
        ("mtia_ccp_events", "job_exe", "MTIA"),
        ("hpu_op", "fused_matmul", "Gaudi"),
    ],
)
def test_a_device_whose_events_are_not_read_is_noted(tmp_path, category, name, device):
    write(tmp_path / "trace.json", [*cpu_steps(), event(category, name, 1, 1, tid=9)])
    assert any(f"events of {device} devices are not read" in note for note in rankscope.analyze(tmp_path).notes)


@pytest.mark.parametrize(
    "other",
    [{"ph": "X", "cat": "FEE", "name": "main", "ts": 1, "dur": 5}, {"ph": "B", "name": "fusion.3", "ts": 1}],
)
def test_another_profiler_s_timeline_is_refused_as_such(tmp_path, other):
    write(tmp_path / "trace.json", [other])
    with pytest.raises(UserError, match="another profiler's timeline"):
        rankscope.analyze(tmp_path / "trace.json")


@pytest.mark.parametrize(
    "element",
    [
        b'{"ph": "X", "cat": "v8", "name": "gc", "ts": 1, "dur": 1}',
        b'{"ph": 7.1, "sample": 3}',
        b'{"loss": 0.25}',
        b"0.25",
    ],
)
def test_a_large_file_that_is_no_trace_is_refused_by_its_start(element):
    file = io.BytesIO(b"[" + (element + b",") * (20_000_000 // len(element)) + element + b"]")
    with pytest.raises(TraceError):
        summarise(file)
    assert file.tell() <= 4 << 20
