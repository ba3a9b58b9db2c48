"""Traces that lack a kind of event, or do not belong together: nothing is said that was not measured."""

import gzip
import json
from pathlib import Path

import pytest

import rankscope
from rankscope.analysis.job import load_job
from rankscope.report import tables
from rankscope_cli.output.analysis import phases_of, print_analysis
from tests.shared import TRACES
from tests.unit.core.trace.timelines import cpu_steps

CASES = Path(__file__).parents[3] / "data/traces"


def rewritten(name, folder, change):
    for rank, path in enumerate(sorted((CASES / name).iterdir())):
        trace = json.loads(gzip.decompress(path.read_bytes()))
        change(rank, trace)
        (folder / f"rank-{rank}.json").write_text(json.dumps(trace))
    return rankscope.analyze(folder, jobs=1)


def drop_kernels(trace):
    trace["traceEvents"] = [event for event in trace["traceEvents"] if event.get("cat") != "kernel"]


def test_a_rank_without_the_gpu_s_events_is_left_out(tmp_path):
    found = rewritten("gpu_backlog_20_steps", tmp_path, lambda rank, trace: rank == 1 and drop_kernels(trace))
    assert found.findings == [] and "no straggler among 3 of 4 ranks" in found.verdict and "87 ms" in found.verdict
    assert found.notes == ["Left out, with none of the GPU's events: rank 1."]


def test_a_rank_without_kernels_is_named_and_not_shown_also_where_no_ranks_are_compared(tmp_path, capsys):
    def keep_the_start(rank, trace):
        times = sorted(event["ts"] for event in trace["traceEvents"] if event.get("cat") == "kernel")
        trace["traceEvents"] = [event for event in trace["traceEvents"] if event.get("ts", 0) < times[len(times) // 12]]
        if rank == 0:
            drop_kernels(trace)

    found = rewritten("gpu_backlog_20_steps", tmp_path, keep_the_start)
    assert "Left out, with none of the GPU's events: rank 0." in found.notes and "straggler" not in found.verdict
    assert all("Rank 0" not in section.intro for section in tables.of_one_rank(found.ranks))


@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_the_slow_rank_is_marked_if_it_has_launches_without_kernels(tmp_path, kept, copies):
    def lose_kernels(rank, trace):
        times = sorted(event["ts"] for event in trace["traceEvents"] if event.get("cat") == "kernel")
        for event in trace["traceEvents"] if rank == 2 else ():
            if event.get("cat") == "kernel" and event["ts"] >= times[int(kept * len(times))]:
                event["cat"] = "gpu_memcpy" if copies and event["ts"] == times[-1] else "lost"

    found = rewritten("deepep_slow2", tmp_path, lose_kernels)
    damage = [trace.summary.damage for trace in load_job([tmp_path], jobs=1).traces]
    assert list(map(len, damage)) == [0, 0, 1, 0] and damage[2][0].startswith("it has launches without kernels")
    assert {finding.rank for finding in found.findings} <= {None, 2}
    assert any(note.endswith(": rank 2.") for note in found.notes)


def test_a_job_without_the_gpu_s_events_is_not_called_healthy(tmp_path):
    found = rewritten("gpu_backlog_20_steps", tmp_path, lambda rank, trace: drop_kernels(trace))
    assert "no GPU events were recorded" in found.verdict and "no loss" not in found.verdict


@pytest.mark.parametrize("gpus", [[], [{"name": "NVIDIA A100"}]])
def test_the_header_tells_of_a_gpu_that_was_not_traced(tmp_path, gpus):
    (tmp_path / "trace.json").write_text(json.dumps({"deviceProperties": gpus, "traceEvents": cpu_steps()}))
    assert ("no GPU events were recorded" in rankscope.analyze(tmp_path).verdict) is bool(gpus)


def test_a_trace_without_operators_shows_no_phases(capsys):
    job = load_job([CASES / "cuda_activity_only_slow2"], jobs=1)
    analysis = job.analyse()
    print_analysis(analysis, job.evidence.ranks)
    assert "rank steps computing collectives idle step" in " ".join(capsys.readouterr().out.split())
    assert [name for name, us in phases_of(job.traces[0].summary).items() if us is not None] == ["collectives"]
    page = job.report(analysis, Path())
    assert ">computing<" in page and ">backward<" not in page and "data loading" not in page


def test_phases_that_one_run_lacks_are_not_compared():
    found = rankscope.compare(CASES / "gpu_backlog_20_steps", CASES / "cuda_activity_only_slow2")
    assert [change.name for change in found.comparison.phases if change.change_us is not None] == ["collectives"]
    assert found.verdict.endswith("mostly outside collectives")


def test_a_regression_from_ranks_taking_turns_does_not_blame_the_network():
    [finding] = rankscope.compare(CASES / "gpu_backlog_20_steps", CASES / "gpu_rotating").findings
    assert finding.cause == "Compute" and "from 80 ms to 120 ms" in finding.evidence and "nccl" not in finding.evidence


def test_ranks_of_jobs_of_different_sizes_are_not_compared(tmp_path):
    def resize(rank, trace):
        trace["distributedInfo"]["world_size"] = 2 if rank < 2 else 4

    found = rewritten("deepep_slow2", tmp_path, resize)
    assert found.findings == [] and found.verdict.startswith("no answer: the traces are of jobs with 2, 4 ranks")


def test_advice_on_the_user_s_own_trace_names_no_field_of_a_resource(tmp_path):
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": cpu_steps(steps=1)}))
    verdict = rankscope.analyze(tmp_path).verdict
    assert "record at least three steps" in verdict and "spec." not in verdict


@pytest.mark.skipif(not TRACES.exists(), reason="The recorded GPU traces are not on this machine.")
def test_a_gpu_that_computes_little_has_each_large_loss_named():
    found = rankscope.analyze(TRACES / "two-of-128-ranks")
    assert [finding.type for finding in found.findings] == ["CommunicationBound", "HostBound"]
    assert any("work is queued on the GPU and none of it runs" in note for note in found.notes)
