"""The watch, on jobs whose hosts run ahead of a pretend GPU."""

import pytest

from bench.gpu_cases import CASES, misses, run

TELLING = ("slow_backward", "second_device", "long_capture", "abort")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in TELLING else pytest.mark.long) for name in CASES]
)
def test_the_case_has_its_right_answer(name, tmp_path):
    outcome = run(CASES[name], tmp_path)
    assert misses(outcome, CASES[name]) == [], outcome.incidents
