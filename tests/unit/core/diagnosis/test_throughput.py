"""A longer step is not always a slower job."""

import pytest

from rankscope.analysis.compare import compared
from rankscope.diagnosis.gate import judge
from rankscope.records.analysis import Analysis, Profile
from rankscope.records.summary import Phases
from rankscope.records.work import Work, of_the_job


def run(ms, samples=0, tokens=0, host_ms=0):
    phases = Phases(forward=ms * 1000, host=host_ms * 1000)
    return Profile(2, 20, phases, 100, {}, samples=samples, tokens=tokens)


@pytest.mark.parametrize(
    ("before", "after", "words", "has_regressed"),
    [
        (
            run(200, 32),
            run(400, 256),
            "the step is twice as long as in old, and it trains on four times as many samples a second; that is a gain",
            False,
        ),
        (run(200, 32), run(400, 64), "and it trains on about as many samples a second", False),
        (run(200, 32), run(150, 16), "25% shorter than in old, and it trains on 33% fewer samples a second", True),
        (run(200, 32, 4000), run(300, 32, 8000), "it trains on 33% more tokens a second", False),
        (run(200, 32, 4000), run(300, 32, 4200), "a step is 50% slower than in old", True),
        (run(200), run(400, 256), "a step is 100% slower than in old", True),
        (
            run(50, 32, host_ms=150),
            run(50, 32),
            "a gain: it trains on four times as many samples a second, and saves the time mostly outside any operator",
            False,
        ),
        (run(200), run(160), "a gain: it makes 25% more steps a second", False),
    ],
)
def test_two_runs(before, after, words, has_regressed):
    found = compared(("old", Analysis("", [], before)), ("new", Analysis("", [], after)))
    assert words in found.verdict and found.verdict.startswith("no regression") != has_regressed
    assert bool(found.findings) == judge(before, after, 0.05)[0] == has_regressed


def test_the_job_s_work_is_that_of_its_replicas():
    assert of_the_job([Work(5, 8, 80)] * 2, job_size=16) == (128, 1280)
    assert of_the_job([Work(5, 8, 80, replicas=4)] * 2, job_size=16) == (32, 320)
    assert of_the_job([Work(5, 8), None], job_size=2) == (8, 0)
