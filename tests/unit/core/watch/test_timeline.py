"""The step times that a status carries."""

import random

import pytest

from rankscope.records.pulses import Steps
from rankscope.watch.timeline import Timeline

START = 1.8e9


@pytest.mark.parametrize("seed", range(20))
def test_each_interval_has_the_mean_of_the_steps_that_overlap_it(seed):
    dice, timeline, steps, end = random.Random(seed), Timeline(), [], START
    for _ in range(dice.randint(1, 400)):
        seconds = dice.choice([1.5, 2, 3.25, 40])
        end += seconds + dice.choice([0, 0, 0, 70])
        steps.append(Steps(end, seconds, dice.randint(1, 9), is_captured=dice.random() < 0.1))
        timeline.add(steps[-1])
    series = timeline.series(end + dice.choice([0, 5, 100]))
    told, width = series.micros.split(","), series.interval_seconds
    for before, text in enumerate(reversed(told)):
        until = series.end.timestamp() - before * width
        overlaps = [(max(0, min(one.end, until) - max(one.start, until - width)), one) for one in steps]
        count = sum(overlap / one.seconds * one.count for overlap, one in overlaps)
        expected = 1e6 * sum(overlap for overlap, _ in overlaps) / count if count else None
        assert (int(text) if text else None) == pytest.approx(expected, abs=1)


def test_the_usual_step_is_the_median_of_the_last_nine_without_a_capture_s():
    timeline, end = Timeline(), START
    for seconds, is_captured in [(9, False)] * 20 + [(2, False)] * 5 + [(3, False)] * 4 + [(30, True)] * 6:
        timeline.add(Steps(end := end + seconds, seconds, is_captured=is_captured))
    assert (timeline.step_seconds(), timeline.step_seconds(before=START + 100)) == (2, 9)
    assert timeline.step_seconds(before=START) is None
