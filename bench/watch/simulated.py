"""The detector on simulated step times: false slowdowns in many job-hours, and how soon true ones are seen.

Each job runs for four hours, with steps of 0.1 to 10 s, jitter, drift, stalls with a heavy tail, uneven batches, a slow
start, checkpoints and evaluations. The detector was tuned on seeds 1 and 2, so report another.
"""

import math
import random
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from rankscope.api.watch import TimeTrigger
from rankscope.records.pulses import Steps
from rankscope.watch.coarse_steps import coarse
from rankscope.watch.pace import Pace
from rankscope.watch.step_changes import Slowdown, StepChanges

MIN = TimeTrigger().percent / 100
HOURS_OF_A_JOB = 4
_PULSE_SECONDS = 10
_MIN_REPORT_SECONDS = 0.2  # a sidecar takes quicker steps together


@dataclass(frozen=True)
class Job:
    step: float
    jitter: float = 0.01  # the deviation of a step, as a share
    lengths: float = 0  # a batch's length varies by up to this share
    drift: float = 0  # the deviation of a slow wander, which forgets in two minutes
    pauses: tuple[tuple[int, float], ...] = ()  # every so many steps, for so many seconds
    background: float = 0  # for 20 s after the first kind of pause, the steps are this share longer
    start: float = 0  # the first steps are this share longer

    @classmethod
    def drawn(cls, dice: random.Random) -> "Job":
        step = math.exp(dice.uniform(math.log(0.1), math.log(10)))
        saves = max(10, round(dice.uniform(120, 1800) / step)), dice.uniform(1, 60)
        evaluates = max(10, round(dice.uniform(300, 3600) / step)), dice.uniform(10, 200)
        logs = dice.choice([10, 50, 100]), step * dice.uniform(0.05, 1)
        return cls(
            step,
            jitter=dice.uniform(0.003, 0.04),
            lengths=dice.choice([0, 0, 0.1, 0.3, 0.6]),
            drift=dice.uniform(0, 0.01),
            pauses=(saves, *(one for one in (evaluates, logs) if dice.random() < 0.7)),
            background=dice.choice([0, 0, 0.15]),
            start=dice.uniform(0, 2),
        )


def steps_of(job: Job, dice: random.Random, seconds: float, loss=lambda number, now: 0.0) -> Iterator[Steps]:
    """`loss` gives a step's further time, as a share of a healthy one."""
    now = told = wander = 0.0
    number, count, saved_at = 0, 0, -math.inf
    kept = math.exp(-job.step / 120)
    while now < seconds:
        number, count = number + 1, count + 1
        wander = kept * wander + dice.gauss(0, job.drift * math.sqrt(1 - kept**2))
        share = 1 + wander + dice.gauss(0, job.jitter) + dice.uniform(-job.lengths, job.lengths) + loss(number, now)
        share += job.start * math.exp(-number / 8) + job.background * (now - saved_at < 20)
        now += job.step * max(share, 0.1) + (0.02 * dice.paretovariate(1.5) if dice.random() < 0.005 else 0)
        for kind, (every, length) in enumerate(job.pauses):
            if number % every == 0:
                now += length * dice.uniform(0.7, 1.3)
                saved_at = saved_at if kind else now
        if now - told >= _MIN_REPORT_SECONDS:
            yield Steps(now, now - told, count, is_first=not told)
            told, count = now, 0


def slowdowns_in(steps: Iterator[Steps], fleet: int = 1) -> Iterator[tuple[float, Slowdown]]:
    """`fleet` is the number of jobs that the controller has. With many, it joins the steps of each pulse."""
    detector, pace = StepChanges(MIN), Pace()
    pace.looked(detector, 0, fleet)
    if seconds := pace.run_seconds:
        pulses = groupby(steps, key=lambda one: one.end // _PULSE_SECONDS)
        steps = (run for _, pulse in pulses for run in coarse(pulse, seconds))
    return ((one.end, change) for one in steps if isinstance(change := detector.add(one), Slowdown))


def false_slowdowns(hours: int, seed: int, fleet: int = 1) -> list[tuple[Job, Slowdown]]:
    dice = random.Random(seed)
    jobs = (Job.drawn(dice) for _ in range(hours // HOURS_OF_A_JOB))
    seconds = HOURS_OF_A_JOB * 3600
    return [(job, found) for job in jobs for _, found in slowdowns_in(steps_of(job, dice, seconds), fleet)]


def seconds_to_see(job: Job, size: float, dice: random.Random, every: int = 1, fleet: int = 1) -> float:
    onset = dice.uniform(600, 900)
    steps = steps_of(job, dice, onset + 3600, lambda number, now: size * every * (now > onset and number % every == 0))
    return next((at - onset for at, _ in slowdowns_in(steps, fleet) if at > onset), math.inf)


def measure(hours: int, seed: int, fleet: int) -> bool:
    false = false_slowdowns(hours, seed, fleet)
    for job, slowdown in false:
        print(job, slowdown, sep="\n  ")
    print(f"{len(false)} false slowdowns in {hours:,} job-hours\n\nMedian seconds to see a loss, of 21 jobs:")
    dice, sizes = random.Random(seed), (0.1, 0.2, 0.5)
    for name, job, every in [
        ("Steps of 0.1 s", Job(0.1), 1),
        ("Steps of 0.9 s", Job(0.9), 1),
        ("Steps of 10 s", Job(10), 1),
        ("Steps of 0.9 s that vary by 30%", Job(0.9, lengths=0.3), 1),
        ("Steps of 0.1 s, with the loss in every 40th", Job(0.1), 40),
    ]:
        times = [statistics.median(seconds_to_see(job, size, dice, every, fleet) for _ in range(21)) for size in sizes]
        print(f"{name}:", *(f"{size:.0%} in {seconds:.0f} s" for size, seconds in zip(sizes, times, strict=True)))
    return len(false) <= hours / 1000
