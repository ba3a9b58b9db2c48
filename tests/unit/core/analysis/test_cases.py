"""Traces with a known answer. A script made those with kernels; the others are gloo jobs that sleep for work."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import rankscope
from rankscope.analysis.job import load_job
from rankscope.diagnosis.comparison import compare, regression
from rankscope.errors import UserError
from rankscope.records.analysis import Profile
from rankscope.records.summary import Phases
from rankscope.report.tables import changes
from rankscope.trace.kinds import Kind, kind_of
from rankscope.trace.readers.format import TraceError
from rankscope.trace.summarise import summarise
from tests.shared import TRACES
from tests.unit.core.trace.timelines import cpu_steps, event, summary_of
from tests.waiting import eventually

CASES = Path(__file__).parents[3] / "data/traces"


def read(name):
    job = load_job([CASES / name], jobs=1)
    return job.analyse(), [trace.summary for trace in job.traces]


@pytest.mark.parametrize(
    ("name", "rank", "cause", "share"),
    [
        ("lightning", 1, "Compute", 0.72),
        ("optimizer_in_backward", 2, "DataLoading", 0.32),
        ("deepep_slow2", 2, "Compute", 0.31),
        ("symm_mem_slow2", 2, "Compute", 0.31),
        ("all_to_all_slow2_stray_kernel", 2, "Compute", 0.31),
        ("cuda_activity_only_slow2", 2, "Compute", 0.31),
    ],
)
def test_the_straggler_is_named(name, rank, cause, share):
    analysis, _ = read(name)
    [straggler] = [finding for finding in analysis.findings if finding.type == "Straggler"]
    assert (straggler.rank, straggler.cause, straggler.share) == (rank, cause, pytest.approx(share, abs=0.02))
    assert "each step" in analysis.verdict and "pipeline" not in analysis.verdict
    assert any("Host operators are missing" in note for note in analysis.notes) is name.startswith("cuda_activity")


@pytest.mark.parametrize(
    ("name", "step_ms", "marked"),
    [
        ("gpu_backlog_4_steps", 87, []),
        ("gpu_backlog_20_steps", 87, []),
        ("opens_in_a_checkpoint", 125, []),
        ("kernels_dropped_at_start", 107, [1]),
        ("zero_timestamps", 87, [1]),
    ],
)
def test_every_rank_has_the_true_step_time_and_nobody_is_blamed(name, step_ms, marked):
    analysis, summaries = read(name)
    assert analysis.findings == [] and f"a step takes {step_ms} ms: " in analysis.verdict
    for summary in summaries:
        mean = sum(step.phases.total for step in summary.steps) / len(summary.steps)
        assert mean == pytest.approx(step_ms * 1000, rel=0.01) and (not summary.device or summary.device.span_us < 2e6)
    assert [rank for rank, summary in enumerate(summaries) if summary.damage] == marked


@pytest.mark.parametrize(
    ("name", "kind", "cause", "share"),
    [
        ("gc_rotating", "Imbalance", "Host", 0.76),
        ("long_sequences", "Imbalance", "Compute", 0.73),
        ("gpu_rotating", "Imbalance", "Compute", 0.31),
        ("all_pause", "HostBound", "Host", 0.67),
        ("same_slow_loader", "InputBound", "DataLoading", 0.58),
    ],
)
def test_a_loss_that_is_no_one_rank_s_is_not_put_down_to_a_rank_or_the_network(name, kind, cause, share):
    [finding] = read(name)[0].findings
    assert (finding.type, finding.cause, finding.rank) == (kind, cause, None)
    assert finding.share == pytest.approx(share, abs=0.03)


def test_an_optimizer_for_each_parameter_makes_one_step():
    assert [len(summary.steps) for summary in read("optimizer_in_backward")[1]] == [12] * 4


def test_a_trace_of_several_ranks_is_refused():
    with pytest.raises(UserError, match="4 processes, so it is merged"):
        read("merged_by_hand_slow2")


@pytest.mark.skipif(not TRACES.exists(), reason="The recorded GPU traces are not on this machine.")
def test_recorded_traces():
    behind = rankscope.analyze(TRACES / "h100-gpu-behind-host.json.gz")
    assert round(behind.analysis.profile.phases.total / 1000) == 61
    with (TRACES / "b200-symmetric-memory.json.gz").open("rb") as file:
        assert round(summarise(file).device.comm_us) == 2142


@pytest.mark.parametrize(
    ("name", "is_collective"),
    [
        ("void vllm::cross_device_reduce_1stage<__half, 2>(vllm::RankData*)", True),
        ("void (anonymous namespace)::one_shot_all_reduce_kernel<float, 16>(float**)", True),
        ("void deep_ep::intranode::dispatch<8, 768>(int4*)", True),
        ("void deep_ep::layout::get_dispatch_layout<256>(long const*)", False),
        ("void dpsk::ep::cuda::get_dispatch_layout<256, 32, 8>(long const*)", False),
        ("void deep_ep::internode::get_dispatch_layout<256, 32, 8>(long const*)", False),
        ("void deep_ep::elastic::dispatch_copy_epilogue_impl<true>(void*)", False),
        ("void deep_ep::ep::combine_reduce_epilogue_impl<true>(void*)", False),
        ("void hybrid_ep::permute_kernel<512>(float*)", False),
        ("tensorrt_llm::kernels::moe_comm::moeA2APrepareDispatchKernel(int*)", False),
        ("void moe_dispatch_kernel<float>(float*)", False),
        ("void flash::FlashAttnFwdCombineKernel<128>(Params)", False),
        ("void softmax<BlockAllReduce<Max>>(float*)", False),
        ("void at::native::reduce_kernel<512, 1>(at::native::ReduceOp<float>)", False),
    ],
)
def test_which_kernels_are_collectives(name, is_collective):
    assert (kind_of("kernel", name) is Kind.COLLECTIVE_KERNEL) is is_collective


@pytest.mark.parametrize(
    "name",
    [
        "void dpsk::ep::internode::combine<false, 8, __nv_bfloat16>(int4*, float*)",
        "void dpsk::ep::internode::cached_notify<false>(int, int)",
        "void deep_ep::internode_ll::dispatch<true, 7168>(void*)",
        "void deep_ep::legacy::intranode::notify_dispatch<4>(int const*)",
        "void deep_ep::elastic::dispatch_impl<true>(void*)",
        "void deep_ep::ep::hybrid_combine_impl<true>(void*)",
        "void hybrid_ep::dispatch_kernel<unsigned short>(hybrid_ep::dispatch_kernel_param_t<unsigned short>)",
        "EpDispatchIntraNodeKernel_bf16",
        "void mori::moe::EpCombineInterNodeV1Kernel<hip_bfloat16>(mori::moe::EpDispatchCombineArgs<hip_bfloat16>)",
        "void (anonymous namespace)::dispatchKernel<10u, true, true>(int*, unsigned long)",
        "void a2a_combine_recv_kernel<16>(unsigned long)",
        "void tensorrt_llm::kernels::moe_comm::moeA2ADispatchKernel<BlockPolicy, 8>(int const*)",
    ],
)
def test_sending_tokens_to_experts_is_an_all_to_all(name):
    summary = summary_of([event("kernel", "permute", 1, 2), event("kernel", name, 3, 5)])
    assert summary.device.comm_us == 5000 and [collective.kind for collective in summary.collectives] == ["all_to_all"]


def test_an_operator_that_calls_itself_is_counted_once():
    # The inner calls fill several of the reader's batches.
    inner = [event("cpu_op", "my::walk", 100 + at / 100, 0.005) for at in range(20_000)]
    elsewhere = event("cpu_op", "my::walk", 150, 50, tid=7)
    summary = summary_of([*cpu_steps(), event("cpu_op", "my::walk", 100, 300), *inner, elsewhere])
    assert next(tally.us for tally in summary.operators if tally.name == "my::walk") == 350_000


def test_a_comparison_has_no_figure_for_an_operator_that_was_not_measured():
    usual = {f"op{number}": 400.0 + number for number in range(12)}
    before = Profile(2, 10, Phases(forward=100_000), 1, usual)
    after = Profile(2, 10, Phases(forward=300_000), 1, {"new": 200_000.0} | dict(list(usual.items())[1:]))
    comparison = compare("then", before, after)
    assert (comparison.kernels[0].name, comparison.kernels[0].before_us) == ("new", None)
    assert "new takes 200 ms, and was not among the longest before" in regression(comparison, before, after).evidence
    assert changes(comparison)[1].rows[0][:2] == ["new", "not among the longest"]


@pytest.mark.parametrize("element", [0.25, {"loss": 0.25}, "text", [1, 2]])
def test_a_list_of_something_else_is_refused_by_its_start(element):
    file = io.BytesIO(json.dumps([element] * 2_000_000).encode())
    with pytest.raises(TraceError, match="holds no trace events"):
        summarise(file)
    assert file.tell() <= 2 << 20


def test_the_readers_end_when_analyze_is_killed(tmp_path):
    pipes = [tmp_path / name for name in ("a.json", "b.json")]
    for pipe in pipes:
        os.mkfifo(pipe)
    code = "import sys, rankscope; rankscope.analyze(*sys.argv[1:], jobs=2)"
    with subprocess.Popen([sys.executable, "-c", code, *pipes]) as parent:
        readers = eventually(lambda: len(found := psutil.Process(parent.pid).children()) == 2 and found)
        parent.send_signal(signal.SIGKILL)
    eventually(
        lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in readers), seconds=20
    )
