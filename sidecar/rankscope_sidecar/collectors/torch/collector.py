"""PyTorch's profiler, driven through Kineto's on-demand protocol."""

import asyncio
import os
import shutil
import time
from typing import Any

from rankscope.manifest import RankSource
from rankscope.outcomes import Outcome
from rankscope.protocol import MAX_PROCESSES, CollectorResult, Plan, Problem, Trainer, trace_name
from rankscope.trace.glance import Glance, glance
from rankscope.wording import clip, count
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors.torch import process_roles
from rankscope_sidecar.collectors.torch.process_roles import Role, Subject
from rankscope_sidecar.collectors.torch.request import RequestOnOffer
from rankscope_sidecar.collectors.torch.request_state import Fate
from rankscope_sidecar.files import cleanup, disk_space, untrusted
from rankscope_sidecar.summary.runner import deliver_summaries
from rankscope_sidecar.upload import UploadError

_LOOK_EVERY = 0.1
_BYTES_PER_SECOND = 12e6  # of one rank, with no option on
_OPTION_FACTORS = {"stacks": 3.0, "shapes": 1.5, "memory": 1.5}
_SECONDS_PER_STEP = 1.0


def likely_bytes(plan: Plan, options: dict[str, Any], ranks: int) -> float:
    seconds = min(plan.steps * _SECONDS_PER_STEP, plan.seconds) if plan.steps else plan.seconds
    rate = _BYTES_PER_SECOND
    for option, factor in _OPTION_FACTORS.items():
        rate *= factor if options.get(option) else 1
    return ranks * seconds * rate


def _shortage(capture: Capture) -> str | None:
    processes = capture.kineto.state().processes
    ranks = sum(process.is_child for process in processes) or len(processes)
    folders = [endpoint.folder for endpoint in capture.kineto.endpoints.values()]
    if not folders:
        return None
    usage = min((shutil.disk_usage(place) for place in folders), key=lambda usage: usage.free)
    kept = sum(sum(untrusted.regular_files(place, cleanup.PREFIX).values()) for place in folders)
    needed = likely_bytes(capture.plan, capture.options, ranks)
    return disk_space.shortage(needed, usage.free, usage.total, kept, capture.plan.storage_limit)


def _glance_at(place: tuple[str, str]) -> Glance:
    with untrusted.open_regular(*place) as file:
        return glance(untrusted.chunks(file, os.fstat(file.fileno()).st_size))


class _Harvest:
    """Reads and uploads traces as they appear."""

    def __init__(self, capture: Capture, offer: RequestOnOffer) -> None:
        self._capture = capture
        self._offer = offer
        self.problems: list[Problem] = []
        self.handled: list[Subject] = []
        self.kept: list[Subject] = []
        self._turn = asyncio.Lock()

    def _file(self, subject: Subject) -> tuple[str, str]:
        return self._offer.file_of(subject, whole=subject.fate is Fate.WHOLE)

    async def read(self, subject: Subject) -> None:
        async with self._turn:
            try:
                subject.glance = await asyncio.to_thread(_glance_at, self._file(subject))
            except OSError as error:
                if subject.fate is Fate.WHOLE:
                    cause = error.strerror or error
                    self.problems.append(Problem(Outcome.UNREADABLE, f"The trace of {subject}: {cause}."))
            # One that surely is a rank does not wait for the slowest process of the pod.
            if subject.fate is Fate.WHOLE and subject.glance and subject.glance.training:
                await self.deliver(subject)

    async def deliver(self, subject: Subject) -> None:
        assert subject.glance
        self.handled.append(subject)
        place = self._file(subject)
        try:
            with untrusted.open_regular(*place) as file:
                await self._capture.deliver(
                    trace_name(subject.container, subject.pid),
                    file,
                    gzip=True,
                    container=subject.container,
                    pid=subject.pid,
                    damaged=not subject.glance.whole,
                )
        except (UploadError, OSError) as error:
            self.kept.append(subject)
            hours = cleanup.KEPT_SECONDS // 3600
            detail = f"The trace of {subject} was not uploaded: {clip(str(error), 300)} It stays at {'/'.join(place)}"
            self.problems.append(Problem(Outcome.UPLOAD_FAILED, f"{detail} for {hours} hours."))


async def _follow(capture: Capture, offer: RequestOnOffer, harvest: _Harvest) -> None:
    """Until every process has a fate, or the pod goes."""
    async with asyncio.TaskGroup() as reading:
        while True:
            now, terminating = time.time(), capture.terminating.is_set()
            for subject in offer.look(now):
                if subject.fate is Fate.WHOLE:
                    reading.create_task(harvest.read(subject))
            if (snapshot := offer.snapshot()) != capture.notes.get("processes"):
                capture.notes["processes"] = snapshot
                capture.save()
            settled = offer.is_settled(now)
            if settled or (not capture.plan.steps and now > capture.start + capture.plan.seconds):
                capture.window_closed(None)
            if settled or terminating:
                return
            await asyncio.sleep(_LOOK_EVERY)


def _trainer(subject: Subject, idle: bool) -> Trainer:
    seen = subject.glance or Glance()
    if seen.rank is not None:
        return Trainer(subject.container, subject.pid, idle, seen.rank, RankSource.TRACE, seen.world_size)
    rank, world_size = subject.environment
    source = None if rank is None else RankSource.ENVIRONMENT
    return Trainer(subject.container, subject.pid, idle, rank, source, world_size)


async def collect(capture: Capture) -> CollectorResult:
    earlier = capture.notes.get("processes", [])
    if not earlier and (cause := _shortage(capture)):
        return capture.failed(Outcome.NO_SPACE, cause)

    with RequestOnOffer(capture.kineto.endpoints, capture.plan, capture.options, capture.start, earlier) as offer:
        harvest = _Harvest(capture, offer)
        await _follow(capture, offer, harvest)

    everyone = sorted(offer.subjects.values(), key=lambda subject: (subject.container, subject.pid))
    for subject in everyone:
        subject.fate = subject.fate or Fate.GONE  # the pod is going
        if subject.fate is Fate.GONE:
            await harvest.read(subject)  # it may have written a part
    role = {str(subject): process_roles.role(subject, everyone) for subject in everyone}
    ranks = [subject for subject in everyone if role[str(subject)] is Role.RANK]
    for subject in sorted(ranks, key=lambda subject: subject.fate is not Fate.WHOLE):
        if subject not in harvest.handled:
            await harvest.deliver(subject)

    traces = {trace_name(rank.container, rank.pid): offer.file_of(rank, rank.fate is Fate.WHOLE) for rank in ranks}
    unsummarised = await deliver_summaries(capture, traces)

    for subject in everyone:
        # The draft of a capture that still runs tells the exit guard that there is one.
        if subject not in harvest.kept and subject.fate is not Fate.STUCK:
            capture.spent += [offer.file_of(subject, whole=True), offer.file_of(subject, whole=False)]
    trainers = [subject for subject in everyone if role[str(subject)] is not Role.HELPER]
    problems = harvest.problems + process_roles.losses(everyone)
    for subject in everyone:
        if subject.fate is Fate.WHOLE and subject.glance and not subject.glance.operators and (ranks or offer.spared):
            offer.learn(subject)
    if offer.spared and not ranks:
        detail = f"{count(len(offer.spared), 'child process')} went unasked, for fear of crashing a loader's worker."
        problems.insert(0, Problem(Outcome.INCOMPLETE, f"{detail} If they are the ranks, the next capture asks them."))
    if capture.plan.steps and (ends := [rank.glance.ended for rank in ranks if rank.glance and rank.glance.ended]):
        capture.window_closed(max(ends))
    return CollectorResult(
        capture.collector,
        problems=problems[:64],
        warnings=process_roles.warnings(ranks, capture.plan, capture.start) + unsummarised,
        trainers=[_trainer(subject, role[str(subject)] is Role.IDLE) for subject in trainers][:MAX_PROCESSES],
        ended_in_window=any(map(offer.ended_in_window, trainers)),
    )
