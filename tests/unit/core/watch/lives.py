"""A job's life, from what its probe would say to what the bucket holds. Time is passed in, so it takes none."""

import asyncio
import json
import random
from collections import defaultdict, deque
from dataclasses import replace
from itertools import pairwise
from statistics import median_low

from msgspec.structs import replace as changed

from rankscope.api.job_report import Price
from rankscope.api.watch import JobName, WatchSpec, WatchStatus
from rankscope.cluster.fates import ContainerExit
from rankscope.records.frame import Frame
from rankscope.records.pulses import Ending
from rankscope.records.step_marks import StepMarks
from rankscope.storage.store import ReadDenied
from rankscope.watch.job_keeper import JobKeeper
from rankscope.watch.members import Member
from rankscope.watch.status import stamped, status_of
from rankscope.watch.watcher import Watcher
from rankscope_sidecar.probes.status import Goodbye, ProbeStatus, Sight
from rankscope_sidecar.watch import progress
from rankscope_sidecar.watch.history import StepHistory
from rankscope_sidecar.watch.phases.pod import PodPhases

START = 1.8e9  # a Friday
JOB = JobName(kind="Job", name="train")
SITE = "/usr/lib/python3.11/site-packages"


def of_the_loop(line, *inside):
    """`inside` has the job's own functions by name, and libraries' as "file:function"."""
    frames = [Frame("<module>", "/app/train.py", 99), Frame("main", "/app/train.py", line)]
    for name in inside:
        file, _, function = name.rpartition(":")
        frames.append(Frame(function, f"{SITE}/{file}" if file else "/app/train.py", len(function)))
    return tuple(frames)


MODULE = "torch/nn/modules/module.py:_call_impl"
SETS_UP = of_the_loop(1, "read_index")
FORWARD = of_the_loop(10, MODULE, "forward")
COMPILES = of_the_loop(10, "torch/_dynamo/convert_frame.py:_compile")
LOOKS = of_the_loop(20, "look")
KEEPS = of_the_loop(30, "keep")


class Bucket:
    namespace, price = "ml", Price(gpu_hour=2)

    def __init__(self):
        self.files, self.created_at, self.is_away = {}, START, False

    async def created(self, job):
        return self.created_at

    async def store_job(self, folder, files):
        assert not self.is_away
        self.files |= {(folder, name): body for name, (body, _) in files.items()}
        return f"s3://bucket/{folder}/"

    async def read_job(self, folder, name):
        assert not self.is_away
        return self.files.get((folder, name))


class Life:
    """One pod of eight GPUs. `truth` has the seconds that each part really took."""

    def __init__(self, seed=0, every=1.0):
        self.now, self.truth, self.bucket, self.status = START, defaultdict(float), Bucket(), WatchStatus()
        self.member = Member("pod-0", JOB, "pod-0", created=START)
        self.incidents, self.gpu, self.is_controlled = {}, None, True
        self._dice, self._every, self._due, self._pid, self._process = random.Random(seed), every, START, 0, None
        self._loop = asyncio.new_event_loop()
        self._new_sidecar()
        self.fail_over()

    def close(self):
        self._loop.close()

    def _new_sidecar(self):
        self._phases, self._history, self._endings = PodPhases(), StepHistory(), []

    def fail_over(self):
        stored = WatchStatus.model_validate(self.status.as_json())
        self.watcher = Watcher("uid", WatchSpec(captures_per_day=0), stored, START, self.now)
        self._keeper = JobKeeper(self.watcher, self.bucket, bool(stored.jobs), lambda: self.now)
        self._after, self._is_listed, self.is_controlled = None, False, True
        return self

    def _set_member(self, member):
        self.member, self._is_listed = member, False

    def runs(self, gpus=8):
        self._set_member(replace(self.member, started=self.now, running_since=self.now, gpus=gpus))
        return self.starts_a_rank()

    def gets_a_new_pod(self):
        self._set_member(Member(name := f"pod-{self._pid}", JOB, name, created=self.now))
        self._new_sidecar()
        return self

    def starts_a_rank(self, ago=0):
        self._pid += 1
        self._process = ProbeStatus(
            1, self._pid, born=self.now, started=self.now - ago, group_rank=(0, 1), has_optimizer=True
        )
        self._ends, self._told, self._points, self._cpu, self._written = deque(maxlen=33), 0, [], 0, 0
        self._states = {}
        self._steps, self._first_step_at, self._no_grad_at, self._unsaved = 0, 0, 0, 0
        return self

    def does(self, part, seconds, stack=(), no_grad=False, idle=False, writes=0, has_work=None):
        """`writes` is in bytes a second."""
        self.truth[part] += seconds
        end = self.now + seconds
        while self.now < end:
            until = min(end, max(self._due, self.now))
            if self._process:
                self._cpu += 0 if idle else until - self.now
                self._written += int(writes * (until - self.now))
            self.now = until
            if self.now >= self._due:
                self._due = self.now + self._every * self._dice.uniform(0.8, 1.2)
                if self._process:
                    self._report(Sight(self.now, stack, 1, False, False, has_work, self._cpu, self._written))
                    self._no_grad_at = self.now if no_grad else 0
                self._look()
        return self

    def trains(self, steps, seconds=0.25, also=None):
        """`also` is a stack and its seconds in each step."""
        for _ in range(steps):
            began = self.now
            if also:
                self.does("Training", also[1], also[0], idle=True, has_work=also[2] if also[2:] else None)
            self.does("Training", seconds * self._dice.gauss(1, 0.02), FORWARD, has_work=self.gpu and True)
            self._ends.append(self.now)
            self._steps, self._unsaved = self._steps + 1, self._unsaved + self.now - began
            self._first_step_at = self._first_step_at or self.now
        return self

    def forgets_steps_before(self, moment):
        self._history._steps = deque(self._history.after(moment))

    def begins(self, stack, **facts):
        self._points.append(Sight(self.now, stack, 1, **facts))
        return self

    def takes_its_state(self, stack, **facts):
        self._states.setdefault(stack, Sight(self.now, stack, 1, **facts))
        return self

    def saves(self, seconds, is_whole=True):
        self.begins((*KEEPS, Frame("save", f"{SITE}/torch/serialization.py", 1)), is_save=True)
        self._unsaved *= not is_whole
        return self.does("Checkpointing", seconds, KEEPS)

    def ends(self, goodbye=None, is_resumed=True):
        """With no goodbye it is killed."""
        if goodbye:
            self._report(None, ending=goodbye)
        has_failed = goodbye != Goodbye()
        if has_failed and is_resumed:
            self.truth["Training"] -= self._unsaved
            self.truth["Redone"] += self._unsaved
        self._phases.lost("main", self._pid, self.now)
        self._history.forget("main", self._pid)
        facts = {"was_killed": goodbye is None, "exception": goodbye.exception if goodbye else ""}
        self._endings = [Ending(self.now, "main", self._pid, 0, born=self._process.born, **facts)]
        self._process = None
        self._look()
        return self

    def exits(self, code=0):
        exits = {"main": ContainerExit(self.now, code, started=self.member.running_since)}
        self._set_member(replace(self.member, running_since=None, exits=exits, gpus=0))
        return self

    def _report(self, sample, **more):
        ends, status = list(self._ends), self._process
        gaps = [later - earlier for earlier, later in pairwise(ends)]
        if ends:
            new = gaps[len(gaps) - min(self._steps - self._told, len(gaps)) :]
            more |= {"step_source": "optimizer", "step": self._steps, "step_at": ends[-1]}
            more |= {"first_step_at": self._first_step_at, "step_seconds": median_low(gaps) if gaps else None}
            more |= {"plain_seconds": median_low(gaps) if len(gaps) > 3 else 0}
            more |= {"new_steps": tuple(StepMarks(gap, None, None, None) for gap in new)}
        sign_at = (
            ends[-1] if ends and sample and sample.cpu_seconds == (status.sample or sample).cpu_seconds else self.now
        )
        more |= {"sign_at": max(sign_at, status.sign_at), "no_grad_at": self._no_grad_at, "gpu": self.gpu}
        self._process = changed(
            status, sample=sample, turning_points=tuple(self._points), taken_states=tuple(self._states.values()), **more
        )
        self._told, self._points, self._states = self._steps, [], {}
        self._history.add("main", self._process, False)
        self._phases.heard("main", self._process, self.now, False)

    def _look(self):
        watcher, now, phases, uid = self.watcher, self.now, self._phases, self.member.uid
        if not self.is_controlled:
            return
        if not self._is_listed:
            watcher.set_members([self.member] if self.member.created else [], now)
            watcher.set_connected(uid, self.member.running_since is not None)
            self._is_listed = True
        for _, order in watcher.orders(now):
            self._after = order.steps_after
            phases.tell_again(now)
        if self.member.running_since:
            steps = [] if self._after is None else self._history.after(self._after)
            self._after = steps[-1].end if steps else self._after
            told = {"spans": phases.unsent(), "going_on": phases.going_on(now), "sampled": phases.take_lines(now)}
            pulse = progress.pulse_of([self._process] if self._process else [], 0, 0)
            watcher.heard(
                uid, changed(pulse, steps=steps, endings=self._endings, usual_wait=phases.usual_wait, **told), now
            )
            self._endings = []
            phases.sent()
        watcher.look(now)
        for case in watcher.cases:
            case.is_stored = True
            case.incident = case.incident.model_copy(update={"announced": case.stage or case.incident.announced})
            self.incidents[case.incident.id] = case.incident
        for job in watcher.jobs.values():
            if self._keeper.is_due(job, now):
                self._loop.run_until_complete(asyncio.wait([self._loop.create_task(self._keep(job))]))

    async def _keep(self, job):
        try:
            await self._keeper.keep(job)
        except AssertionError:
            assert self.bucket.is_away
        except ReadDenied:
            pass

    @property
    def listed(self):
        self.status = stamped(status_of(self.watcher, self.status, 1, self.now), self.watcher, self.now)
        [job] = self.status.jobs
        return job

    @property
    def reports(self):
        return [json.loads(body) for (_, name), body in self.bucket.files.items() if name == "job.json"]

    def finishes(self):
        """Returns its job.json."""
        self.ends(Goodbye()).exits().does("after", 20)
        del self.truth["after"]
        return self.reports[-1]
