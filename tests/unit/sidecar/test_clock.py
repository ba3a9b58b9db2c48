import pytest

from rankscope_sidecar.clock_offset import ClockOffset


@pytest.mark.parametrize(("ahead", "expected"), [(30, 30), (-2, -2), (0.0004, 0)])
def test_the_clock_offset_comes_from_the_quickest_round_trip(ahead, expected):
    clock = ClockOffset()
    clock.add(0, 0.9 + ahead, 1)
    clock.add(10, 10.001 + ahead, 10.002)
    assert clock.seconds == pytest.approx(expected)
