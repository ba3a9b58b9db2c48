"""The operators, kernels and lines that explain a difference between two runs."""

import json

import msgspec
import pytest

import rankscope
from rankscope.diagnosis import diagnose
from rankscope.diagnosis.comparison import compare
from rankscope.records.analysis import Rank
from rankscope.records.summary import MAX_DIGEST_BYTES, Digest
from rankscope.trace.digest import digest
from rankscope.trace.summarise import summaries
from tests.fakes import nsys_export, xspace
from tests.fakes.lockstep import timeline
from tests.unit.core.diagnosis import gpu_model
from tests.unit.core.trace.timelines import event, summary_of


def in_ms(rows):
    return [(row.name, round(row.change_us / 1000, 1)) for row in rows]


def written(path, events):
    path.write_text(json.dumps({"traceEvents": events}))
    return path


def on_a_cpu(mm=10, python=5, line=20):
    """The product lies inside aten::linear, which has 2 ms of its own."""
    events, length = [], mm + 2 + python
    for step in range(6):
        now = step * length
        events += [
            event("user_annotation", f"ProfilerStep#{step}", now, length),
            event("python_function", f"train.py({line}): model", now, mm + 2),
            event("cpu_op", "aten::linear", now, mm + 2),
            event("cpu_op", "aten::mm", now + 1, mm),
            event("cpu_op", "aten::copy_", now, length, tid=9),  # on a thread that the step does not wait for
            event("python_function", f"train.py({line + 9}): log", now + mm + 2, python),
        ]
    return events


def test_nested_operators_count_once_and_a_function_that_has_moved_is_known_again(tmp_path):
    before = written(tmp_path / "before.json", on_a_cpu())
    after = written(tmp_path / "after.json", on_a_cpu(mm=18, python=3, line=22))
    slower, quicker = rankscope.compare(before, after), rankscope.compare(after, before)
    found = slower.comparison.explanation
    assert in_ms(found.operators) == [("aten::mm", 8), ("(outside any operator)", -2), ("(the rest)", 0)]
    assert in_ms(found.lines) == [("model (train.py:22)", 8), ("log (train.py:31)", -2), ("(the rest)", 0)]
    assert found.kernels == [] and "aten::mm went from 10" in slower.findings[0].evidence
    assert in_ms(quicker.comparison.explanation.operators)[:2] == [("aten::mm", -8), ("(outside any operator)", 2)]
    assert all(text in quicker.to_html() for text in ("Change by operator", "Change by line", "-8.0 ms", "(the rest)"))
    by_kind = slower.to_pandas().groupby("kind").change_us.sum()
    assert dict(by_kind) == pytest.approx(dict.fromkeys(("step", "phase", "operator", "line"), 6000))


def on_a_gpu(beside_us=0, norm_us=5000, others=0):
    def step(machine):
        machine.compute(20e3, kernels=2)
        if beside_us:  # on other streams
            machine.add("kernel", "beside", machine.free - beside_us, beside_us, tid=8)
            machine.add("kernel", "ncclDevKernel_AllGather", machine.free - 9000, 9000, tid=9)
        with machine.span("aten::layer_norm"):
            machine.operator("aten::native_layer_norm", "norm", norm_us)
        for number in range(others):
            machine.operator(f"my::operator_{number}", f"kernel_{number}_{'x' * 90}", 4000 + 10 * number)
        machine.wait()

    return gpu_model.run(step).events


def test_kernels_that_overlap_count_once_and_belong_to_the_operator_that_launches_them(tmp_path):
    runs = written(tmp_path / "a.json", on_a_gpu()), written(tmp_path / "b.json", on_a_gpu(6000, norm_us=12e3))
    found = rankscope.compare(*runs).comparison.explanation
    assert in_ms(found.kernels) == [("norm", 7), ("beside", 3), (gpu_model.TENSOR_GEMM, -3), ("(the rest)", 0)]
    assert in_ms(found.operators)[0] == ("aten::native_layer_norm", 7)


def test_a_digest_that_lists_a_kernel_in_one_run_only_gives_the_least_change():
    def profile(**options):
        sent = msgspec.json.encode(digest(summary_of(on_a_gpu(others=40, **options))))
        assert len(sent) <= MAX_DIGEST_BYTES
        return diagnose([Rank(0, msgspec.json.decode(sent, type=Digest))]).profile

    comparison = compare("before", profile(norm_us=1000), profile(norm_us=31e3))
    for norm, rest in (comparison.explanation.kernels, comparison.explanation.operators):
        assert (norm.before_us, norm.after_us) == (None, pytest.approx(31e3, abs=50)) and 26e3 < norm.change_us < 30e3
        assert norm.change_us + rest.change_us == pytest.approx(comparison.step.change_us)


def of_xla(path, **more):
    [steps] = timeline(1, **more)
    path = path.with_suffix(".xplane.pb")
    path.write_bytes(xspace.space(xspace.tpu(steps, size=2), xspace.host(steps)))
    return path


def of_nsys(path, **more):
    nsys_export.write(path := path.with_suffix(".sqlite"), timeline(1, **more), size=2)
    return path


@pytest.mark.parametrize("write", [of_xla, of_nsys])
def test_other_profilers_runs_are_explained_too(tmp_path, write):
    found = rankscope.compare(write(tmp_path / "a"), write(tmp_path / "b", backward={0: 20})).comparison.explanation
    assert [(name.split("_")[0], ms) for name, ms in in_ms(found.kernels)] == [("backward", 10)] * 2 + [
        ("(the rest)", 0)
    ]
    assert in_ms(found.operators)[:1] == ([] if write is of_xla else [("backward", 20)])


def test_runs_of_two_profilers_are_refused(tmp_path):
    before, after = of_xla(tmp_path / "a"), written(tmp_path / "b.json", on_a_cpu())
    refusal = "cannot be compared with .*: the baseline was recorded with XLA's profiler, and this run with PyTorch's"
    with pytest.raises(rankscope.UserError, match=refusal):
        rankscope.compare(before, after)
    with pytest.raises(rankscope.UserError, match=refusal):
        rankscope.analyze(after, baseline=before)


def test_a_program_whose_launch_is_not_recorded_belongs_to_no_range_of_the_host(tmp_path):
    """The host has gone on to its logging by the time that the device begins."""

    def run(name, **more):
        [steps] = timeline(1, **more)
        host = xspace.host(steps)
        for step in steps:
            host.add("python", "logging", (step["forward"][0] - 150, step["optimizer"][1]))
        (path := tmp_path / f"{name}.xplane.pb").write_bytes(xspace.space(xspace.tpu(steps, size=2), host))
        return path

    found = rankscope.compare(run("a"), after := run("b", backward={0: 20})).comparison.explanation
    assert found.kernels and not found.operators
    with after.open("rb") as file:
        [summary] = summaries(file)
    assert [(row.name, row.device_us) for row in summary.annotations] == [("logging", 0)]
