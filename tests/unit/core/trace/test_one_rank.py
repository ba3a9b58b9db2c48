import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankscope.devices.readings import Age, Gpu, Reading, clocks_lost
from rankscope.diagnosis import diagnose
from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.analysis import Rank
from rankscope.records.summary import MAX_DIGEST_BYTES, Digest, Summary
from rankscope.report.device_tables import device_sections
from rankscope.trace import details
from rankscope.trace.digest import digest
from rankscope.trace.peaks import peak_tflops
from rankscope.trace.summarise import summarise
from tests.shared import TRACES, needs_traces
from tests.unit.core.diagnosis.gpu_model import ELEMENTWISE, FUSED_ADAM, TENSOR_GEMM, Machine, analysed, run
from tests.unit.core.trace.timelines import LOADER, summary_of

SOFTMAX = "void (anonymous namespace)::softmax_warp_forward<float, float, float, 10, false, false>(float*)"


def synchronization(machine, is_fixed):
    for _ in range(10):
        machine.compute(4000, kernels=2)
        if not is_fixed:
            with machine.function("train.py(17): record_metrics"):
                machine.item()
        machine.python(800)


def pageable_copy(machine, is_fixed):
    if not is_fixed:
        with machine.span("aten::to"):
            machine.copy("HtoD (Pageable -> Device)", 100_000_000, 10_000)
            machine.wait()
    machine.compute(40_000)


def allocator_churn(machine, is_fixed):
    machine.compute(40_000)
    for call in () if is_fixed else ("cudaFree", "cudaMalloc") * 4:
        machine.wait(call, then_us=1000)


def unfused_optimizer(machine, is_fixed):
    machine.compute(40_000)
    machine.optimizer(*([[FUSED_ADAM], 5000] if is_fixed else [[ELEMENTWISE] * 300, 50]))


def unfused_attention(machine, is_fixed):
    for _ in range(4):
        machine.compute(5000, kernels=2)
        machine.operator("aten::bmm", TENSOR_GEMM, 1000)
        for name, kernel in () if is_fixed else (("aten::div", ELEMENTWISE), ("aten::softmax", SOFTMAX)):
            machine.operator(name, kernel, 1500)
        machine.operator("aten::bmm", TENSOR_GEMM, 1000)


def no_tensor_cores(machine, is_fixed):
    for _ in range(10):
        machine.operator("aten::mm", *((TENSOR_GEMM, 1000) if is_fixed else ("ampere_sgemm_128x64_nn", 3000)))
        machine.operator("aten::add", ELEMENTWISE, 1000)


def small_messages(machine, is_fixed):
    machine.compute(40_000)
    for size, us in [(200 * 4096, 200)] if is_fixed else [(4096, 50)] * 200:
        machine.all_reduce(size, us)


FAULTS = {
    "Synchronization": synchronization,
    "PageableCopy": pageable_copy,
    "AllocatorChurn": allocator_churn,
    "UnfusedOptimizer": unfused_optimizer,
    "UnfusedAttention": unfused_attention,
    "NoTensorCores": no_tensor_cores,
    "SmallMessages": small_messages,
}


def reasons(analysis):
    return [finding.reason or finding.type for finding in analysis.findings]


def inefficiencies(analysis):
    return [finding.reason for finding in analysis.findings if finding.type == "Inefficiency"]


def rows_of(summary, title):
    return next(one.rows for one in device_sections(Rank(0, digest(summary))) if one.title == title)


@pytest.mark.parametrize("reason", FAULTS)
def test_each_loss_is_named_at_the_cost_that_fixing_it_gains(reason):
    faulty, analysis = analysed(run(lambda machine: FAULTS[reason](machine, False)))
    fixed, healthy = analysed(run(lambda machine: FAULTS[reason](machine, True)))
    assert (inefficiencies(analysis), reasons(healthy)) == ([reason], [])
    assert analysis.findings[0].reason == reason
    assert analysis.findings[0].share == pytest.approx(1 - fixed.breakdown.step_us / faulty.breakdown.step_us, abs=0.01)
    assert faulty.breakdown.step_us == pytest.approx(digest(faulty).mean.total, abs=10)


@pytest.mark.parametrize("reason", FAULTS)
def test_each_loss_is_named_in_a_trace_with_no_steps(reason):
    machine = run(lambda machine: FAULTS[reason](machine, False), marked=False)
    assert reasons(analysed(machine)[1]) == [reason]


def test_a_synchronisation_names_its_operator_and_its_function():
    summary, analysis = analysed(run(lambda machine: synchronization(machine, False)))
    finding = analysis.findings[0]
    assert "aten::item" in finding.message and str(finding.where) == "record_metrics (train.py:17)"
    assert summary.breakdown.losses[0].phases.host == pytest.approx(8000, rel=0.01)


def test_a_long_wait_for_a_busy_gpu_costs_only_the_gap_after_it():
    summary, analysis = analysed(run(lambda machine: (machine.compute(50_000), machine.item(), machine.python(300))))
    assert analysis.findings == [] and 300 <= summary.breakdown.idle.synchronization < 350


def test_a_synchronisation_is_blamed_for_no_more_than_it_waited():
    summary, analysis = analysed(run(lambda machine: (machine.compute(2000, 200, host_us=200), machine.item())))
    assert reasons(analysis) == ["LaunchBound"] and summary.breakdown.idle.synchronization < 30


@pytest.mark.parametrize(("name", "expected"), [(LOADER, "InputBound"), ("log", "HostBound")])
def test_a_loader_or_a_long_pause_after_a_synchronisation_keeps_its_time(name, expected):
    def step(machine):
        with machine.span(name, "user_annotation"):
            machine.python(30_000)
        machine.compute(50_000)
        machine.item()

    assert reasons(analysed(run(step))[1]) == [expected]
    assert reasons(analysed(run(step, steps=1))[1]) == [expected]


def test_what_runs_beside_other_work_or_on_another_thread_costs_nothing():
    def step(machine):
        start = max(machine.now, machine.free)
        machine.compute(40_000)
        machine.add("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", start + 500, 20_000, tid=8, bytes=10**8)
        machine.add("cuda_runtime", "cudaEventSynchronize", start, 40_000, tid=2)
        machine.now = machine.free + 4000

    summary, analysis = analysed(run(step))
    assert analysis.findings == [] and summary.breakdown.idle.synchronization == 0
    assert rows_of(summary, "Copies") == [["Host to GPU", "pageable", "1", "95 MiB", "20.0 ms", "5.0 GB/s"]]


def test_quicker_kernels_gain_nothing_while_the_host_sets_the_pace():
    def step(machine):
        for _ in range(100):
            machine.operator("aten::mm", "ampere_sgemm_128x64_nn", 100, host_us=200)

    assert reasons(analysed(run(step))[1]) == ["LaunchBound"]


def test_an_idle_moment_is_in_one_finding_only():
    def step(machine):
        machine.compute(20_000)
        machine.item()
        machine.optimizer([ELEMENTWISE] * 400, us=3, host_us=45)

    analysis = analysed(run(step))[1]
    assert reasons(analysis) == ["UnfusedOptimizer"] and analysis.findings[0].next_step == "Give AdamW fused=True."
    assert analysis.lost_share == analysis.findings[0].share


def test_near_misses_are_not_findings():
    def step(machine):
        machine.compute(20_000)
        machine.operator("aten::softmax", SOFTMAX, 8000)  # a router's, between plain products
        machine.compute(20_000)
        for _ in range(20):
            machine.all_reduce(1 << 25, 300)
        machine.optimizer([f"multi_tensor_apply_kernel<Pass{number}>" for number in range(3)], us=3000)

    assert analysed(run(step))[1].findings == []


def test_a_cache_that_grows_once_is_no_churn():
    pauses = iter([0, 30_000, 0, 0, 0, 0, 0])

    def step(machine):
        machine.compute(20_000)
        for us in [next(pauses)] * 2:
            machine.wait("cudaMalloc" if us else "cudaDeviceSynchronize", then_us=us)

    summary, analysis = analysed(run(step))
    assert inefficiencies(analysis) == [] and summary.breakdown.idle.allocator >= 10_000


def test_of_many_ranks_the_typical_one_counts():
    faulty, fixed = (digest(analysed(run(lambda machine, m=m: no_tensor_cores(machine, m)))[0]) for m in (False, True))
    for every, expected in (10, False), (1, True):
        ranks = [Rank(number, fixed if number % every else faulty) for number in range(300)]
        assert ("NoTensorCores" in reasons(diagnose(ranks))) == expected


def test_products_bandwidth_and_annotations():
    shapes = {"Input Dims": [[4096], [4096, 4096], [4096, 4096]], "Input type": ["c10::BFloat16"] * 3}

    def step(machine):
        with machine.span("encoder", "user_annotation"):
            machine.operator("aten::addmm", TENSOR_GEMM, 2 * 4096**3 / 156e6, host_us=995, **shapes)
        machine.all_reduce(100_000_000, 1000)
        machine.all_reduce(100_000_000, 9000)  # it waits for a late rank

    summary, _ = analysed(machine := run(step))
    assert rows_of(summary, "Matrix products") == [["bf16", "0.881 ms", "156.0", "312", "50.0%"]]
    assert rows_of(summary, "Bus bandwidth") == [["all_reduce", "8", "95 MiB", "1.0 ms", "100.0 GB/s", "175.0 GB/s"]]
    assert rows_of(summary, "Your annotations") == [["encoder", "1", "1.0 ms", "0.881 ms"]]
    unknown, _ = analysed(machine, deviceProperties=[{"name": "NVIDIA A1000"}])
    assert rows_of(unknown, "Matrix products")[0][3:] == ["-", "-"]


@pytest.mark.parametrize(
    ("gpu", "peak"),
    [
        ("NVIDIA H100 PCIe", 756),
        ("NVIDIA H100 80GB HBM3", 989),
        ("NVIDIA GB200", 2500),
        ("Tesla V100-SXM2-32GB", 125),
        ("NVIDIA A10G", None),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
    ],
)
def test_a_peak_is_only_given_for_the_very_model(gpu, peak):
    assert peak_tflops(gpu, "fp16") == peak


def test_of_a_long_trace_the_first_steps_give_the_breakdown(monkeypatch):
    machine = run(lambda machine: synchronization(machine, False), steps=30)
    whole, _ = analysed(machine)
    monkeypatch.setattr(details, "_MAX", 400)
    machine.events.sort(key=lambda event: (event["cat"], -event["ts"]))
    part, analysis = analysed(machine)
    assert 2 <= part.breakdown.steps < 15 and len(part.steps) == 30 and inefficiencies(analysis) == ["Synchronization"]
    assert part.breakdown.idle.values == pytest.approx(whole.breakdown.idle.values, abs=5)


@pytest.mark.parametrize(
    ("inner", "activity"),
    [
        ("<built-in function collect>", "gc"),
        ("torch/serialization.py(900): save", "checkpoint"),
        ("torch/_dynamo/convert_frame.py(1200): __call__", "compile"),
        ("torch/utils/data/dataloader.py(700): __next__", "input"),
        ("torch/optim/adam.py(200): step", "optimizer"),
        ("nn.Module: Linear_0", "model"),
        ("json/encoder.py(183): encode", "other"),
        ("numpy/lib/npyio.py(50): savez", "other"),
        ("/opt/venv/lib/python3.11/site-packages/unheard_of/api.py(5): log", "other"),
    ],
)
def test_python_s_events_give_the_innermost_function_of_the_user(inner, activity):
    def step(machine):
        with machine.function("train.py(40): main"):
            with machine.function("jobs/metrics.py(17): record"), machine.function(inner):
                machine.python(3000)
            machine.python(1000)
        machine.add("python_function", "uploader.py(3): loop", machine.now - 4000, 4000, tid=2)

    places = digest(summary_of(run(step).events)).places
    assert [msgspec.structs.astuple(place)[:5] for place in places] == [
        ("record", "jobs/metrics.py", 17, activity, 0.75),
        ("main", "train.py", 40, "other", 0.25),
    ]


def test_names_with_numbers_in_them_crowd_out_no_kernel_and_fill_no_digest():
    machine = Machine()
    for number in range(21_000):
        machine.add("user_annotation", f"request {number} " + "\u00e9" * 100 * (number < 20), machine.now, 10**6)
    for number in range(10):
        with machine.function(f"{chr(0x2603) * 120}.py({number}): {'f' * 100}"):
            for fault in FAULTS.values():
                fault(machine, False)
    summary, _ = analysed(machine)
    assert summary.kernels[0].name == TENSOR_GEMM and len(msgspec.json.encode(digest(summary))) <= MAX_DIGEST_BYTES
    assert digest(summary).breakdown.losses[0] == summary.breakdown.losses[0]


KINDS = [
    *(("kernel", name) for name in ("ampere_sgemm", SOFTMAX, "ncclDevKernel_AllReduce")),
    *(("cuda_runtime", name) for name in ("cudaLaunchKernel", "cudaMemcpy", "cudaFree", "hipDeviceSynchronize")),
    *(("user_annotation", name) for name in ("ProfilerStep#1", "ProfilerStep#5", "Optimizer.step#A", "own", LOADER)),
    *(("python_function", name) for name in ("a.py(1): f", "b.py(2): g", "torch/nn/x.py(3): h")),
    ("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)"),
    ("cpu_op", "aten::bmm"),
]
TIMES = st.sampled_from([0, 1, 40, 100, 1000, 1001, 5000, 20_000])


@settings(max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(KINDS), TIMES, TIMES, st.integers(0, 3)), min_size=1, max_size=25))
def test_any_events_give_a_summary_that_can_be_stored_and_a_breakdown_that_adds_up(spans):
    machine = Machine()
    for (category, name), start, length, number in spans * 5:
        shapes = {"Input Dims": [[2, 3, number], [2, 3, 4]], "Input type": ["float", "float"]}
        machine.add(category, name, 1e6 + start, length, correlation=number, bytes=number, **shapes)
    summary, _ = analysed(machine)
    assert msgspec.json.decode(msgspec.json.encode(summary), type=Summary).breakdown == summary.breakdown
    device_sections(Rank(0, msgspec.json.decode(msgspec.json.encode(digest(summary)), type=Digest)))
    if summary.breakdown and summary.breakdown.steps:
        assert summary.breakdown.step_us == pytest.approx(digest(summary).mean.total, abs=10)


def reading(pod, clock, **values):
    return Reading(
        "node", Gpu(pod, "0", "", "H100", {"DEV_SM_CLOCK": clock, "DEV_GPU_UTIL": 99} | values), 0, Age.WINDOW, {}
    )


def test_the_clock_that_a_pod_lost():
    assert clocks_lost([reading("a", 2000), reading("b", 1900), reading("c", 2000), reading("d", 1000)]) == {"d": 0.5}
    assert clocks_lost([reading("a", 2000), reading("b", 300, DEV_GPU_UTIL=0)]) == {}
    assert clocks_lost([reading("a", 1500, DEV_MAX_SM_CLOCK=2000, DEV_CLOCKS_EVENT_REASONS=0x40)]) == {"a": 0.25}
    assert clocks_lost([reading("a", 1800, DEV_MAX_SM_CLOCK=2000, DEV_CLOCKS_EVENT_REASONS=0x04)]) == {}


def test_throttling_costs_the_time_in_kernels():
    summary, _ = analysed(run(lambda machine: (machine.compute(45_000), machine.all_reduce(1 << 28, 5000))))
    ranks = [Rank(0, digest(summary), pod="a", node="gpu-1")]
    [finding] = conclude(Evidence(ranks, throttled={"a": 0.5})).findings
    assert (finding.reason, finding.share, finding.node) == ("Throttled", 0.45, "gpu-1")
    assert conclude(Evidence(ranks, throttled={"a": 0.04, "b": 0.5})).findings == []


@needs_traces
@pytest.mark.parametrize(
    ("name", "found", "words"),
    [
        ("h100-gpu-behind-host", [], "61 ms"),
        ("a100-ddp", ["Synchronization"], "aten::to"),
        ("a100-nccl-nanoseconds", ["LaunchBound"], "idles 76% of each step"),
        ("amd-mi250", ["LaunchBound"], "idles 97%"),
        ("b200-symmetric-memory", ["LaunchBound"], "idles 86% of the window"),
        (
            "two-of-128-ranks/rank-0",
            ["CommunicationBound", "HostBound"],
            "idles 55% of each step: 31% waiting for an event",
        ),
    ],
)
def test_real_traces_get_an_answer(name, found, words):
    with (TRACES / f"{name}.json.gz").open("rb") as file:
        small = digest(summarise(file))
    analysis = diagnose([Rank(0, small)])
    assert reasons(analysis) == found and words in analysis.verdict and "too little" not in analysis.verdict
    assert not small.steps or small.breakdown.step_us == pytest.approx(small.mean.total, abs=10)
