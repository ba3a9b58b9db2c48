"""What the probe takes for a checkpoint and for autograd being off, and when it samples."""

import sys
from collections import OrderedDict
from itertools import accumulate
from statistics import fmean

import pytest
import torch

from rankscope_probe import bytecode, native, sampler
from rankscope_probe.turning_points import holds_a_model
from tests.waiting import eventually

MODEL = torch.nn.Linear(2, 1)


class Watchful(dict):
    def values(self):
        raise AssertionError("The job's own code was run.")

    keys = __iter__ = values


@pytest.mark.parametrize(
    ("saved", "holds"),
    [
        (MODEL, True),
        (MODEL.state_dict(), True),
        (torch.nn.ReLU().state_dict(), True),
        ({"epoch": 1, "state": {"net": {name: value.cpu() for name, value in MODEL.state_dict().items()}}}, True),
        ((1, torch.optim.SGD(MODEL.parameters(), 0.1).state_dict()), True),
        (Watchful(model=MODEL), True),
        (list(MODEL.parameters()), True),
        (torch.ones(2), False),
        ({"predictions": torch.ones(2), 3: [1]}, False),
        (OrderedDict(logits=torch.ones(2)), False),
    ],
)
def test_a_model_is_told_from_other_things_that_are_saved(saved, holds):
    assert holds_a_model(saved, (torch.nn.Module, torch.nn.Parameter)) == holds


def test_the_lines_inside_a_block_without_autograd():
    def here():
        frame = sys._getframe(1)
        return bytecode.is_without_autograd(frame.f_code, frame.f_lineno)

    seen = [here()]
    with torch.no_grad():
        for _ in range(1):
            seen.append(here())
    seen.append(here())
    assert seen == [False, True, False]


def test_the_main_thread_answers_for_itself_and_no_tracer_sees_that():
    question, calls = native.MainThreadQuestion(torch.is_grad_enabled), []
    question.ask()  # ctypes looks its functions up once
    eventually(question.take_the_answer, "the first answer")
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    try:
        question.ask()
    finally:
        sys.setprofile(None)
    assert eventually(question.take_the_answer, "the answer") is True and calls == ["ask"]


@pytest.mark.parametrize("step", [0.003, 0.1, 0.25, 0.5, 1, 2, 30])
def test_samples_cover_a_steady_step_evenly(step):
    gaps = intervals(step, max(100, round(10 * step)))
    assert all(0.5 < gap < 1.7 for gap in gaps)
    assert fmean(at % step < step / 4 for at in accumulate(gaps)) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("step", [0, 0.003, 1 / 19.618, 1 / 9.618])
@pytest.mark.parametrize("iteration", [1, 2, 4])
def test_samples_cover_an_iteration_of_whole_seconds(step, iteration):
    gaps = intervals(step, 600)
    assert fmean(gaps) == pytest.approx(1, abs=0.03)
    for start in 0, 0.3, 0.6:
        seen = ((start + at) % iteration < iteration / 5 for at in accumulate(gaps))
        assert fmean(seen) == pytest.approx(0.2, abs=0.07)


def intervals(step, count):
    draws = sampler.Draws()
    return [sampler.seconds_until_the_next(step, draws.next()) for _ in range(count)]
