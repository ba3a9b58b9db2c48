"""From the probes' looks, through each pod's gauge, to the incident."""

import copy

import msgspec
import pytest

from rankscope.records.wasted_steps import WASTED_STEPS
from rankscope_probe.learning import Runs
from rankscope_sidecar.gauges.wasted_steps import WastedSteps
from rankscope_sidecar.probes.status import Learning, ProbeStatus
from tests.unit.core.watch.test_watcher import World


class Job(World):
    """`loss` and `skip` say whether a rank's step is bad."""

    def __init__(self, loss=None, skip=None, every=1, **spec):
        super().__init__(**spec)
        self.is_bad, self.every = {"losses": loss, "updates": skip}, every
        self.start_the_processes()

    def start_the_processes(self):
        self.runs = [{kind: Runs() for kind in self.is_bad} for _ in self.members]

    def told(self, member):
        rank, step, gauge = self.members.index(member), len(self.history) - 1, WastedSteps(lambda: self.now)
        for kind, is_bad in self.is_bad.items():
            if is_bad and step % self.every == 0:
                self.runs[rank][kind].add(step, self.history[-1].start, is_bad(rank, step))
        learning = msgspec.convert({kind: runs.listed() for kind, runs in self.runs[rank].items()}, Learning)
        gauge.heard("c", ProbeStatus(1, 9, group_rank=(rank, 4), learning=learning))
        return {"gauges": {WASTED_STEPS: gauge.read()}}

    def train(self, seconds):
        return self.run(seconds, pulse=self.told)

    def span(self):
        [incident] = self.status.incidents
        return incident.start.timestamp(), incident.end.timestamp()


def spreads(rank, step):
    return 101 - (rank == 2) <= step < 200


def test_a_bad_loss_has_its_first_rank_and_true_times_through_a_failover():
    job = Job(loss=spreads).train(70)
    [incident] = job.status.incidents
    assert (incident.reason, incident.rank, job.states) == ("NonFiniteLoss", 2, {"train": "Degraded"})
    assert "since step 100; rank 2 (pod train-2, node node) had the first" in incident.verdict
    for _ in range(2):
        job.restart()
        job.stay_silent(3).train(40)
    assert job.seen == [("WastedSteps", "Recovered")]
    assert job.span() == pytest.approx((job.history[100].start, job.history[200].start), abs=0.01)


def test_no_rank_is_named_for_a_step_that_was_not_looked_at():
    [incident] = Job(loss=spreads, every=8).train(80).status.incidents
    assert incident.rank is None and "step 104 or shortly before" in incident.verdict


def test_a_restart_ends_it():
    job = Job(loss=lambda rank, step: 50 <= step < 120).train(59)
    last_seen = job.now
    job.stay_silent(4).start_the_processes()
    job.is_bad["losses"] = lambda rank, step: False
    assert job.train(10).seen == [("WastedSteps", "JobEnded")] and job.span()[1] == pytest.approx(last_seen, abs=5)


@pytest.mark.parametrize(("good_steps", "resolution"), [(0, "JobEnded"), (1, "Recovered"), (2, "Recovered")])
def test_what_a_rank_says_as_it_ends_counts_though_no_pulse_has_had_it(good_steps, resolution):
    job = Job(loss=lambda rank, step: step >= 50).train(60)
    recovered_at, steps = job.now, len(job.history)

    def has_ended(member):
        runs, gauge = job.runs[job.members.index(member)]["losses"], WastedSteps(lambda: job.now)
        last = copy.deepcopy(runs)
        for step in range(good_steps):
            last.add(steps + step, recovered_at, is_bad=False)
        gauge.heard("c", ProbeStatus(1, 9, learning=msgspec.convert({"losses": last.listed(is_final=True)}, Learning)))
        gauge.forget("c", 9)
        return {"ranks": 0, "gauges": {WASTED_STEPS: gauge.read()}}

    assert job.run(10, None, pulse=has_ended).seen == [("WastedSteps", resolution)]
    assert job.span()[1] == pytest.approx(recovered_at, abs=2)


@pytest.mark.parametrize(
    "faults",
    [
        {"skip": lambda rank, step: step < 33, "loss": lambda rank, step: step < 25},  # a scale of 2^32 comes down
        {"skip": lambda rank, step: step % 50 < 4},
        {"loss": lambda rank, step: step % 10 < 5},
        {"loss": lambda rank, step: rank == 1},
        {"loss": spreads, "triggers": {"wastedSteps": {"enabled": False}}},
    ],
)
def test_what_is_no_incident(faults):
    assert Job(**faults).train(120).seen == []


def test_a_job_that_never_makes_an_update_is_one():
    assert Job(skip=lambda rank, step: True).train(40).status.incidents[0].reason == "SkippedUpdates"


def test_one_bad_pass_among_accumulated_ones_makes_a_bad_step():
    runs = Runs()
    for step in range(8):
        for micro_batch in range(3):
            runs.add(step, float(step), 2 <= step < 6 and micro_batch == 1)
    assert runs.listed() == [{"start": 2, "goodStep": 1, "firstStep": 2, "lastStep": 5, "looks": 4, "end": 6}]
