"""Nsight Systems. The wrapper in the trainer's container runs it; nsys.sh lists the files that the two exchange."""

import re
import time
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from rankscope import names
from rankscope.messages import about_collectors
from rankscope.messages.problems import problem_of
from rankscope.messages.text import Text
from rankscope.messages.wording import clip, redact
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import MAX_PROCESSES, RANK_SUMMARY, CollectorResult, Problem, Trainer
from rankscope.storage.manifest import RankSource
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.files import cleanup, untrusted
from rankscope_sidecar.files.disk_space import Disk
from rankscope_sidecar.pacing import Pace
from rankscope_sidecar.summary.runner import Summarised, attach, memory_cap, summaries_of
from rankscope_sidecar.upload import UploadError

_POLL_SECONDS = 0.1
_ANSWER_SECONDS = 60.0
_WRITING_SECONDS = 900.0
_EXPORT_SECONDS = 300.0
_BYTES_PER_SECOND = 20e6  # a guess, for the raw data and the report together
_ANSWERS = ("started", "closed", "done", "log", "no-metrics", "exported", "sqlite")
_NOT_READY = {
    "missing": problem_of(
        Outcome.NOT_PREPARED,
        "nsys is not on the trainer's PATH, so the command runs without it.",
        about_collectors.ADD_TO_THE_IMAGE(),
    ),
    "refused": Problem(
        Outcome.PROFILER_FAILED,
        f"nsys launch failed, so the command runs without it. Its error is at the top of the trainer's log; check "
        f"{names.NSYS_TRACE_ANNOTATION} and create the pod again.",
    ),
    "notmp": problem_of(
        Outcome.NOT_PREPARED,
        "nsys launch failed, so the command runs without it. nsys must write its settings to /tmp, which is read-only. "
        "Mount an emptyDir there.",
        about_collectors.CREATE_THE_POD_AGAIN(),
    ),
    "died": problem_of(
        Outcome.PROFILER_FAILED,
        "nsys has ended, and cannot attach to the trainer again.",
        about_collectors.CREATE_THE_POD_AGAIN(),
    ),
}


class _Failure(Exception):
    def __init__(self, outcome: Outcome, detail: Text | str) -> None:
        self.problem = problem_of(outcome, detail)


@dataclass(frozen=True)
class Launch:
    state: str
    trace: str
    memory: bool
    rank: int | None
    world_size: int | None

    @classmethod
    def parse(cls, text: str | None) -> "Launch | None":
        found = re.match(r"(\w+) (\S{1,600}) (true|false) (?:(\d{1,7})|\S*) (\d{1,7}\b)?", text or "", re.ASCII)
        if not found:
            return None
        rank, world_size = (int(number) if number else None for number in (found[4], found[5]))
        return cls(found[1], found[2], found[3] == "true", rank, world_size)


def differences(launch: Launch, options: dict[str, Any]) -> list[str]:
    """Where the session asks for something else than was fixed at launch."""
    found, again = [], "and create the pod again."
    if (trace := options.get("trace")) and set(trace) != set(launch.trace.split(",")):
        wanted = ",".join(trace)
        found.append(f"nsys traced {launch.trace}, not {wanted}. Set {names.NSYS_TRACE_ANNOTATION} to that, {again}")
    if options.get("cudaMemoryUsage") not in (None, launch.memory):
        was, wanted = ("with", names.DISABLED) if launch.memory else ("without", names.ENABLED)
        found.append(f"nsys ran {was} CUDA memory usage. Set {names.NSYS_MEMORY_ANNOTATION}: {wanted}, {again}")
    return found


class _Exchange:
    """One run's request to the wrapper, and its answers."""

    def __init__(self, capture: Capture, place: str) -> None:
        self._capture, self._place, self._pace = capture, place, Pace(capture)
        self.id = cleanup.stem(capture.plan.run)

    def answer(self, kind: str) -> str | None:
        text = untrusted.read_text(self._place, f"{self.id}.{kind}")
        return text and clip(" ".join(redact(text)[-2000:].split()[-60:]), 300)

    async def _await(self, kinds: tuple[str, ...], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while all(self.answer(kind) is None for kind in kinds):
            if self._pace.ending or time.monotonic() > deadline:
                return False
            await self._pace.wait(_POLL_SECONDS)
        return True

    async def launch(self) -> Launch:
        await self._pace.until_start()
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not (launch := Launch.parse(untrusted.read_text(self._place, "launch"))):
            if self._pace.ending or time.monotonic() > deadline:
                raise _Failure(Outcome.NOT_RUNNING, "The container that nsys wraps has not started its command.")
            await self._pace.wait(_POLL_SECONDS)
        return launch

    def ask(self) -> None:
        plan, options = self._capture.plan, self._capture.options
        cleanup.sweep(self._place, time.time())
        disk = Disk.under([self._place], plan.storage_limit)
        if cause := disk.shortage(plan.timed_seconds * _BYTES_PER_SECOND):
            raise _Failure(Outcome.NO_SPACE, f"nsys was not started. {cause}")
        # These counters belong to the node, and only one session can hold them.
        metrics = [plan.leads_node and options.get(key) for key in ("gpuMetrics", "nicMetrics")]
        flags = " ".join("true" if flag else "false" for flag in (*metrics, options.get("cpuSampling")))
        caps = f"{memory_cap() >> 10} {disk.room // 2 >> 10}"  # the rest of the room is for the report
        untrusted.put(self._place, "request", f"{self.id} {plan.timed_seconds:g} {flags} {caps}\n")
        self._capture.notes["asked"] = True
        self._capture.save()

    async def follow(self) -> None:
        """Until the report is whole."""
        if await self._await(("started", "done"), _ANSWER_SECONDS):
            await self._await(("closed", "done"), self._capture.plan.timed_seconds + _ANSWER_SECONDS)
        self._pace.close_window()
        if self.answer("closed") is not None:
            await self._await(("done",), _WRITING_SECONDS)
        if (failed := self.answer("done")) is None:
            untrusted.remove(self._place, "request")
            untrusted.put(self._place, f"{self.id}.stop", "")
            if self._pace.ending:
                raise _Failure(Outcome.POD_GONE, about_collectors.ENDED_BEFORE(event="nsys had written its report"))
            step = "start" if self.answer("started") is None else "stop"
            raise _Failure(Outcome.TIMED_OUT, f"nsys {step} did not return, or the trainer's container ended.")
        if failed == "secrets":
            raise _Failure(
                Outcome.NOT_PREPARED,
                f"nsys was not started: this release cannot leave the environment out of its report, which would hold "
                f"{self.answer('log')}. Use an nsys that has --discard-environment, or mount those secrets as files. "
                "To store them all the same, set RANKSCOPE_NSYS_KEEP_ENVIRONMENT=1 in the container.",
            )
        if failed:
            raise _Failure(Outcome.PROFILER_FAILED, f"nsys {failed} failed: {self.answer('log')}")

    async def summaries(self) -> list[Summarised] | str:
        """Of each process that trains. Or why there are none, as the end of a sentence."""
        if not await self._await(("exported",), _EXPORT_SECONDS):
            return "the job ended before it was exported." if self._pace.ending else "its export took too long."
        if (failed := self.answer("exported")) == "memory":
            return f"to export it takes {2 * memory_cap() >> 20} MiB to spare in the trainer's container."
        if failed:
            caps = f"within {memory_cap() >> 20} MiB and the room on the disk"
            return f"nsys could not export it {caps}. Shorten the window. It said: {self.answer('log') or 'nothing'}"
        async with self._capture.heavy:
            export = partial(untrusted.open_regular, self._place, f"{self.id}.sqlite")
            return await summaries_of(self._capture, export) or "no process in it ran a kernel or an NVTX range."


async def _deliver_ranks(capture: Capture, container: str, found: list[Summarised]) -> tuple[list[Trainer], list[str]]:
    """A file for each, by which the run can be diagnosed again where there is no nsys. Also warnings."""
    trainers, made = [], {}
    for one in found[:MAX_PROCESSES]:
        summary = one.read
        pid = summary.process or 0
        name = f"{container}-{pid}{RANK_SUMMARY}"
        try:
            await capture.deliver_bytes(name, one.summary, container=container, pid=pid)
        except UploadError as error:
            return [], [f"The summaries of the nsys report were not uploaded: {clip(str(error), 300)}"]
        source = None if summary.rank is None else RankSource.ENVIRONMENT
        trainers.append(Trainer(container, pid, False, summary.rank, source, summary.world_size))
        made[name] = one
    return trainers, await attach(capture, made)


async def _deliver(capture: Capture, place: str, report: str, name: str, **about: Any) -> None:
    try:
        with untrusted.open_regular(place, report) as file:
            await capture.deliver(name, file, **about)
    except FileNotFoundError:
        detail = "nsys wrote no .nsys-rep. Install all of it in the image: its target folder alone cannot make one."
        raise _Failure(Outcome.PROFILER_FAILED, detail) from None
    except OSError as error:
        raise _Failure(Outcome.UNREADABLE, f"The nsys report: {error.strerror or error}.") from None
    except UploadError as error:
        detail = f"The nsys report was not uploaded: {clip(str(error), 300)} It stays at {place}/{report}."
        raise _Failure(Outcome.UPLOAD_FAILED, detail) from None
    capture.spent.append(untrusted.SharedFile(place, report))


async def collect(capture: Capture) -> CollectorResult:
    folders = untrusted.listed_in(names.NSYS_FOLDERS_VARIABLE)
    if not folders:
        cause = untrusted.why_unprepared(names.NSYS_ANNOTATION)
        return capture.failed(Outcome.NOT_PREPARED, f"nsys did not launch it. {cause}")
    [(container, place)] = folders.items()
    exchange = _Exchange(capture, place)
    capture.spent += [untrusted.SharedFile(place, f"{exchange.id}.{kind}") for kind in _ANSWERS]
    try:
        launch = await exchange.launch()
        if not capture.notes.get("asked"):
            if launch.state in _NOT_READY:
                return CollectorResult(capture.collector, [_NOT_READY[launch.state]])
            exchange.ask()
        await exchange.follow()
        # Around a launcher, the report holds several ranks, and RANK numbers the pod.
        rank = None if capture.plan.launcher_levels else launch.rank
        name = capture.plan.pod + ("" if rank is None else f"-rank{rank}") + ".nsys-rep"
        pid = None if rank is None else 1  # the wrapper's, which stands for its one command
        await _deliver(capture, place, f"{exchange.id}.nsys-rep", name, container=container, pid=pid)
    except _Failure as failure:
        return CollectorResult(capture.collector, [failure.problem])
    warnings = differences(launch, capture.options)
    if (refusal := exchange.answer("no-metrics")) is not None:
        warnings.append(f"nsys has no GPU or NIC metrics, which need SYS_ADMIN and DCGM paused. It said: {refusal}")
    if exchange.answer("closed"):
        warnings.append("The trainer ended in the window, so the nsys report is shorter.")
    trainers = [] if pid is None else [Trainer(container, pid, False, rank, RankSource.ENVIRONMENT, launch.world_size)]
    if isinstance(found := await exchange.summaries(), str):
        warnings.append(f"The nsys report has no verdict: {found} Give it to rankscope analyze where nsys is.")
        return CollectorResult(capture.collector, warnings=warnings, trainers=trainers)
    ranks, unsent = await _deliver_ranks(capture, container, found)
    if ranks:  # the report is of a rank only if it holds no other
        if len(ranks) == 1 and trainers:
            ranks = [replace(trainers[0], pid=ranks[0].pid)]
        pid = ranks[0].pid if len(ranks) == 1 else None
        capture.uploads[:] = [replace(item, pid=pid) if item.name == name else item for item in capture.uploads]
    return CollectorResult(capture.collector, warnings=[*warnings, *unsent], trainers=ranks or trainers)
