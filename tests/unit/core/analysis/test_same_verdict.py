"""`analyze` on a stored run says what the controller said, whatever the evidence."""

import json

import msgspec
import pytest

import rankscope
from rankscope.analysis.collected import Contribution
from rankscope.records.analysis import Baseline, Finding, FindingType
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Problem
from rankscope.report import Section
from rankscope.stacks.model import DominantStack, PodStacks
from tests.release.source import STORED
from tests.unit.cli.runs import slow_job, trace
from tests.unit.core.analysis.finished import finished_run

SLOW = {name: [(rank, data)] for rank, (name, data) in enumerate(zip(("a", "slow", "c"), slow_job(), strict=True))}
NO_TRACES = {"a": [], "slow": []}
GPUS = Contribution(files={"gpu-metrics.json": ((STORED / "straggler/run/gpu-metrics.json").read_bytes(), "")})
OWN = Contribution(
    findings=[Finding(FindingType("Overheated"), "the room is hot", "It is 40 degrees.", "Open a window.")],
    sections=[Section("The room", rows=[["hot"]], columns=["State"])],
    evidence={"slow": "Its node has no fan."},
)


def stacks(rank, place, share=1.0):
    dominant = DominantStack(7, rank, ["main (train.py:1)", place], share, 250, 0)
    return {"pyspy": msgspec.json.encode(PodStacks(5, [dominant], [(dominant.stack, 250)])).decode()}


def hung(share=1.0):
    return {
        "a": stacks(0, "all_reduce (torch/distributed/c10d.py:9)", share),
        "slow": stacks(1, "lock (train.py:3)", share),
    }


def shorter(data):
    """The same rank, later, for fewer steps, and healthy."""
    events = json.loads(data)["traceEvents"][:20]
    return json.dumps({"traceEvents": events}).encode()


CASES = {
    "a straggler": ({"traces": SLOW}, "rank 1 (pod slow, node node-of-slow) costs"),
    "its GPU": ({"traces": SLOW, "contributions": [GPUS]}, "Xid 79"),
    "a hang beside traces": ({"traces": SLOW, "data": hung()}, "sits in lock"),
    "a hang alone": ({"traces": NO_TRACES, "data": hung()}, "sits in lock"),
    "no hang": ({"traces": NO_TRACES, "data": hung(0.5)}, "no hang among 2 processes"),
    "bad stacks": ({"traces": SLOW, "data": {"a": {"pyspy": "[[["}}}, "rank 1"),
    "only files": ({"traces": NO_TRACES}, "2 files delivered"),
    "a collector's own finding": ({"traces": SLOW, "contributions": [OWN]}, "Its node has no fan"),
    "a lost pod": ({"traces": SLOW, "lost": {"d": Problem(Outcome.POD_GONE)}}, "1 of 4 pods did not deliver"),
    "a larger job": ({"traces": {"a": [(0, trace()), (1, trace())]}, "world_size": 8}, "among 2 of 8 ranks"),
    "a missing baseline": ({"traces": SLOW, "baseline": Baseline("old", problem="it is gone.")}, "not compared with"),
    "two pods claim a rank": ({"traces": {"a": [(0, trace())], "b": [(0, trace())]}}, "several traces claim rank 0"),
    "two traces of a rank": (
        {"traces": SLOW | {"slow": [*SLOW["slow"], (1, shorter(trace(wait=31000, start=9e6)))]}, "collector": "files"},
        "rank 1 (pod slow",
    ),
}


def assert_same(folder, analysis):
    for path in folder, folder / "manifest.json", folder.parent:
        again = rankscope.analyze(path)
        assert (again.verdict, again.findings, again.notes) == (analysis.verdict, analysis.findings, analysis.notes)
        assert (again.analysis.profile, again.comparison) == (analysis.profile, analysis.comparison)


@pytest.mark.parametrize("case", CASES)
def test_the_verdict_is_worked_out_again(tmp_path, case):
    arguments, words = CASES[case]
    analysis = finished_run(tmp_path / "run", **arguments)
    assert words in msgspec.json.encode(analysis).decode()
    (tmp_path / "run/analysis.json").unlink()
    assert_same(tmp_path / "run", analysis)


def test_a_regression(tmp_path):
    before = finished_run(tmp_path / "before", {"a": [(0, trace()), (1, trace())]})
    analysis = finished_run(tmp_path / "after/run", SLOW, baseline=Baseline("old", before.profile))
    assert "slower than in old" in analysis.verdict
    assert_same(tmp_path / "after/run", analysis)


def test_the_report_has_the_collectors_sections(tmp_path):
    finished_run(tmp_path, SLOW, hung(), [GPUS, OWN])
    page = rankscope.analyze(tmp_path).to_html()
    assert all(f"<h2>{title}</h2>" in page for title in ("Python stacks", "GPUs", "The room"))


def test_named_traces_are_diagnosed_without_the_rest_of_their_run(tmp_path):
    finished_run(tmp_path, SLOW, hung())
    assert rankscope.analyze(*tmp_path.glob("pods/*/t0.json.gz")).verdict.startswith("rank 1 (pod slow")


@pytest.mark.parametrize("damage", [lambda path: path.write_text("{"), lambda path: path.unlink()])
def test_evidence_that_is_damaged_is_named_and_the_rest_is_used(tmp_path, damage):
    finished_run(tmp_path, SLOW, hung(), [GPUS])
    damage(tmp_path / "evidence.json")
    result = rankscope.analyze(tmp_path)
    assert "Xid 79" in result.findings[0].message and "evidence.json" in result.notes[-1]


def test_a_baseline_of_another_profiler_is_not_compared_with(tmp_path):
    before = msgspec.structs.replace(finished_run(tmp_path / "before/run", SLOW).profile, profiler="nsys")
    analysis = finished_run(tmp_path / "after/run", SLOW, baseline=Baseline("old", before))
    assert analysis.comparison is None and "not compared with the baseline" in analysis.verdict
    assert "old could not be used: the baseline was recorded with Nsight Systems" in analysis.notes[0]
