"""From the probes' readings, through each pod's gauge, to the incident."""

import math
import random

import pytest

from rankscope.records import protocol
from rankscope.records.frame import Frame
from rankscope.records.gpu_memory import GpuMemory
from rankscope.records.growth import MEMORY
from rankscope_sidecar.gauges.memory import Memory
from rankscope_sidecar.gauges.trend import Series
from rankscope_sidecar.probes.status import Holdings, ProbeStatus
from tests.unit.core.watch.test_watcher import START, World, crash_of

MIB, GIB = 1 << 20, 1 << 30


class Job(World):
    """`holds` gives a rank's reading at a time, beyond what every rank holds."""

    def __init__(self, holds, limit=24 * GIB, **spec):
        super().__init__(**spec)
        self.holds, self.limit = holds, limit
        self.gauges = [Memory(lambda: self.now) for _ in self.members]

    def told(self, member, is_alive=True):
        rank, age = self.members.index(member), self.now - START
        read = {"host": 0, "files": 40, "files_limit": 1024, "shm_room": 8 * GIB} | self.holds(rank, age)
        read = {name: int(amount) for name, amount in read.items()} | {"host": int(read["host"]) + GIB}
        holdings = Holdings(int(age / 2), host_room=self.limit - read["host"], has_limit=True, **read)
        steps = {"step_source": "optimizer", "step": len(self.history)}
        if is_alive:
            self.gauges[rank].heard("c", ProbeStatus(1, 9, group_rank=(rank, 4), holdings=holdings, **steps))
        else:
            self.gauges[rank].forget("c", 9)
        pulse = protocol.Pulse(gauges={MEMORY: self.gauges[rank].read()})
        return {"gauges": protocol.decode_from_sidecar(protocol.encode(pulse)).gauges}

    def train(self, seconds, step=1):
        return self.run(seconds, step, pulse=self.told)

    def crash(self, **fields):
        ended = crash_of(self, **fields)
        self.run(8, None, pulse=lambda member: self.told(member, is_alive=False) | ended(member))
        return next(incident for incident in self.status.incidents if incident.type == "Crash")


def leak(rank, age):
    return {"host": 10 * MIB * age * (rank == 2)}


KILLED = {"exception": "", "message": "", "stack": [], "was_killed": True, "exit_code": -9}


def test_one_rank_s_leak_is_told_once_with_its_rate_and_its_limit_and_its_kill_refers_to_it():
    job = Job(leak).train(42)
    [incident] = job.status.incidents
    assert incident.verdict.startswith(
        "rank 2 (pod train-2, node node) grows by 10 MiB a second in host memory, and its 3 peers do not; "
        "at this rate its container reaches its memory limit in about 39 minutes."
    )
    assert incident.growth.limit_at.timestamp() - START == pytest.approx(23 * 102.4, rel=0.05)
    assert job.states == {"train": "Degraded"}
    job.restart()
    assert job.stay_silent(20).train(10).seen == [("MemoryGrowth", None)]
    crash = job.crash(**KILLED)
    assert "SIGKILL; it had grown by 6" in crash.verdict and "in a minute, so suspect its memory" in crash.verdict
    assert crash.fault == "Limit" and job.stay_silent(10).seen[0] == ("MemoryGrowth", "JobEnded")


@pytest.mark.parametrize("exception", ["EOFError", "ConnectionRefusedError", "FileNotFoundError"])
@pytest.mark.parametrize(
    ("holds", "suspect"),
    [
        (lambda age: {"worker_files": 40 + 12 * age}, "the limit of open files"),
        (lambda age: {"workers": 200 * MIB * age, "host": 80 * MIB * age}, "its memory"),
        (lambda age: {"worker_files": 40 + 2 * age}, None),  # its limit is minutes away
        (lambda age: {}, None),
    ],
)
def test_a_rank_that_cannot_take_a_batch_from_its_worker_refers_to_the_growth(exception, holds, suspect):
    stack = [Frame("main", "train.py", 25), Frame("rebuild_storage_fd", "/lib/torch/multiprocessing/reductions.py", 9)]
    crash = Job(lambda rank, age: holds(age)).train(80).crash(exception=exception, message="", stack=stack)
    if suspect:
        assert crash.verdict.endswith(f"so suspect {suspect}") and crash.fault == "Limit"
    else:
        assert "grown" not in crash.verdict and crash.fault == "Unknown"


@pytest.mark.parametrize("fields", [{}, {"rank": 1, **KILLED}])
def test_another_error_or_another_rank_s_kill_is_not_put_down_to_it(fields):
    assert "grown" not in Job(leak).train(60).crash(**fields).verdict


@pytest.mark.parametrize(
    ("holds", "words", "error"),
    [
        (lambda age: {"workers": 8 * MIB * age}, "the loader workers of rank 0", {**KILLED, "is_out_of_memory": True}),
        (
            lambda age: {"device": GIB + 30 * MIB * age, "device_room": 20 * GIB - 30 * MIB * age},
            "in GPU memory, as do ranks 1, 2, 3; at this rate the GPU is full",
            {"exception": "OutOfMemoryError", "message": "CUDA out of memory", "gpu_memory": GpuMemory()},
        ),
        (
            lambda age: {"shm": MIB * age / 2, "shm_room": 64 * MIB - MIB * age / 2},
            "/dev/shm of pod train-0 grows by 30 MiB a minute; at this rate /dev/shm is full",
            {"exception": "RuntimeError", "message": "unable to write to file </torch_1_2>: No space left on device"},
        ),
        (
            lambda age: {"files": 40 + 5 * age},
            "opens 5 files a second without closing them",
            {"exception": "OSError", "message": "[Errno 24] Too many open files"},
        ),
    ],
)
def test_each_resource_on_every_rank(holds, words, error):
    job = Job(lambda rank, age: holds(age)).train(80)
    [incident] = job.status.incidents
    assert words in incident.verdict and "not" not in incident.verdict.split()
    crash = job.crash(**error)
    assert "had grown by" in crash.verdict and crash.fault == "Limit"


@pytest.mark.parametrize(
    "host",
    [
        lambda age: 20 * MIB * min(age, 50),  # a cache
        lambda age: 2 * GIB * (1 - math.exp(-age / 30)),  # a warm-up
        lambda age: 20 * MIB * (age % 45),  # a sawtooth
        lambda age: 4 * GIB * (age % 100 > 70),  # evaluations
        lambda age: GIB * (age > 100) + GIB * (age > 200),  # two captures
        lambda age: GIB * random.Random(age).random(),
    ],
)
def test_what_is_no_leak(host):
    assert Job(lambda rank, age: {"host": host(age)}).train(400).seen == []


@pytest.mark.parametrize("begins", [0, 7, 45, 130])
@pytest.mark.parametrize("seconds", [22, 32])
def test_a_cache_on_one_rank_that_fills_in_half_a_minute_is_no_incident(begins, seconds):
    assert Job(lambda rank, age: leak(rank, min(max(0, age - begins), seconds))).train(begins + 100).seen == []


def test_one_rank_s_leak_is_told_sooner_if_its_limit_is_near():
    assert Job(leak, limit=GIB + 600 * MIB).train(28).seen == [("MemoryGrowth", None)]


def test_memory_that_grows_in_an_evaluation_is_no_leak():
    job = Job(lambda rank, age: leak(rank, (age - 30) * (30 < age < 100)), triggers={"hang": {"enabled": False}})
    assert job.train(29).train(72, None).train(40).seen == []


def test_one_that_levels_off_is_withdrawn_and_a_long_sawtooth_only_once():
    assert Job(lambda rank, age: leak(rank, min(age, 60))).train(200).seen == [("MemoryGrowth", "Withdrawn")]
    assert Job(lambda rank, age: leak(rank, age % 90)).train(700).seen == [("MemoryGrowth", "Withdrawn")]


def test_a_leak_in_stairs_is_one_incident():
    assert Job(lambda rank, age: leak(rank, age // 20 * 20)).train(600).seen == [("MemoryGrowth", None)]


def test_the_trigger_turns_it_off():
    assert Job(leak, triggers={"memoryGrowth": {"enabled": False}}).train(60).seen == []


def test_a_leak_of_weeks_shows_under_a_sawtooth_in_bounded_memory():
    series, per_second = Series(), GIB / 86400
    for at in range(0, 20 * 86400 - 600, 60):
        series.add(at, at * per_second + at % 3600 / 3600 * 4 * GIB)
    assert len(series) < 700 and series.trend(200 * MIB).per_second == pytest.approx(per_second, rel=0.1)
