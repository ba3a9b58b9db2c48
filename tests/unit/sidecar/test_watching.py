"""What the sidecar remembers of its probes."""

import pytest

from rankscope.protocol import MAX_ENDINGS, MAX_STEPS
from rankscope_sidecar.probes.status import Goodbye, ProbeStatus, StepMarks
from rankscope_sidecar.watch.arrivals import Arrivals
from rankscope_sidecar.watch.endings import EndingLog
from rankscope_sidecar.watch.history import StepHistory


def status(step=1, at=0.0, seconds=(), pid=7, source="optimizer", **fields):
    marks = tuple(StepMarks(one, None, one / 2, None) for one in seconds)
    return ProbeStatus(
        1, pid, group_rank=(pid, 99), step_source=source, step=step, step_at=at, new_steps=marks, **fields
    )


def history_of(*statuses):
    history = StepHistory()
    for one in statuses:
        history.add("c", one, is_captured=False)
    return [(round(one.end, 3), round(one.seconds, 3), one.count) for one in history.after(0)]


def test_each_step_keeps_its_time_and_those_that_were_not_told_are_taken_together():
    found = history_of(status(1, 100), status(3, 103, [1, 2]), status(8, 108, [1]), status(9, 109, [1], pid=8))
    assert found == [(101, 1, 1), (103, 2, 1), (107, 4, 4), (108, 1, 1)]


def test_an_evaluation_is_one_long_step():
    evaluating = [status(batch, 100 + batch, [1], source="loader") for batch in (40, 41)]
    assert history_of(status(1, 100), *evaluating, status(2, 150, [50])) == [(150, 50, 1)]


def test_the_history_is_bounded():
    assert len(history_of(*(status(step, step, [1]) for step in range(1, MAX_STEPS + 100)))) == MAX_STEPS


def test_a_rare_long_step_makes_no_rank_late():
    arrivals = Arrivals()
    arrivals.add(status(seconds=[1] * 9 + [60]))
    [arrival] = arrivals.take()
    assert arrival.leads[1].seconds == pytest.approx(0.5) and arrivals.take() == []


def test_a_crowd_of_endings_does_not_push_out_the_first():
    log = EndingLog()
    log.heard("c", status(ending=Goodbye("ValueError", "x" * 4000)), 100)
    for pid in range(10, 90):
        log.lost("c", status(pid=pid), 101)
    assert len(log.all) == MAX_ENDINGS and (log.all[0].exception, len(log.all[0].message)) == ("ValueError", 600)


def test_a_probe_that_connects_again_had_not_ended():
    log = EndingLog()
    log.lost("c", status(), 100)
    log.heard("c", status(), 101)
    assert log.all == []
