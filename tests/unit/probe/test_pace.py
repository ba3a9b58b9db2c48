"""The marks of each step, as the probe's thread takes them from the hooks."""

from types import SimpleNamespace

import msgspec
import pytest

from rankscope.records.step_marks import StepMarks
from rankscope_probe import hooks, marks, sends
from rankscope_probe.pace import Pace
from rankscope_probe.steps import LOADER, OPTIMIZER, Source


def test_each_step_is_told_once_with_its_marks_and_a_mark_that_was_pushed_out_is_unknown():
    pace, optimizer, loader = Pace(SimpleNamespace(device=None)), Source(OPTIMIZER, 0, 0), Source(LOADER, 1, 0)
    pace.watch(True)

    def step(start, collectives=1):
        hooks.batch_requests.append(start + 0.05)
        loader.times.append(start + 0.25)
        marks.backwards.append(start + 0.5)
        marks.collectives.extend([start + 0.625] * collectives)
        marks.gradients.extend([start + 0.55, start + 0.7])
        hooks.optimizers.append(start + 0.75)
        optimizer.times.append(start + 1)

    def told():
        return pace.new_steps(optimizer, [optimizer, loader])

    usual = [1, 0.25, 0.5, 0.625, 0.25, 0.2, 0.7]
    step(1), step(2), step(3)
    assert (told(), told()) == ([usual, usual], [])
    step(4)
    assert told() == [usual]
    step(5, collectives=3000), step(6)
    assert told() == [[1, 0.25, 0.5, None, 0.25, 0.2, 0.7], usual]


def test_the_waits_in_recv_are_told_for_each_mark(monkeypatch):
    monkeypatch.setattr(sends, "were_made", True)
    pace, optimizer = Pace(SimpleNamespace(device=None)), Source(OPTIMIZER, 0, 0)
    pace.watch(True)
    for start in (11, 12):
        sends.starts.extend([start + 0.125, start + 0.5625])
        sends.ends.extend([start + 0.375, start + 0.625])
        marks.backwards.append(start + 0.5)
        marks.gradients.append(start + 0.75)
        optimizer.times.append(start + 1)
    [row] = pace.new_steps(optimizer, [optimizer])
    own = msgspec.convert(row, StepMarks).without_sends
    assert (own.backward, own.gradients) == (0.25, pytest.approx(0.4375, abs=1e-3))
