"""Sidecars that are light enough for one process to play 16,384. Their connections are the real sidecar's."""

import asyncio
import random
import time
from bisect import bisect_right
from dataclasses import dataclass, field
from operator import attrgetter

from bench.fleet import reports
from bench.fleet.trainers import RANKS
from rankscope.records.frame import Place
from rankscope.records.gpu import GpuId
from rankscope.records.growth import MEMORY, Peers, Resource
from rankscope.records.phases import FAILED, STARTING, STEPPED, Sampled, Span
from rankscope.records.protocol import Plan, Probe, Process, Progress, Pulse, State, Watch
from rankscope.records.pulses import (
    CELSIUS,
    CLOCK_MHZ,
    GPU_READINGS,
    LOADER_WAIT,
    Arrival,
    Holdout,
    Lead,
    OnTheDevice,
    Sample,
    Steps,
)
from rankscope.records.roles import TRAINER, Member, PodRole, Role
from rankscope.records.wasted_steps import WASTED_STEPS
from rankscope.records.work import READERS, SAMPLES, THROUGHPUT, TOKENS
from rankscope.stacks import frames
from rankscope_sidecar.controller_client import ControllerClient

STEP_SECONDS, LATE_SECONDS = 0.5, 0.15
REPORTS_A_SECOND = 500  # of pods, as their uploads end
_REMEMBERED_STEPS = 1800
_STILL_SECONDS = 4.0  # before a sidecar tells which of its ranks do not wait
_VARIANCE = 1e-4  # of one step's lead
_DEVICE = OnTheDevice([0.001, 0.002, 0.002, 0.001, 0.002], 0.001, 0.49)
_LINES = [Place("train_step", "/app/train.py", 170 + at, frames.OTHER, 0.1) for at in range(12)]  # its GPU idles there
_GAUGES = {
    MEMORY: [Sample(RANKS, of.value, peers=Peers([0.0] * 3, 2**35)) for of in Resource],
    LOADER_WAIT: [Sample(0.002)],
    THROUGHPUT: [Sample(64, SAMPLES), Sample(262144, TOKENS), Sample(RANKS, READERS)],
    WASTED_STEPS: [Sample(RANKS)],
    GPU_READINGS: [Sample(64, CELSIUS), Sample(1980, CLOCK_MHZ)],
}


@dataclass
class Job:
    name: str
    pods: int
    born: float
    odd_rank: int
    slow: list[tuple[float, float]] = field(default_factory=list)  # when that rank is late
    stuck_at: float | None = None
    crashed_at: float | None = None
    steps: list[Steps] = field(default_factory=list)

    def step(self, now: float) -> None:
        now = min(now, self.stuck_at or now, self.crashed_at or now)
        while True:
            start = self.steps[-1].end if self.steps else self.born + 1
            seconds = random.gauss(STEP_SECONDS, 0.003) + LATE_SECONDS * any(a <= start < b for a, b in self.slow)
            if start + seconds > now:
                return
            self.steps.append(Steps(start + seconds, seconds, is_first=not self.steps))

    def late_seconds(self, since: float, now: float) -> float:
        """A sidecar leaves out the longest fifth of the steps."""
        share = sum(max(0, min(end, now) - max(start, since)) for start, end in self.slow) / (now - since)
        return LATE_SECONDS * max(0, share - 0.2) / 0.8


class Sidecar:
    def __init__(self, client: ControllerClient, job: Job, place: int, index: int, bucket: reports.Bucket) -> None:
        """`place` is its pod's in the job, and `index` in the fleet."""
        self.client, self.job, self.index = client, job, index
        self.planned_at = self.reported_at = 0.0
        self.orders = 0
        self.news = asyncio.Event()
        self._bucket = bucket
        self._ranks = range(place * RANKS, (place + 1) * RANKS)
        self._roles = [
            PodRole(Role(TRAINER, TRAINER), RANKS, list(map(Member, self._ranks)), job.pods * RANKS, job.born)
        ]
        self._gpus = [GpuId(at, f"GPU-{index:08x}-4f2a-91c3-7be0-{at:012x}") for at in range(RANKS)]
        self._order, self._steps_after, self._spans = Watch(0), None, []
        self._told_at = self._sampled_at = time.time()
        self._captures: list[tuple[float, float]] = []
        self._run, self._work = "", None

    async def serve(self) -> None:
        await asyncio.gather(self.client.run(self._handle), self._pulse_now_and_then())

    def _handle(self, message: Probe | Plan | Watch) -> State | None:
        if isinstance(message, Probe):
            step = {"step": 1000, "step_seconds": STEP_SECONDS, "has_probe": True, "expects_steps": True}
            ranks = [Process("trainer", pid, True, **step) for pid in range(2, RANKS + 2)]
            return State([Process("trainer", 1, has_probe=True), *ranks], trainer_age=3600)
        if isinstance(message, Watch):
            born, self._order, self._steps_after = self.job.born, message, message.steps_after
            if not message.remembers:
                self._spans = [Span(STARTING, born, born + 1, None, True), Span(STEPPED, born + 1, born + 1)]
            self.orders += bool(message.seconds)
            self.news.set()
        elif message.run != self._run:
            self._run, self.planned_at = message.run, time.time()
            self._work = asyncio.create_task(self._capture(message))
        return None

    async def _capture(self, plan: Plan) -> None:
        job = self.job
        await asyncio.sleep(plan.start + plan.seconds - time.time())
        self._captures = [(plan.start - plan.warmup, plan.start + plan.seconds)]
        await asyncio.sleep(random.uniform(0, self._bucket.pods / REPORTS_A_SECOND))
        await self.client.send(Progress(plan.run))
        if job.stuck_at:
            report = reports.of_a_hang(plan, self._ranks, job.pods * RANKS, job.odd_rank, time.time() - job.stuck_at)
        else:
            report = reports.of_traces(plan, self._ranks, job.pods * RANKS, job.odd_rank)
        await self._bucket.store(plan, report)
        while not await self.client.send(report):
            await asyncio.sleep(1)
        self.reported_at = time.time()

    async def _pulse_now_and_then(self) -> None:
        """Pods start at different times, so an order's first pulse is followed by the next at a random moment."""
        seconds = None
        while True:
            try:
                async with asyncio.timeout(seconds):
                    await self.news.wait()
                seconds = self._order.seconds * random.uniform(0.05, 1) or None
            except TimeoutError:
                seconds = self._order.seconds or None
            self.news.clear()
            if seconds:
                await self._pulse(time.time())

    async def _pulse(self, now: float) -> None:
        job, order, steps = self.job, self._order, []
        if self._steps_after is not None:
            job.step(now)
            steps = job.steps[bisect_right(job.steps, self._steps_after, key=attrgetter("end")) :][-_REMEMBERED_STEPS:]
        pulse = self._of_a_crash(steps) if job.crashed_at else self._of_ranks(steps, now)
        if await self.client.send(pulse) and order is self._order:
            self._steps_after, self._spans, self._captures = steps[-1].end if steps else self._steps_after, [], []

    def _of_ranks(self, steps: list[Steps], now: float) -> Pulse:
        job, arrivals, sampled = self.job, [], []
        if (count := int(((job.stuck_at or now) - self._told_at) / STEP_SECONDS)) >= 3:
            arrivals = [self._arrival(rank, count, now) for rank in self._ranks]
            self._told_at = now
        if now - self._sampled_at >= 4 and not job.stuck_at:
            lines = {random.choice(self._ranks): [random.choice(_LINES)]}
            sampled = [Sampled(rank, int(now - self._sampled_at), lines.get(rank, [])) for rank in self._ranks]
            self._sampled_at = now
        return Pulse(
            ranks=RANKS,
            trains=True,
            sign_at=job.stuck_at or now,
            sent_at=now,
            **(self._of_a_hang() if job.stuck_at and now - job.stuck_at > _STILL_SECONDS else {}),
            step_seconds=STEP_SECONDS,
            steps=steps,
            arrivals=arrivals,
            sampled=sampled,
            spans=self._spans,
            captures=self._captures,
            roles=self._roles,
            gauges=_GAUGES,
            has_probe=True,
            devices=RANKS,
        )

    def _of_a_hang(self) -> dict:
        job = self.job
        holdouts = [Holdout(job.odd_rank, reports.READS[-1])] if job.odd_rank in self._ranks else []
        return {"holdouts": holdouts, "waiting_since": job.stuck_at, "is_blocked": True, "world_size": job.pods * RANKS}

    def _arrival(self, rank: int, steps: int, now: float) -> Arrival:
        late = self.job.late_seconds(self._told_at, now) if rank == self.job.odd_rank else 0
        late += random.gauss(0, (_VARIANCE / steps) ** 0.5)
        leads = [Lead(0.001, 1e-8), Lead(0.2 + late, _VARIANCE), Lead(0.25 + late, _VARIANCE), Lead(0.02, 1e-6), None]
        return Arrival(rank, steps, leads, _DEVICE, self._gpus[rank % RANKS])

    def _of_a_crash(self, steps: list[Steps]) -> Pulse:
        job, is_news = self.job, self._roles
        endings = reports.endings(self._ranks, job.odd_rank, job.born, job.crashed_at) if is_news else []
        self._roles = []
        spans = [Span(FAILED, job.born, job.crashed_at)] if is_news else []
        return Pulse(steps=steps, endings=endings, spans=spans, has_probe=True)
