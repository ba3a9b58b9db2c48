"""Exports of Nsight Systems from GPUs, built from the schema. tests/e2e/test_nsys.py has real ones of CPUs."""

import random
import sqlite3
from contextlib import closing

import pytest

import rankscope
from rankscope.errors import UserError
from rankscope.trace.kinds import Kind
from rankscope.trace.ranges import kind_of_range
from rankscope.trace.readers import format
from rankscope.trace.readers.format import TraceError
from rankscope.trace.summarise import summaries
from tests.fakes import nsys_export
from tests.fakes.lockstep import timeline


def read(path):
    with path.open("rb") as file:
        return summaries(file)


def change(path, script):
    with closing(sqlite3.connect(path)) as export:
        export.executescript(script)
    return path


def said(path):
    return [(one.type, one.rank, one.cause, round(one.share, 2)) for one in rankscope.analyze(path).findings]


@pytest.mark.parametrize("ranges", ["own", "torch"])
def test_a_step_has_its_phases_copies_and_collectives(tmp_path, ranges):
    first, _ = read(nsys_export.write(tmp_path / "a.sqlite", timeline(2), ranges))
    assert first.steps[3].phases.values == pytest.approx((1000, 30_000, 60_000, 4000, 4000, 1000), abs=60)
    assert [(one.kind, one.bytes, one.count) for one in first.collectives] == [
        ("all_reduce", nsys_export.REDUCED_BYTES, 12)
    ]
    assert [(one.direction, one.memory, one.bytes) for one in first.breakdown.copies] == [("HtoD", "pinned", 1 << 20)]
    assert (first.kernels[0].name, first.kernels[0].count, first.kernels[0].us) == ("backward_0", 12, 90_000)


@pytest.mark.parametrize("ranges", nsys_export.RANGES)
def test_a_slow_rank_is_named_whatever_the_job_marks(tmp_path, ranges):
    assert said(nsys_export.write(tmp_path / "a.sqlite", timeline(4, backward={1: 25}), ranges)) == [
        ("Straggler", 1, "Compute", 0.2)
    ]
    assert said(nsys_export.write(tmp_path / "b.sqlite", timeline(4), ranges)) == []


@pytest.mark.parametrize(("part", "cause"), [("input", "DataLoading"), ("host", "Host")])
def test_a_slow_host_has_its_cause(tmp_path, part, cause):
    assert said(nsys_export.write(tmp_path / "a.sqlite", timeline(4, **{part: {3: 25}}))) == [
        ("Straggler", 3, cause, 0.2)
    ]


def test_a_step_without_named_parts_claims_no_phases(tmp_path):
    result = rankscope.analyze(nsys_export.write(tmp_path / "a.sqlite", timeline(2), "steps"))
    assert "computing" in result.verdict and any("Steps have no phases" in note for note in result.notes)


@pytest.mark.parametrize(
    ("names", "launched_with"),
    [
        (["b", "a"], [["--node-rank", "0"], ["--node_rank=1"]]),
        (["b", "a"], [['NODE_RANK="0"'], ['NODE_RANK="1"']]),
        (["rank0", "rank1"], [[], []]),
        (["d", "c", "b", "a"], [[f'RANK="{rank}"', 'WORLD_SIZE="4"'] for rank in range(4)]),
        (["d", "c", "b", "a"], [[f'SLURM_PROCID="{rank}"'] for rank in range(4)]),
    ],
)
def test_ranks_are_numbered_across_files(tmp_path, names, launched_with):
    job, each = timeline(4, forward={3: 25}), 4 // len(names)
    for at, (name, words) in enumerate(zip(names, launched_with, strict=True)):
        nsys_export.write(tmp_path / f"{name}.sqlite", job[at * each : (at + 1) * each], launched_with=words)
    assert said(tmp_path) == [("Straggler", 3, "Compute", 0.2)]


def test_the_slow_gpu_of_one_process_is_named(tmp_path):
    path = nsys_export.write(tmp_path / "a.sqlite", timeline(4, forward={2: 25}), one_process=True)
    assert said(path) == [("Straggler", 0, "Compute", 0.2)] and "GPU 2" in rankscope.analyze(path).verdict


@pytest.mark.parametrize(
    "script",
    [
        "DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME",
        "DROP TABLE NVTX_EVENTS; DROP TABLE CUPTI_ACTIVITY_KIND_RUNTIME",
        "DROP TABLE CUPTI_ACTIVITY_KIND_MEMCPY; DROP TABLE META_DATA_CAPTURE",
        "DROP TABLE TARGET_INFO_SESSION_START_TIME",
        "ALTER TABLE NVTX_EVENTS DROP binaryData; ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL DROP demangledName",
        "UPDATE NVTX_EVENTS SET end = NULL WHERE rowid % 7 = 0",
    ],
)
def test_an_export_may_lack_tables_and_columns(tmp_path, script):
    path = change(nsys_export.write(tmp_path / "a.sqlite", timeline(2, forward={1: 25})), script)
    assert said(path)[0][:3] == ("Straggler", 1, "Compute")


def test_graphs_that_hide_their_kernels_are_told_of(tmp_path):
    script = """CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE AS SELECT *, 2 AS graphId FROM CUPTI_ACTIVITY_KIND_KERNEL;
    DROP TABLE CUPTI_ACTIVITY_KIND_KERNEL"""
    [summary] = read(change(nsys_export.write(tmp_path / "a.sqlite", timeline(1)), script))
    assert summary.kernels[0].name == "CUDA graph 2" and "--cuda-graph-trace=node" in summary.damage[0]


def test_of_too_many_events_the_first_steps_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(format, "MAX_EVENTS", 600)
    for summary in read(nsys_export.write(tmp_path / "a.sqlite", timeline(2, steps=60))):
        assert 5 <= len(summary.steps) < 20 and "only its first" in summary.damage[0]
        assert {round(step.phases.total, -2) for step in summary.steps} == {100_000}


def test_a_report_needs_nsys_unless_its_export_lies_beside_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "a.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report 1.\n")
    with pytest.raises(UserError, match="nsys export --type=sqlite"):
        rankscope.analyze(tmp_path)
    nsys_export.write(tmp_path / "a.sqlite", timeline(2), launched_with=["--standalone"])
    assert rankscope.analyze(tmp_path).notes == []


def test_another_database_or_one_that_never_ends_is_refused(tmp_path):
    endless = (
        "CREATE VIEW NVTX_EVENTS AS WITH RECURSIVE n(start) AS (SELECT 1 UNION SELECT start + 1 FROM n) SELECT * FROM n"
    )
    with pytest.raises(TraceError, match="no export of Nsight Systems"):
        read(change(tmp_path / "a.sqlite", endless))


def test_any_damage_gives_a_summary_or_a_refusal(tmp_path):
    whole, chance, refused = (
        nsys_export.write(tmp_path / "a.sqlite", timeline(2, steps=4)).read_bytes(),
        random.Random(1),
        0,
    )
    for _ in range(150):
        damaged = bytearray(whole[: chance.choice((None, None, None, len(whole) // 2))])
        for at in chance.sample([at for at in range(100, len(damaged)) if damaged[at]], chance.choice((1, 3, 20))):
            damaged[at] = chance.randrange(256)
        (tmp_path / "b.sqlite").write_bytes(damaged)
        try:
            read(tmp_path / "b.sqlite")
        except TraceError:
            refused += 1
    assert 0 < refused < 150


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (Kind.DATA, ["data", "DataLoader", "data_loading", "get next batch", "loadBatch", "batch-generator", "load"]),
        (Kind.WRAPPER, ["forward", "Model.forward", "fwd", "forward-backward"]),
        (Kind.BACKWARD, ["backward", "loss.backward()", "backward-compute"]),
        (Kind.OPTIMIZER, ["optimizer", "opt.step()", "optimizer_step", "weight update"]),
        (Kind.COLLECTIVE_CALL, ["allreduce", "grad_all_reduce", "AllGather", "nccl:all_to_all"]),
        (Kind.ANNOTATION, ["step 3", "iteration", "metadata", "load_balance_loss", "commit", "option", "attention"]),
    ],
)
def test_a_range_is_known_by_its_words(kind, names):
    assert {name: kind_of_range(name) for name in names} == dict.fromkeys(names, kind)
