"""Each second of a watched job has one owner."""

import random

import pytest

from rankscope.records.pulses import Steps
from rankscope.watch import goodput
from rankscope.watch.ledger import JobEvent, JobLedger, account
from tests.unit.core.watch.test_watcher import START, World, crash_of

NO_STEP = {"step_seconds": None}


def started():
    """Its containers run from the fifth second, and its first step begins in the twenty-fifth."""
    world = World().stay_silent(5).change(running_since=START + 5)
    return world.run(20, step=None, pulse=lambda _: NO_STEP | {"sign_at": world.now})


def time_of(world):
    [job] = world.status.jobs
    assert sum(job.time.values()) == pytest.approx((world.status.updated_at - job.time_since).total_seconds(), abs=3)
    return job.time


def about(**seconds):
    return {part: pytest.approx(value, abs=3) for part, value in seconds.items()}


@pytest.mark.parametrize("seed", range(10))
def test_the_parts_add_up_whatever_the_events(seed):
    chance, ledger, now = random.Random(seed), JobLedger(100), 100
    for _ in range(20):
        now += chance.uniform(0, 20)
        starts = [chance.uniform(0, 400) for _ in range(5)]
        ledger = account(ledger, [JobEvent(chance.choice("AB"), at, at + chance.uniform(-5, 60)) for at in starts], now)
    assert ledger.until == pytest.approx(now) and min(ledger.seconds.values()) >= 0


def test_the_first_event_has_the_time_that_two_claim_and_no_time_is_given_twice():
    ledger = account(JobLedger(0), [JobEvent("A", 2, 4), JobEvent("B", 1, 6)], 10)
    assert ledger.seconds == {"Other": 5, "B": 3, "A": 2}
    assert account(ledger, [JobEvent("A", 0, 11)], 12).seconds == {"Other": 6, "B": 3, "A": 3}
    assert account(ledger, [], 3) == ledger


@pytest.mark.parametrize("fails_over", [False, True])
def test_a_job_s_start_and_steps(fails_over):
    world = started().run(100)
    if fails_over:
        world.restart()
    time = time_of(world.run(3000))
    trained = world.status.updated_at.timestamp() - START - 25
    assert time == about(Queued=5, Starting=20, Training=trained)


def test_a_hang_counts_from_its_beginning_and_one_that_was_a_long_step_does_not():
    world = started().run(100).run(120, step=None)
    assert time_of(world) == about(
        Queued=5, Starting=20, Training=100, Hung=world.status.updated_at.timestamp() - START - 125
    )
    world.history.append(Steps(world.now, world.now - world.history[-1].end))
    assert time_of(world.run(60)).keys() == {"Queued", "Starting", "Training"}


def test_a_crash_and_the_next_attempt_s_start():
    world = started().run(100)
    world.run(10, step=None, pulse=crash_of(world)).change(running_since=None).stay_silent(30)
    world.change(running_since=world.now)
    world.run(15, step=None, pulse=lambda _: NO_STEP | {"sign_at": world.now})
    world.now += 0.5
    world.history.append(Steps(world.now, 0.5, is_first=True))
    time = time_of(world.run(100))
    assert (time["Restarting"], time["Starting"], time["Queued"]) == pytest.approx((40, 35, 5), abs=2)


def test_a_watch_that_comes_late_does_not_guess_at_the_past():
    world = World().change(running_since=START)
    world.now += 5000
    world.history.append(Steps(world.now, 0.5))
    time = time_of(world.run(100))
    assert time.keys() == {"Other", "Training"} and time["Other"] == pytest.approx(5000, abs=2)


def test_a_new_part_is_one_function_and_one_line(monkeypatch):
    def compiling(view, since, until):
        yield JobEvent("Compiling", START + 10, START + 22)

    monkeypatch.setattr(goodput, "SOURCES", [compiling, *goodput.SOURCES])
    time = time_of(started().run(100))
    assert (time["Compiling"], time["Starting"]) == (12, 8)
