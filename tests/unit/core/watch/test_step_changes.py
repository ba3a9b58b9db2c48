import random

import pytest
from msgspec.structs import replace

from bench.watch.simulated import MIN, Job, slowdowns_in, steps_of
from rankscope import thresholds
from rankscope.watch.step_changes import Over, Slowdown, StepChanges


def steps(job, seconds, loss=lambda number, now: 0):
    return steps_of(job, random.Random(1), seconds, loss)


def changes(found):
    return list(filter(None, map(StepChanges(MIN).add, found)))


@pytest.mark.parametrize("size", [0.12, 0.6, 4])
@pytest.mark.parametrize("step", [0.02, 0.3, 0.9, 8])
def test_a_lasting_change_has_a_start_and_an_end(step, size):
    slow, over = changes(steps(Job(step), 1200, lambda _, now: size * (400 < now < 700)))
    slack = 2 + 2 * step * (1 + size)
    assert (slow.start, over.at) == (pytest.approx(400, abs=slack), pytest.approx(700, abs=2 * slack))
    assert slow.during / slow.before == pytest.approx(1 + size, rel=0.03) and over.has_recovered


@pytest.mark.parametrize(
    "job",
    [
        Job(0.5, start=3),
        Job(0.5, lengths=0.6),
        Job(0.2, pauses=((50, 1),)),
        Job(0.5, pauses=((600, 40), (1210, 150))),
        Job(1.5, pauses=((200, 10), (10, 0.8)), background=0.2),
    ],
    ids=["start-up", "lengths", "frequent checkpoints", "checkpoints and evaluation", "checkpoints in the background"],
)
def test_what_a_healthy_job_does_is_no_slowdown(job):
    assert changes(steps(job, 3600)) == []


def test_a_job_that_becomes_quicker_has_no_incident():
    assert changes(steps(Job(0.5), 1200, lambda _, now: -0.3 * (now > 400))) == []


def test_steps_in_a_capture_teach_nothing():
    slowed = steps(Job(0.5), 900, lambda _, now: 0.4 * (300 < now < 420 or now > 600))
    [slow] = changes(replace(one, is_captured=299 < one.end < 422) for one in slowed)
    assert slow.start == pytest.approx(600, abs=3) and slow.before == pytest.approx(0.5, rel=0.02)


def test_a_loss_in_every_nth_step_has_its_period():
    [slow] = changes(steps(Job(0.1), 600, lambda number, now: 20 * (now > 300 and number % 60 == 0)))
    assert slow.pause_every == pytest.approx(8, rel=0.25)


def test_a_slowdown_that_begins_with_a_checkpoint_is_seen_all_the_same():
    [(at, _)] = slowdowns_in(steps(Job(0.5, pauses=((600, 20),)), 500, lambda number, _: 0.3 * (number > 600)))
    assert 320 < at < 390


def test_a_slowdown_that_never_ends_becomes_the_normal():
    slow, over = changes(steps(Job(1), 3600, lambda _, now: 0.5 * (now > 300)))
    assert isinstance(slow, Slowdown) and over == Over(pytest.approx(300 + thresholds.NEW_NORMAL_SECONDS, abs=5), False)


def test_a_restarted_job_is_learnt_anew():
    later = (replace(one, end=one.end + 400) for one in steps(Job(2), 400))
    assert changes([*steps(Job(0.5), 300), *later]) == []
