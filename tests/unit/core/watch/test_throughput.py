"""A watched job's throughput, and the ramps that are no slowdown."""

import random

import pytest

from rankscope.records.pulses import Steps
from rankscope.records.work import THROUGHPUT, Work
from rankscope.watch.step_changes import StepChanges
from rankscope_sidecar.gauges.throughput import Throughput
from rankscope_sidecar.probes.status import ProbeStatus
from tests.unit.core.watch.test_watcher import World


def slowdowns(seconds_and_work, steps=1500):
    changes, now, dice, found = StepChanges(0.07), 0, random.Random(1), []
    for step in range(steps):
        seconds, work = seconds_and_work(step, dice)
        now += (seconds := seconds * dice.gauss(1, 0.01))
        found.append(changes.add(Steps(now, seconds, work=work)))
        assert changes.knows_the_normal or step < 100
    return [change for change in found if change]


@pytest.mark.parametrize("batch", [lambda step: 16 << step // 400, lambda step: 16 + step // 20])
@pytest.mark.parametrize("spread", [0, 0.1])
def test_a_ramp_is_no_slowdown(batch, spread):
    assert not slowdowns(lambda step, dice: (0.1 + batch(step) / 40, batch(step) * dice.gauss(1, spread)))


@pytest.mark.parametrize("work", [lambda step: 0, lambda step: 16, lambda step: 16 + 4 * (step > 500)])
def test_a_step_that_grows_by_more_than_its_batch_is_one(work):
    assert slowdowns(lambda step, dice: (0.5 + 0.5 * (step > 500), work(step)), 700)


def test_so_is_one_after_a_ramp():
    [found] = slowdowns(lambda step, dice: (0.5 + 0.5 * (step > 300) + 0.3 * (step > 600), 16 + 16 * (step > 300)), 800)
    assert (found.before, found.during) == pytest.approx((1, 1.3), rel=0.03)


@pytest.mark.parametrize(("replicas", "samples"), [(0, 64), (2, 32)])
def test_the_status_has_the_whole_job_s(replicas, samples):
    gauge = Throughput()
    for step in (1, 2, 3, 4, 5, 50, 51):  # with a capture, which is slow
        gauge.heard("c", ProbeStatus(1, 9, step=step, step_at=step / 2 + 9 * (step > 9), work=Work(1, 8, 80, replicas)))
    [job] = World().run(70, pulse=lambda member: {"gauges": {THROUGHPUT: gauge.read()}}).status.jobs
    assert job.throughput.as_json() == {"samplesPerSecond": samples, "tokensPerSecond": 10 * samples}
