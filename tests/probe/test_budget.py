"""A capture stays within the memory that a real trainer has to spare, and still gives an answer."""

import msgspec
import pytest

from bench.cgroup import MIB
from bench.fit import OWN_PROFILER, limited_job
from rankscope.diagnosis.engine import conclude
from rankscope.diagnosis.evidence import Evidence
from rankscope.records.outcomes import Outcome
from rankscope.records.probe_evidence import StepFigures
from tests.probe.steering import Trainer
from tests.waiting import eventually


def test_with_no_room_for_a_trace_the_samples_name_the_rank_and_its_line(site):
    with limited_job(site, 50, "operators", ranks=2, version=1) as (_, cgroup):
        (site.root / "late").touch()
        captured = site.capture(automatic=True)
        assert cgroup.peak < cgroup.limit
    assert (captured.outcomes, captured.traces, list(site.folder.glob("dynoconfigclient*"))) == ([], [], [])
    assert "no trace, since the trainer has too little memory" in captured.told
    assert [upload.collector for upload in captured.uploads] == ["samples", "samples", "probe"]
    analysis = conclude(Evidence(by_probes=msgspec.json.decode(captured.result.data, type=list[StepFigures])))
    assert (analysis.findings[0].rank, analysis.findings[0].where.function) == (1, "write_metrics")
    assert "since the trainer has too little memory" in analysis.verdict


@pytest.mark.parametrize(("kind", "options"), [("layers", {}), ("calls", {"stacks": True})])
def test_a_window_that_was_set_is_shortened_and_the_memory_comes_back(site, kind, options):
    with limited_job(site, 600, kind) as (job, cgroup):
        captured = site.capture(options, duration="4s")
        assert cgroup.usual + 30 * MIB < cgroup.peak < cgroup.limit
        eventually(lambda: cgroup.resident < cgroup.usual + 30 * MIB, "the memory to be given back")
    [evidence] = captured.evidence
    assert (captured.outcomes, job.stderr) == ([], "") and "cut off to spare the trainer's memory" in captured.told
    assert len(evidence["steps"]) > len(captured.summaries[0].steps) + 5


def test_events_do_not_hide_below_the_job_s_own_peak(site):
    with limited_job(site, 200, "rollouts", STEP_SECONDS="0.7") as (_, cgroup):
        assert site.capture(automatic=True, duration="3s").outcomes == []
        assert cgroup.peak < cgroup.limit


def test_an_automatic_capture_gives_torch_profiler_only_what_it_can_write_at_once(site):
    with limited_job(site, 4000, "operators", prologue=OWN_PROFILER):
        captured = site.capture(automatic=True, duration="2s")
    assert captured.methods == {"torch.profiler"} and "must not hold up a step" in captured.told
    assert len(captured.traces[0]["traceEvents"]) < 50_000  # one step has 45,000


def test_an_automatic_capture_leaves_a_process_without_the_probe_alone(site):
    site.start("-c", "import time, torch\nwhile True: torch.ones(4); time.sleep(0.01)", early=True, PYTHONPATH="")
    eventually(lambda: site.state.processes, "its first poll")
    assert site.capture(automatic=True, duration="1s").outcomes[0] is Outcome.NOT_PREPARED
    assert not list(site.folder.glob("*.json*"))


def test_an_automatic_capture_starts_no_cupti_that_would_stay(site):
    trainer = Trainer(site, TEARDOWN_CUPTI="0")
    trainer.do("sys.modules['_rankscope_probe.cupti'].Cupti.is_needed = True")
    captured = site.capture(automatic=True, steps=3)
    assert (captured.outcomes, captured.traces) == ([], []) and "CUPTI could not be torn down" in captured.told
    assert not any(status.is_profiler_attached for _, status in site.probes.trainers())
    assert "has left CUPTI attached" in site.capture(steps=3).told
    eventually(lambda: all(status.is_profiler_attached for _, status in site.probes.trainers()))
