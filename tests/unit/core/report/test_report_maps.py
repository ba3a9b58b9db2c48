"""The report's map of ranks by steps, and its flame graphs."""

import msgspec
import pytest

from rankscope.analysis import suspects
from rankscope.diagnosis import diagnose
from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.analysis import Analysis
from rankscope.records.frame import Frame
from rankscope.records.probe_evidence import PodEvidence
from rankscope.report import render
from rankscope.report.step_map import step_map
from rankscope.stacks.places import figures_of
from rankscope.storage.manifest import Artifact, Manifest
from tests.unit.core.diagnosis.test_diagnosis import job, on
from tests.unit.core.diagnosis.test_lines import LOADING, LOGGING, MAIN, TORCH, TRAINING, evidence
from tests.unit.core.diagnosis.test_steps_compared import in_turns
from tests.unit.core.report.test_report import MARKUP


def map_of(ranks):
    return step_map(ranks, {rank.number: rank.digest.mean for rank in ranks})


def test_a_straggler_is_a_row_of_red_in_its_phase():
    rows = map_of(job(4, on({2}, data_loading=50), noise=0))
    assert [{cell.shade != "even" for cell in row.cells} for row in rows] == [{False}, {False}, {True}, {False}]
    assert {(cell.phase, round(cell.late_us, -3)) for cell in rows[2].cells} == {("data loading", 50_000)}


def test_ranks_that_take_turns_have_one_red_cell_in_each_step():
    columns = zip(*(row.cells for row in map_of(in_turns(0))), strict=True)
    late = [[cell.rank for cell in column if cell.shade != "even"] for column in columns]
    assert {len(ranks) for ranks in late} == {1} and {ranks[0] for ranks in late} == {0, 1, 2, 3}


def test_one_late_rank_among_hundreds_stays_visible():
    rows = map_of(job(320, on({123}, host=50), steps=4, noise=0))
    [hot] = [row for row in rows if row.cells[0].shade != "even"]
    assert (len(rows), hot.label, {cell.rank for cell in hot.cells}) == (32, "ranks 120 to 129", {123})


def flames_of(ranks, processes, stored=msgspec.json.encode):
    """Each rank has a pod of its own. Returns the graphs, and the files that were read for them."""
    files, read = {f"pods/{one.rank}/probe.json": stored(PodEvidence([one])) for one in processes}, []
    traces = [
        Artifact(path="", pod=str(one.rank), collector="torch", bytes=1, sha256="", rank=one.rank, container="", pid=0)
        for one in processes
    ]
    derived = [Artifact(path=path, pod=None, collector="", bytes=len(data), sha256="") for path, data in files.items()]
    blank = dict.fromkeys(("namespace", "name", "run", "phase", "message"), "")
    manifest = Manifest(**blank, spec={}, window={}, versions={}, pods=[], artifacts=traces, derived=derived)
    known = Evidence(ranks, by_probes=list(map(figures_of, processes)))
    return suspects.flames(known, conclude(known), manifest, lambda path: read.append(path) or files[path]), read


def one_logs(size, slow, stack=LOGGING):
    processes = [evidence((TRAINING, 100), rank=rank) for rank in range(size)]
    processes[slow] = evidence((TRAINING, 55), (stack, 45), rank=slow)
    return job(size, on({slow}, host=60)), processes


def test_the_suspect_is_set_against_three_peers_and_no_other_pod_is_read():
    (suspect, peers), read = flames_of(*one_logs(16, 9))
    assert (suspect.title, peers.title) == ("Rank 9", "Its peers: rank 0, rank 1, rank 2")
    assert sorted(read) == [f"pods/{rank}/probe.json" for rank in (0, 1, 2, 9)]
    red = [(box.name, box.share, box.other_share) for box in suspect.boxes if box.shade != "even"]
    assert red == [("log (train.py:17)", 0.45, 0), ("request (client.py)", 0.45, 0)]


def test_a_slow_loader_gets_a_graph_of_its_workers():
    loop = [*LOADING, Frame("_worker_loop", f"{TORCH}/utils/data/_utils/worker.py", 1)]
    worker = evidence(([*loop, Frame("decode", "/app/data.py", 3)], 100))
    processes = [evidence((TRAINING, 100)), evidence((TRAINING, 50), (LOADING, 50), rank=1, workers=[worker])]
    graphs, _ = flames_of(job(2, on({1}, data_loading=70)), processes)
    assert graphs[2].title == "The loader's workers of rank 1"
    assert [box.name for box in graphs[2].boxes] == ["decode (data.py:3)"]


@pytest.mark.parametrize("stored", [b"", b"\xff{", b"[" * 100_000, b'{"processes": 7}'])
def test_evidence_that_cannot_be_read_leaves_the_innermost_lines(stored):
    (suspect, _), _ = flames_of(*one_logs(2, 1), stored=lambda _: stored)
    assert "log (train.py:17)" in [box.name for box in suspect.boxes]


def test_a_function_s_name_stays_text():
    ranks, processes = one_logs(2, 1, [MAIN, Frame(MARKUP, "/app/train.py", 1)])
    page = render("run", diagnose(ranks), ranks, flames=flames_of(ranks, processes)[0])
    assert "<img" not in page and "&lt;img" in page


def test_the_page_leads_with_the_loss_and_then_shows_the_breakdown_and_the_maps():
    ranks, processes = one_logs(2, 1)
    page = render("run", analysis := diagnose(ranks), ranks, flames=flames_of(ranks, processes)[0])
    parts = [f"<b>{analysis.findings[0].share:.0%}</b>", "Next step", 'id="breakdown"', 'id="late"', 'id="flames"']
    assert (places := list(map(page.index, parts))) == sorted(places)


def test_a_run_of_py_spy_alone_counts_its_ranks():
    assert "· 3 ranks" in render("run", Analysis("no hang", []), [], sampled_ranks=3)
