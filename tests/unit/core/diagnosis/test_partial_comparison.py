"""A run that lacks ranks cannot tell communication from waiting."""

import pytest
from msgspec.structs import replace

from rankscope.analysis.compare import compared
from rankscope.diagnosis import diagnose
from tests.unit.core.diagnosis.test_diagnosis import job, on

HEALTHY, SLOW = job(), job(extra=on({3}, data_loading=55))


@pytest.mark.parametrize("tells_its_size", [True, False])
def test_one_rank_that_waits_is_no_regression_in_communication(tells_its_size):
    one = diagnose(SLOW[:1], job_size=4)
    if not tells_its_size:  # as 0674d3b stored it
        one = replace(one, profile=replace(one.profile, job_size=0))
    found = compared(("whole", diagnose(HEALTHY)), ("one", one))
    assert [(finding.type, finding.cause) for finding in found.findings] == [("Regression", None)]
    assert found.verdict.endswith("waiting for a rank that was not captured; only 1 of 4 ranks was captured in one")


def test_a_baseline_gets_the_same_caveat():
    found = diagnose(SLOW[:1], ("whole", diagnose(HEALTHY).profile), job_size=4)
    [regression] = [finding for finding in found.findings if finding.type == "Regression"]
    assert regression.cause is None and "was not captured" in regression.message


def test_the_caveat_stands_without_a_regression_and_in_either_order():
    runs = ("whole", diagnose(SLOW)), ("one", diagnose(SLOW[:1], job_size=4))
    for found in compared(*runs), compared(*runs[::-1]):
        assert found.verdict.startswith("no regression") and "only 1 of 4 ranks was captured in one" in found.verdict


def test_a_smaller_job_that_was_captured_whole_keeps_its_cause():
    found = compared(("four", diagnose(HEALTHY)), ("two", diagnose(job(2, network=50), job_size=2)))
    assert found.findings[0].cause == "Communication" and "captured" not in found.verdict
