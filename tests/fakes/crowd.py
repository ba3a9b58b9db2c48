"""Many watched pods of eight ranks, as pulses, with the watch's own decisions and files. Time is passed in.

There is no connection, no API server and no capture, so it shows what the controller computes, and nothing of its I/O.
"""

import asyncio
import random
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from rankscope.api.job_report import Price
from rankscope.api.watch import JobName, WatchSpec, WatchStatus
from rankscope.records import protocol
from rankscope.records.frame import Frame, Place
from rankscope.records.gpu import GpuId
from rankscope.records.gpu_health import GpuHealth, RankGpu
from rankscope.records.growth import MEMORY, Peers, Resource
from rankscope.records.phases import STEPPED, Sampled, Span
from rankscope.records.protocol import Pulse
from rankscope.records.pulses import CELSIUS, CLOCK_MHZ, GPU_READINGS, Arrival, Ending, Lead, Sample, Steps
from rankscope.records.roles import TRAINER, PodRole, Role
from rankscope.records.roles import Member as RoleMember
from rankscope.stacks.frames import OTHER
from rankscope.watch import files, status
from rankscope.watch.job_keeper import JobKeeper
from rankscope.watch.members import Member
from rankscope.watch.watcher import Watcher
from rankscope.watch.whole import whole_of

RANKS = 8
BUCKET = "s3://profiles/"
LINE = Frame("decode", "/app/data.py", 17)
HOT = GpuHealth(540, 1980, 0x60, 9, 100, 92, 310, 700, 700)


@dataclass
class Job:
    name: str
    pods: int
    step: float = 0.5
    late: dict[int, float] = field(default_factory=dict)  # seconds, by rank
    loses: float = 0  # of each step, at LINE
    hot: int | None = None  # a rank
    is_stuck: bool = False
    first_node: int = 0
    born: float = 0
    starts_at: float = 0
    steps: list[Steps] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    ending: Ending | None = None

    @property
    def stepped_at(self):
        return max(self.steps[-1].end if self.steps else 0, self.starts_at)


class Crowd:
    price = Price(gpu_hour=2)

    def __init__(self, jobs, began, namespace="ml", bucket=None, all_pods=0):
        self._all_pods = all_pods  # of its controller
        self.silent = set()  # the pods whose nodes have lost their power
        self.now = self.began = began
        self.jobs, self.namespace, self.bucket = (
            {job.name: job for job in jobs},
            namespace,
            {} if bucket is None else bucket,
        )
        self.status, self.writes, self.jobs_stored, self.cpu_seconds = WatchStatus(), 0, 0, Counter()
        self._dice, self._loop, self._written_at, self._places = random.Random(1), asyncio.new_event_loop(), 0, {}
        for job in jobs:
            job.born, job.starts_at = began, began + 10
            for at in range(job.pods):
                name, node = f"{job.name}-{at}", f"gpu-{job.first_node + at}"
                member = Member(name, JobName(kind="Job", name=job.name), name, node, began)
                self._places[name] = job, at, replace(member, created=began, running_since=began, gpus=RANKS)
        self.fail_over()

    def close(self):
        self._loop.close()

    def fail_over(self, back_within=0):
        """The sidecars connect one after another over so many seconds."""
        stored = WatchStatus.model_validate(self.status.as_json())
        self.watcher = Watcher("uid", WatchSpec(captures_per_day=0), stored, self.began, self.now)
        self._pace = self.watcher.pace
        self._keeper = JobKeeper(self.watcher, self, bool(stored.jobs), lambda: self.now)
        self._orders, self._due, self._told = {}, {}, defaultdict(dict)
        with self._timed("members"):
            self.watcher.set_members([member for _, _, member in self._places.values()], self.now)
        self._away = {uid: self.now + back_within * at / len(self._places) for at, uid in enumerate(self._places)}
        self._look()
        return self

    @contextmanager
    def _timed(self, what):
        began = time.process_time()
        yield
        self.cpu_seconds[what] += time.process_time() - began

    # The ports of the keeper.

    async def created(self, job):
        return self.began

    async def store_job(self, folder, stored):
        self.jobs_stored += 1
        return self._store(f"_jobs/{folder}", stored)

    async def read_job(self, folder, name):
        return dict.get(self.bucket, f"{self.namespace}/_jobs/{folder}/{name}")

    def _store(self, folder, stored):
        self.bucket.update({f"{self.namespace}/{folder}/{name}": body for name, (body, _) in stored.items()})
        return f"{BUCKET}{self.namespace}/{folder}/"

    # What the jobs do.

    def pause(self, name, part, seconds, then=None):
        job = self.jobs[name]
        start, job.starts_at = job.stepped_at, job.stepped_at + seconds
        job.spans += [
            Span(part, start, job.starts_at, LINE),
            *([Span(then, job.starts_at, job.starts_at)] if then else []),
        ]
        return self

    def crash(self, name, rank, back_after=40):
        job = self.jobs[name]
        about = {"exception": "ValueError", "message": "no labels", "stack": [LINE], "born": job.born}
        job.ending, job.born, job.starts_at = (
            Ending(self.now, "main", 9, rank, **about),
            self.now + 5,
            self.now + back_after,
        )
        job.spans += [Span("Failed", job.ending.born, self.now), Span("Starting", job.born, job.starts_at, None, True)]
        return self

    def _step(self, job):
        seconds = job.step + max(job.late.values(), default=0)
        count = int((self.now - job.stepped_at) / seconds)
        if job.is_stuck or count < 1:
            return
        is_first = not job.steps or job.steps[-1].end < job.born
        took = count * seconds * min(self._dice.gauss(0.99, 0.005), 1)
        job.spans += [Span(STEPPED, self.now, self.now)] * is_first
        job.steps = [*job.steps[-900:], Steps(job.stepped_at + took, took, count, is_first=is_first)]

    def _pulse(self, uid):
        (job, at, _), order, told = self._places[uid], self._orders[uid], self._told[uid]
        ranks, since = range(at * RANKS, (at + 1) * RANKS), told.get("at", 0)
        after = told.get("steps", order.steps_after)
        steps = [] if order.steps_after is None else [one for one in job.steps if one.end > after]
        count = int(min(job.steps[-1].end - since, order.seconds * 2) / job.step) if job.steps else 0
        hot = job.hot if job.hot in ranks else None
        gpus = [RankGpu(rank, self._gpu(job, rank), HOT) if rank == hot else RankGpu(rank) for rank in ranks]
        ending = job.ending if job.ending and job.ending.rank in ranks and job.ending.at >= since else None
        held = 2**30 * (20 + (self.now - job.born) / 7200), 2**30 * 61
        is_down = self.now < job.born
        pulse = Pulse(
            ranks=0 if is_down else RANKS,
            trains=not is_down,
            sign_at=job.stepped_at if job.is_stuck else self.now,
            step_seconds=job.step if job.steps and job.steps[-1].end > job.born else None,
            steps=steps,
            arrivals=[Arrival(rank, count, self._leads(job, rank)) for rank in ranks] if count > 0 else [],
            sampled=[self._sampled(job, rank, max(1, round(order.seconds))) for rank in ranks] if count > 0 else [],
            endings=[ending] if ending else [],
            spans=[span for span in job.spans[-20:] if since < span.end <= self.now],
            going_on=[Span(one.part, one.start, self.now) for one in job.spans[-2:] if one.start < self.now < one.end],
            roles=[PodRole(Role(TRAINER, TRAINER), RANKS, list(map(RoleMember, ranks)), job.pods * RANKS, job.born)],
            gauges={
                MEMORY: [
                    Sample(RANKS, resource, peers=Peers([], most))
                    for resource, most in zip((Resource.HOST.value, Resource.DEVICE.value), held, strict=True)
                ],
                GPU_READINGS: [
                    Sample(64 if hot is None else 92, CELSIUS),
                    Sample(1980 if hot is None else 540, CLOCK_MHZ),
                ],
            },
            gpus=gpus if told.get("hot", "never") != hot else None,
            has_probe=True,
            devices=RANKS,
        )
        told |= {"at": self.now, "hot": hot} | ({"steps": steps[-1].end} if steps else {})
        return protocol.encode(pulse)

    def _gpu(self, job, rank):
        return GpuId(rank % RANKS, f"GPU-{job.first_node + rank // RANKS:08x}-4f2a-91c3-7be0-{rank % RANKS:012x}")

    def _leads(self, job, rank):
        delay = job.late.get(rank, 0) + self._dice.gauss(0, job.step / 1000)
        return [Lead(0.001, 1e-8), Lead(0.4 * job.step + delay, 1e-5), Lead(0.5 * job.step + delay, 1e-5), None, None]

    def _sampled(self, job, rank, samples):
        return Sampled(
            rank, samples, [Place(LINE.function, LINE.file, LINE.line, OTHER, job.loses)] if job.loses else [], 0
        )

    # What the controller does.

    def run(self, seconds, every=1.0, until=lambda: False):
        """`every` is the time between two looks."""
        end = self.now + seconds
        while self.now < end and not until():
            self.now += every
            for job in self.jobs.values():
                self._step(job)
            self._hear()
            self._look()
        return self

    def _hear(self):
        has_news = {job.name for job in self.jobs.values() if job.ending and job.ending.at >= self.now - 2}
        due = [uid for uid, at in self._due.items() if at <= self.now or self._places[uid][0].name in has_news]
        sent = [(uid, self._pulse(uid)) for uid in due if uid not in self.silent]
        self._due |= {uid: max(self._due[uid] + self._orders[uid].seconds, self.now) for uid in due}
        with self._timed("pulses"):
            for uid, data in sent:
                self.watcher.heard(uid, protocol.decode_from_sidecar(data), self.now)

    def _look(self):
        watcher, now = self.watcher, self.now
        for uid in [uid for uid, back in self._away.items() if back <= now]:
            del self._away[uid]
            watcher.set_connected(uid, True)
        with self._timed("look"):
            watcher.needs_fresh_members(now)
            for episode in (episode for job in watcher.jobs.values() for episode in job.episodes):
                episode.is_new = False
            for _, episode in watcher.due_episodes(now):
                episode.is_job_stopped = False
            watcher.look(now)
            orders = list(watcher.orders(now, self._all_pods))
            self._pace.looked(watcher, 0, len(watcher.jobs))
        for uid, order in orders:
            self._due[uid] = now if uid in self._orders else now + self._dice.random() * order.seconds
            self._orders[uid] = order
            self._told[uid].pop("steps", None)
        with self._timed("store"):
            for case in watcher.cases:
                self._store_incident(case)
            for job in watcher.jobs.values():
                if self._keeper.is_due(job, now):
                    self._loop.run_until_complete(self._keeper.keep(job))
        with self._timed("status"):
            told = status.status_of(watcher, self.status, 1, now)
            if status.lacks_room(told):
                told = told.model_copy(update={"url": f"{BUCKET}{self.namespace}/_watches/all/"})
            if now - self._written_at >= status.pause_before_writing(told, self.status):
                self.status, self._written_at, self.writes = status.stamped(told, watcher, now), now, self.writes + 1

    def _store_incident(self, case):
        if case.store_at and case.store_at[0] <= self.now:
            job = self.watcher.jobs[case.incident.workload]
            stored = files.files_of(case, job.name.name, job.timeline, None, self.now)
            url = self._store(f"_watches/all/{case.incident.id}", stored)
            case.store_at, case.is_stored = [at for at in case.store_at if at > self.now], True
            case.incident = case.incident.model_copy(update={"url": url, "announced": case.stage})

    @property
    def watch(self):
        """The ProfileWatch as it is now, with all that it stores."""
        told = status.status_of(self.watcher, self.status, 1, self.now).model_copy(update={"url": self.status.url})
        if told.url:
            with self._timed("status"):
                self._store("_watches/all", self._loop.run_until_complete(whole_of(self.watcher, lambda: self.now)))
        written = status.stamped(told, self.watcher, self.now).as_json()
        return {"metadata": {"name": "all", "namespace": self.namespace}, "spec": {}, "status": written}
