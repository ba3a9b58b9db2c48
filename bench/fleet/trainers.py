"""Stand-ins for a pod's eight trainers: for the part of the agent that hears them, and the part that captures them."""

import asyncio
import gzip
import random
import tempfile
import time
from dataclasses import dataclass
from functools import cache

import msgspec
from msgspec.structs import replace

from rankscope.records.protocol import SUMMARY_COLLECTOR, CollectorResult, Process, State, Trainer, trace_name
from rankscope.records.summary import Phases, Step
from rankscope.storage.location import POD_SUMMARIES
from rankscope.trace.digest import digest
from rankscope.trace.summarise import summarise
from rankscope_sidecar.capture import Capture
from tests.shared import TRACES

RANKS = 8
SOURCE = TRACES / "a100-ddp.json.gz"
TRACE_BYTES = 64_000
DELAY_US = 40_000
_uploading = asyncio.Semaphore(32)  # pods. One process plays all, and with more it would miss its own timeouts.
VARIANTS = 64
_MIB = random.Random(0).randbytes(1 << 20)


@cache
def small_trace():
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with gzip.open(SOURCE) as source:
        file.write(source.read(TRACE_BYTES))
    file.flush()
    return file


@cache
def real_summary():
    with SOURCE.open("rb") as file:
        return summarise(file)


@cache
def summary_and_digest(variant: int, is_slow: bool) -> tuple[bytes, str]:
    """The real summary with 1% of noise. The slow rank loads for longer, and the others wait that much more."""
    chance, steps = random.Random(variant), []
    for step in real_summary().steps:
        values = [round(value * chance.gauss(1, 0.01), 1) for value in step.phases.values]
        values[0 if is_slow else 4] += DELAY_US
        steps.append(Step(step.start, Phases(*values)))
    summary = replace(real_summary(), steps=steps)
    return msgspec.json.encode(summary), msgspec.json.encode(digest(summary)).decode()


def prepare() -> None:
    for variant in range(VARIANTS):
        summary_and_digest(variant, False)


@dataclass
class Trainers:
    index: int
    world_size: int
    slow_rank: int
    stalled: bool = False
    armed_at: float = 0
    large_mib: int = 0  # the stored size of its first rank's trace, in place of a small one

    endpoints = {}

    def state(self) -> State:
        return State([Process("trainer", pid, pid > 1) for pid in range(1, RANKS + 2)], trainer_age=3600)


async def collect(capture: Capture) -> CollectorResult:
    pod: Trainers = capture.kineto
    pod.armed_at = time.time()
    await asyncio.sleep(capture.start + (0 if capture.plan.steps else capture.plan.seconds) - time.time())
    if pod.stalled:
        await asyncio.Event().wait()
    capture.window_closed(None)
    async with _uploading:
        return await _deliver(capture, pod)


async def _deliver(capture: Capture, pod: Trainers) -> CollectorResult:
    trainers, summaries = [], {}
    for local in range(RANKS):
        rank, pid = pod.index * RANKS + local, local + 2
        summary, short = summary_and_digest(rank % VARIANTS, rank == pod.slow_rank)
        name = trace_name("trainer", pid)
        about = {"container": "trainer", "pid": pid, "digest": short}
        if pod.large_mib and local == 0:
            await capture.deliver_stream(name, lambda: [_MIB] * pod.large_mib, **about)
        else:
            await capture.deliver(name, small_trace(), gzip=True, **about)
        trainers.append(Trainer("trainer", pid, False, rank, "trace", pod.world_size))
        summaries[name] = msgspec.Raw(summary)
    body = msgspec.json.encode({"formatVersion": 1, "summaries": summaries})
    await capture.deliver_bytes(POD_SUMMARIES, body, collector=SUMMARY_COLLECTOR)
    return CollectorResult(capture.collector, trainers=trainers)
