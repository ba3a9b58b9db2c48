"""PyTorch's profiler: ask the trainers, and deliver what they write."""

import asyncio
import os
import time
from typing import Any

import msgspec

from rankscope.messages.problems import warning_fields
from rankscope.messages.text import Text
from rankscope.messages.wording import clip, count, some
from rankscope.records.outcomes import Outcome
from rankscope.records.probe_evidence import ProcessEvidence
from rankscope.records.protocol import (
    MAX_PROCESSES,
    SAMPLES_COLLECTOR,
    CollectorResult,
    Plan,
    Problem,
    Trainer,
    trace_name,
)
from rankscope.storage.manifest import RankSource
from rankscope.trace.scan import TraceScan, scan
from rankscope_sidecar import trainers
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors.torch import caveats, hang, process_roles
from rankscope_sidecar.collectors.torch.asking import Asking
from rankscope_sidecar.collectors.torch.probe_evidence import EvidenceFile
from rankscope_sidecar.collectors.torch.process_roles import Role, TracedProcess
from rankscope_sidecar.collectors.torch.request import ProfileRequest
from rankscope_sidecar.collectors.torch.request_state import RequestResult, last_offer
from rankscope_sidecar.files import cleanup, untrusted
from rankscope_sidecar.files.disk_space import Disk
from rankscope_sidecar.files.untrusted import SharedFile
from rankscope_sidecar.summary.runner import deliver_summaries
from rankscope_sidecar.upload import UploadError

_POLL_SECONDS = 0.1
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
    processes = trainers.state(capture.kineto, capture.probes).processes
    ranks = sum(process.is_child for process in processes) or len(processes)
    folders = [endpoint.folder for endpoint in capture.kineto.endpoints.values()]
    if not folders:
        return None
    return Disk.under(folders, capture.plan.storage_limit).shortage(likely_bytes(capture.plan, capture.options, ranks))


def _scan_file(place: SharedFile) -> TraceScan:
    with untrusted.open_regular(*place) as file:
        return scan(untrusted.chunks(file, os.fstat(file.fileno()).st_size))


def _name(process: TracedProcess) -> str:
    return trace_name(process.container, process.pid, bool(process.scan and process.scan.is_of_xla))


class _Delivery:
    """Reads and uploads traces as they appear."""

    def __init__(self, capture: Capture, request: ProfileRequest) -> None:
        self._capture = capture
        self._request = request
        self.problems: list[Problem] = []
        self.handled: list[TracedProcess] = []
        self.kept: list[TracedProcess] = []
        self._lock = asyncio.Lock()

    def _file(self, process: TracedProcess) -> SharedFile:
        return self._request.file_of(process, whole=process.result is RequestResult.WHOLE)

    async def read(self, process: TracedProcess) -> None:
        async with self._lock:
            try:
                process.scan = await asyncio.to_thread(_scan_file, self._file(process))
            except OSError as error:
                if process.result is RequestResult.WHOLE:
                    cause = error.strerror or error
                    self._keep(process, Outcome.UNREADABLE, f"The trace of {process}: {cause}.")
            # One that surely is a rank does not wait for the slowest process of the pod.
            seen = process.scan
            if (
                process.result is RequestResult.WHOLE
                and seen
                and (seen.training or (process.surely_trains and seen.operators))
            ):
                await self.deliver(process)

    async def deliver(self, process: TracedProcess) -> None:
        assert process.scan
        self.handled.append(process)
        place = self._file(process)
        try:
            with untrusted.open_regular(*place) as file:
                await self._capture.deliver(
                    _name(process),
                    file,
                    gzip=not process.scan.is_of_xla,  # which xprof would not open
                    container=process.container,
                    pid=process.pid,
                    damaged=not process.scan.whole,
                    method=process.probe.method if process.probe else "daemon",
                )
        except (UploadError, OSError) as error:
            detail = f"The trace of {process} was not uploaded: {clip(str(error), 300)}"
            self._keep(process, Outcome.UPLOAD_FAILED, detail)

    async def deliver_samples(self, evidence: ProcessEvidence) -> None:
        container, pid, body = evidence.container, evidence.pid, msgspec.json.encode(evidence)
        try:
            await self._capture.deliver_bytes(
                f"{container}-{pid}.samples.json", body, collector=SAMPLES_COLLECTOR, container=container, pid=pid
            )
        except UploadError as error:
            self.problems.append(Problem(Outcome.UPLOAD_FAILED, f"The samples were not uploaded: {error}"))

    def _keep(self, process: TracedProcess, outcome: Outcome, detail: str) -> None:
        self.kept.append(process)
        path, hours = "/".join(self._file(process)), cleanup.KEPT_SECONDS // 3600
        self.problems.append(Problem(outcome, f"{detail} It stays at {path} for {hours} hours."))


async def _follow(capture: Capture, asking: Asking, delivery: _Delivery) -> None:
    """Until every process has a result, or the pod goes."""
    async with asyncio.TaskGroup() as reading:
        while True:
            now, terminating = time.time(), capture.terminating.is_set()
            for process in asking.look(now):
                if process.result is RequestResult.WHOLE:
                    reading.create_task(delivery.read(process))
            if (known := asking.checkpoint()) != capture.notes.get("processes"):
                capture.notes["processes"] = known
                capture.save()
            settled = asking.is_settled(now)
            if settled or asking.has_closed(now):
                capture.window_closed(None)
            if settled or terminating:
                return
            await asyncio.sleep(_POLL_SECONDS)


def _with_its_role(trainer: Trainer, capture: Capture) -> Trainer:
    key = trainer.container, trainer.pid
    return msgspec.structs.replace(
        trainer, role=capture.probes.cast.role_of(*key), axes=capture.probes.cast.axes_of(*key)
    )


def _trainer(process: TracedProcess, idle: bool) -> Trainer:
    seen = process.scan or TraceScan()
    if (notes := process.probe) and notes.rank not in (None, seen.rank):
        return Trainer(process.container, process.pid, idle, notes.rank, notes.rank_source, notes.world_size)
    if seen.rank is not None:
        return Trainer(process.container, process.pid, idle, seen.rank, RankSource.TRACE, seen.world_size)
    rank, world_size = process.environment
    source = None if rank is None else RankSource.ENVIRONMENT
    return Trainer(process.container, process.pid, idle, rank, source, world_size)


def _evidence(capture: Capture, asking: Asking, processes: list[TracedProcess]) -> EvidenceFile:
    file = EvidenceFile()
    for process in processes:
        if process.probe and (evidence := asking.orders.evidence_of(process)).opened:
            if status := capture.probes.statuses(process.container).get(process.pid):
                evidence = msgspec.structs.replace(evidence, gpu=status.gpu, health=status.health)
            process.probe.no_kernels = evidence.no_kernels
            file.add(
                msgspec.structs.replace(evidence, role=capture.probes.cast.role_of(process.container, process.pid))
            )
    return file


async def collect(capture: Capture) -> CollectorResult:
    earlier = capture.notes.get("processes", [])
    if not earlier and await hang.is_stuck(capture):  # a profiler would find nothing, and may hang on a GPU
        capture.window_closed(None)
        return await hang.collect(capture)
    if not earlier and (cause := _shortage(capture)):
        return capture.failed(Outcome.NO_SPACE, cause)

    late_seconds = time.time() - last_offer(capture.plan, capture.start, 1)
    if not earlier and late_seconds > 0 and trainers.state(capture.kineto, capture.probes).processes:
        return capture.failed(Outcome.MISSED_WINDOW, f"The plan came {late_seconds:.1f} s too late for the trainers.")

    with Asking(capture, earlier) as asking:
        delivery = _Delivery(capture, asking.request)
        await _follow(capture, asking, delivery)

    everyone, request = asking.everyone, asking.request
    for process in everyone:
        process.result = process.result or RequestResult.GONE  # the pod is going
        if process.result is RequestResult.GONE:
            await delivery.read(process)  # it may have written a part
        elif process.probe and process.probe.cut == "exit" and process.scan and not process.scan.operators:
            process.result = RequestResult.GONE  # it was not idle: it ended as the window opened
    role = {str(process): process_roles.role(process, everyone) for process in everyone}
    ranks = [process for process in everyone if role[str(process)] is Role.RANK]
    for process in sorted(ranks, key=lambda process: process.result is not RequestResult.WHOLE):
        if process not in delivery.handled:
            await delivery.deliver(process)

    sampled = [process for process in everyone if role[str(process)] is Role.SAMPLED]
    for process in sampled:
        await delivery.deliver_samples(asking.orders.evidence_of(process))

    traces = {_name(rank): request.file_of(rank, rank.result is RequestResult.WHOLE) for rank in ranks}
    holders = [process for process in everyone if role[str(process)] is not Role.HELPER]
    evidence = await asyncio.to_thread(_evidence, capture, asking, holders)
    cast = capture.probes.cast
    stepping = [rank for rank in ranks if not cast.is_beside_the_trainers(rank.container, rank.pid)]
    warnings: list[Text | str] = [
        *caveats.of_the_sampled(sampled),
        *caveats.warnings(stepping, capture.plan, capture.start),
    ]
    warnings += [*await evidence.deliver(capture), *await deliver_summaries(capture, traces)]

    for process in everyone:
        # The .tmp trace of a capture that still runs tells the exit guard that there is one.
        if process not in delivery.kept and process.result is not RequestResult.STUCK:
            capture.spent += [request.file_of(process, whole=True), request.file_of(process, whole=False)]
        capture.spent += asking.orders.journals_of(process)
    problems = delivery.problems + process_roles.losses(everyone)
    for process in everyone:
        if (
            process.result is RequestResult.WHOLE
            and process.scan
            and not process.scan.operators
            and (ranks or request.spared)
        ):
            request.learn(process)
    if request.unprobed:
        detail = f"{count(len(request.unprobed), 'process')} without the probe went unasked"
        problems.insert(0, Problem(Outcome.NOT_PREPARED, f"{detail}: nothing could bound an automatic capture there."))
    if request.spared and not ranks:
        detail = f"{count(len(request.spared), 'child process')} went unasked, for fear of crashing a loader's worker."
        problems.insert(0, Problem(Outcome.INCOMPLETE, f"{detail} If they are the ranks, the next capture asks them."))
    ended = [
        process for process in everyone if asking.ended_in_window(process) and (process in holders or not process.probe)
    ]
    if without_probe := [process for process in ended if not process.probe]:
        warnings.insert(0, f"Process {some(without_probe)} ended inside the window, without the probe.")
    if closes := [
        process.probe.closed for process in holders if process.probe and process.probe.opened and process.probe.closed
    ]:
        capture.window_closed(max(closes))
    elif capture.plan.steps and (ends := [rank.scan.ended for rank in ranks if rank.scan and rank.scan.ended]):
        capture.window_closed(max(ends))
    if await hang.has_got_stuck(capture, ran_nothing=not ranks and not sampled):
        if not ranks:
            return await hang.collect(capture)
        capture.other_results.append(await hang.collect(capture))
    return CollectorResult(
        capture.collector,
        problems=problems[:64],
        **warning_fields(warnings),
        trainers=[_with_its_role(_trainer(process, role[str(process)] is Role.IDLE), capture) for process in holders][
            :MAX_PROCESSES
        ],
        ended_in_window=bool(ended),
        data=evidence.figures,
        opened=min(
            (process.probe.opened for process in holders if process.probe and process.probe.opened), default=None
        ),
    )
