"""Behind equally slow loaders, one rank waits for its batch, and the others' workers fetch while they wait for it."""

import pytest
from msgspec.structs import replace

from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.frame import Place
from rankscope.records.probe_evidence import DeviceFigures
from rankscope.records.step_marks import StepMarks
from tests.unit.core.diagnosis.test_diagnosis import job, on
from tests.unit.core.diagnosis.test_samples import rank


def marked(figures):
    loading = figures.loader_share / 4
    usual = StepMarks(0.25, loading, loading + 0.05, loading + 0.1, 0.01, loading, idle=(loading,) * 5, busy=0.1)
    return replace(figures, uses_accelerator=True, device=DeviceFigures(20, usual, [0] * 5))


@pytest.mark.parametrize("known_by", ["traces", "samples", "marks"])
@pytest.mark.parametrize(("peer_s_workers", "answer"), [(0.97, ("InputBound", None)), (0.5, ("Straggler", 1))])
def test_the_rank_that_waits_is_a_straggler_only_if_its_peer_s_workers_rest(known_by, peer_s_workers, answer):
    probes = [
        replace(figures, worker_places=[Place("read_shard", "data.py", 3, "input", busy)])
        for figures, busy in ((rank(0, train=1.0), peer_s_workers), (rank(1, train=0.7, next_batch=0.3), 1.0))
    ]
    ranks = job(2, on({1}, data_loading=34), noise=0) if known_by == "traces" else []
    [finding] = conclude(
        Evidence(ranks, by_probes=list(map(marked, probes)) if known_by == "marks" else probes)
    ).findings
    assert (finding.type, finding.rank, finding.where.function) == (*answer, "read_shard")
    assert finding.share == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize(("busy", "blamed"), [(1.0, [1]), (0.5, [])])
def test_on_cpus_a_small_wait_counts_if_only_that_rank_s_workers_never_rest(busy, blamed):
    probes = [rank(0, train=0.98, next_batch=0.02), rank(1, train=0.92, next_batch=0.08)]
    probes[1] = replace(probes[1], worker_places=[Place("read_shard", "data.py", 3, "input", busy)])
    findings = conclude(Evidence(job(2, on({1}, data_loading=5)), by_probes=probes)).findings
    assert [finding.rank for finding in findings] == blamed
