"""A job of several processes and pods, from what their probes would say to the watch's status. It takes no time."""

import asyncio
import random
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median_low
from types import SimpleNamespace

from rankscope.api.watch import WatchSpec, WatchStatus
from rankscope.records.step_marks import StepMarks
from rankscope.watch.members import Member
from rankscope.watch.status import stamped, status_of
from rankscope.watch.watcher import Watcher
from rankscope_sidecar.probes.server import ProbeServer
from rankscope_sidecar.probes.status import Goodbye, ProbeStatus, Sight
from rankscope_sidecar.watch import watching
from tests.unit.core.watch.lives import FORWARD, JOB, MODULE, START, of_the_loop

C10D = "torch/distributed/distributed_c10d.py"


@dataclass(frozen=True)
class Act:
    stack: tuple
    no_grad: bool = False
    is_busy: bool = False
    loops: int = 1
    waits_for: str | None = None
    source: int | None = None  # of a broadcast


LEARNS = Act(FORWARD, is_busy=True)
GATHERS = Act(of_the_loop(5, f"{C10D}:all_gather"))
GATHERS_IN_A_LAYER = Act(of_the_loop(10, MODULE, "forward", f"{C10D}:all_gather"))
TOKENISES = Act(of_the_loop(6, "tokenise"), is_busy=True)
BACKWARD = Act(of_the_loop(11, "torch/autograd/__init__.py:backward"))
GENERATES = Act(of_the_loop(4, "answer", MODULE, "forward"), no_grad=True, is_busy=True, loops=2)
SCORES = Act(of_the_loop(6, "judge", MODULE, "forward"), no_grad=True, is_busy=True)
STUCK_IN_GENERATION = Act(of_the_loop(4, "answer", "call_a_tool"), loops=2)
PUSHES = Act(of_the_loop(40, "push"))
BROADCASTS = Act(of_the_loop(40, "push", f"{C10D}:broadcast"), loops=2, source=0)
RECEIVES_FROM_EACH = Act(of_the_loop(5, f"{C10D}:broadcast"), loops=2, source=3)
TAKES_FROM_A_QUEUE = Act(of_the_loop(5, "multiprocessing/queues.py:get"))
FILLS_A_QUEUE = Act(of_the_loop(7, "multiprocessing/queues.py:put"))
HAS_NO_TASK = Act(of_the_loop(1, "ray/_private/worker.py:main_loop"), waits_for="requests")


@dataclass(eq=False)
class Process:
    pod: str
    facts: dict
    act: Act = GATHERS
    steps: int = 0
    told: int = 0
    ends: deque = field(default_factory=lambda: deque(maxlen=33))
    due: float = 0
    cpu: float = 0
    sign_at: float = 0
    asked_at: float = 0
    first_step_at: float = 0
    source: str = "optimizer"
    status: ProbeStatus | None = None
    marks: Callable[[float], StepMarks] = lambda seconds: StepMarks(seconds, None, 0.01, None)


class _Probes(ProbeServer):
    def __init__(self):
        super().__init__({"main": "/nowhere"})
        self.alive = {}

    def statuses(self, container):
        return self.alive


class Job:
    def __init__(self, monkeypatch, **parts):
        """`parts` has each pod's replicated job, by its name."""
        self.now, self.processes, self.status, self.incidents = START, [], WatchStatus(), {}
        self._dice, self._looked, self._pid, self._pods = random.Random(1), START, 0, {}
        monkeypatch.setattr(watching, "time", SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now))
        self.watcher = Watcher("uid", WatchSpec(captures_per_day=0), WatchStatus(), START, START)
        facts = {"created": START, "started": START, "running_since": START}
        self.watcher.set_members([Member(pod, JOB, pod, part=part, **facts) for pod, part in parts.items()], START)
        for pod in parts:
            self._pods[pod] = self._sidecar(pod)
            self.watcher.set_connected(pod, True)

    def _sidecar(self, pod):
        async def send(pulse):
            self.watcher.heard(pod, pulse, self.now)
            return True

        probes = _Probes()
        channel = SimpleNamespace(send=send, clock=SimpleNamespace(seconds=0))
        return watching.Watching(channel, probes, lambda: False), probes

    def starts(self, pod, rank, size, trains=False, source="optimizer", **facts):
        self._pid += 1
        facts |= {"pid": self._pid, "born": self.now, "started": self.now, "has_optimizer": trains}
        facts["group_rank"] = None if rank is None else (rank, size)
        self.processes.append(process := Process(pod, facts, sign_at=self.now, source=source))
        return process

    def ends(self, process, **goodbye):
        self._report(process, ending=Goodbye(**goodbye))
        sidecar, probes = self._pods[process.pod]
        sidecar.lost("main", probes.alive.pop(process.status.pid))
        self.processes.remove(process)

    def passes(self, seconds, *acts):
        """`acts` are pairs of processes and what they do from now on."""
        for processes, act in acts:
            for process in processes:
                process.act, process.sign_at = act, self.now if act is not process.act else process.sign_at
        end = self.now + seconds
        while self.now < end:
            self.now = min(end, self.now + 0.1)
            for process in self.processes:
                if self.now >= process.due:
                    process.due = self.now + self._dice.uniform(0.8, 1.2)
                    self._report(process)
            if self.now - self._looked >= 1:
                self._look()

    def steps(self, processes, count=1, seconds=0.2):
        for _ in range(count):
            if seconds:
                self.passes(seconds, (processes, LEARNS))
            for process in processes:
                process.steps += 1
                process.ends.append(self.now)
                process.first_step_at, process.sign_at = process.first_step_at or self.now, self.now

    def _report(self, process, **more):
        act, ends = process.act, list(process.ends)
        process.cpu += act.is_busy
        process.sign_at = self.now if act.is_busy else process.sign_at
        if gaps := [later - earlier for earlier, later in pairwise(ends)]:
            new = gaps[len(gaps) - min(process.steps - process.told, len(gaps)) :]
            more |= {"step_seconds": median_low(gaps), "plain_seconds": median_low(gaps) if len(gaps) > 3 else 0}
            more |= {"new_steps": tuple(map(process.marks, new))}
        if ends:
            more |= {"step_source": process.source, "step": process.steps, "step_at": ends[-1]}
        loops = {"loops": act.loops, "inner_loops": act.loops - 1}
        sample = Sight(self.now, act.stack, 1, cpu_seconds=process.cpu, source=act.source, **loops)
        is_held_up = act in (GATHERS, BACKWARD) and self.now - process.sign_at > 1.5
        process.status = status = ProbeStatus(
            1,
            sample=sample,
            sending=None if act.source is None else sample,
            no_grad_at=process.asked_at,
            sign_at=process.sign_at,
            first_step_at=process.first_step_at,
            blocked_on="peers" if is_held_up else None,
            waits_for=act.waits_for,
            **process.facts,
            **more,
        )
        process.told, process.asked_at = process.steps, self.now if act.no_grad else 0
        sidecar, probes = self._pods[process.pod]
        probes.alive[status.pid] = status
        sidecar.heard("main", status)

    def _look(self):
        self._looked = self.now
        for uid, order in self.watcher.orders(self.now):
            self._pods[uid][0].take(order)
        for sidecar, probes in self._pods.values():
            asyncio.run(sidecar._send(probes.trainers()))
        self.watcher.look(self.now)
        self.incidents |= {case.incident.id: case.incident for case in self.watcher.cases}

    @property
    def listed(self):
        return stamped(status_of(self.watcher, self.status, 1, self.now), self.watcher, self.now).jobs[0]

    @property
    def types(self):
        return [incident.type for incident in self.incidents.values()]
