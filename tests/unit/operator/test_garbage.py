import pytest

from rankscope_operator.garbage import is_due


@pytest.mark.parametrize(
    ("seconds", "is_in_a_run", "was_in_one", "expected"),
    [
        (5, False, False, False),
        (600, False, False, True),
        (600, True, True, False),
        (5, False, True, True),
        (3600, True, True, True),
    ],
    ids=["just done", "idle for long", "in a large run", "right after one", "in runs that never pause"],
)
def test_when_cycles_are_collected(seconds, is_in_a_run, was_in_one, expected):
    assert is_due(seconds, is_in_a_run, was_in_one) is expected
