"""py-spy, run from an ephemeral container that shares the trainer's PID namespace."""

import asyncio
import math
import os
import re
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rankscope import names
from rankscope.messages import about_collectors
from rankscope.messages.wording import clip, redact
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import MAX_DATA_CHARACTERS, CollectorResult, Problem, Trainer
from rankscope.stacks import formats
from rankscope.stacks.model import (
    DominantStack,
    PodStacks,
    Stack,
    is_helper,
    parse_folded,
    waits_for_a_child,
    without_lines,
)
from rankscope.stacks.places import places_of_py_spy
from rankscope.storage.manifest import RankSource
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors.pyspy.processes import (
    PythonProcess,
    is_a_launcher,
    python_processes,
    ranks_among,
    status_field,
)
from rankscope_sidecar.pacing import Pace
from rankscope_sidecar.upload import UploadError

_MAX_PROCESSES = 32
_FOLDED_BYTES = 16_000
_PLACES = 4  # of each process
_FRAMES = 24  # the innermost, of each stack that is sent to the controller
_SWITCHES = "voluntary_ctxt_switches"
_THREAD = re.compile(r"thread \((\w+)\)")


class _Failed(Exception):
    pass


@dataclass(frozen=True)
class _Recording:
    counts: Counter[Stack]  # each stack's first frame names its thread
    dump: bytes
    wakeups: int | None


async def _py_spy(*arguments: str, seconds: float, stop: asyncio.Event | None = None) -> bytes:
    child = await asyncio.create_subprocess_exec(
        "py-spy", *arguments, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.PIPE
    )
    reading, stopping = (
        asyncio.ensure_future(child.communicate()),
        asyncio.ensure_future((stop or asyncio.Event()).wait()),
    )
    await asyncio.wait([reading, stopping], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    stopping.cancel()
    # SIGINT makes it write its file. SIGKILL also frees a target that a stalled py-spy has paused.
    for ending in (signal.SIGINT, signal.SIGKILL):
        if not reading.done():
            with suppress(ProcessLookupError):
                child.send_signal(ending)
            await asyncio.wait([reading], timeout=3)
    output, errors = await reading
    if child.returncode:
        raise _Failed(
            clip(redact(errors.decode(errors="replace")).strip().partition("\n")[0] or f"code {child.returncode}", 200)
        )
    return output


def _rate(capture: Capture) -> int:
    return int(capture.options.get("rate", 50))


async def _record(capture: Capture, pid: int, seconds: int) -> _Recording:
    native = bool(capture.options.get("native"))
    target = ["--pid", str(pid), "--native" if native else "--nonblocking"]
    with tempfile.TemporaryDirectory() as folder:
        output, before = Path(folder, "folded"), status_field(pid, _SWITCHES)
        sampling = ["--duration", str(seconds), "--rate", str(_rate(capture)), "--idle", "--threads"]
        arguments = ["record", *target, *sampling, "--format", "raw", "--output", str(output)]
        await _py_spy(*arguments, seconds=seconds + 5, stop=capture.terminating)
        after, counts = status_field(pid, _SWITCHES), Counter[Stack]()
        for (thread, *frames), samples in parse_folded(output.read_text(errors="replace")).items():
            counts[redact(thread), *frames] += samples  # a job may name a thread after the URL that it fetches
    if not counts:
        raise _Failed("it got no sample")
    wakeups = None if native or before is None or after is None else after - before
    for _ in range(3):  # without pausing, a dump can catch a stack in mid-change
        with suppress(_Failed):
            return _Recording(counts, await _py_spy("dump", *target, seconds=10), wakeups)
    return _Recording(counts, b"", wakeups)


def main_thread(counts: Counter[Stack], pid: int) -> Counter[Stack]:
    """py-spy names a thread only if the program imported threading, and numbers it only if it may pause it."""
    labels = Counter[str]()
    for stack, samples in counts.items():
        labels[stack[0]] += samples * (not any("threading.py" in frame for frame in stack[1:2]))
    named = (label for label in labels if label.endswith(": MainThread") or _THREAD.findall(label) == [str(pid)])
    main = next(named, None) or max(labels, key=labels.__getitem__)
    return Counter({stack[1:]: samples for stack, samples in counts.items() if stack[0] == main and stack[1:]})


def _inner(stack: Stack) -> list[str]:
    return [clip(frame, 70) if len(stack) - at > 1 else clip(frame, 200) for at, frame in enumerate(stack)][-_FRAMES:]


def _for_controller(recordings: list[tuple[PythonProcess, _Recording]], seconds: int) -> str:
    dominant, merged = [], Counter[Stack]()
    claims = Counter(process.rank for process, _ in recordings)  # a RANK that several have was only inherited
    for process, recording in recordings:
        counts, leaves = main_thread(recording.counts, process.pid), Counter[str]()
        for stack, samples in counts.items():
            leaves[stack[-1]] += samples
            merged[without_lines(stack)] += samples
        if counts:
            leaf, there = leaves.most_common(1)[0]
            usual = max((stack for stack in counts if stack[-1] == leaf), key=counts.__getitem__)
            dominant.append(
                DominantStack(
                    process.pid,
                    process.rank if claims[process.rank] == 1 else None,
                    _inner(usual),
                    there / leaves.total(),
                    leaves.total(),
                    recording.wakeups,
                    places_of_py_spy(counts)[:_PLACES],
                )
            )
    # Rare stacks are folded into their callers until the rest fit, so that the graph's proportions stay true.
    while (
        len(msgspec.json.encode(folded := [([clip(f, 200) for f in stack[:64]], n) for stack, n in merged.items()]))
        > _FOLDED_BYTES
    ):
        for stack, samples in merged.most_common()[len(merged) // 2 :]:
            del merged[stack]
            if len(stack) > 1:
                merged[stack[:-1]] += samples
    if len(msgspec.json.encode(PodStacks(seconds, dominant, folded))) > MAX_DATA_CHARACTERS:
        dominant = [msgspec.structs.replace(stack, places=[]) for stack in dominant]  # a hang matters more
    return msgspec.json.encode(PodStacks(seconds, dominant, folded)).decode()


async def _deliver(capture: Capture, container: str, process: PythonProcess, recording: _Recording) -> None:
    title = f"{capture.plan.pod}, process {process.pid}" + ("" if process.rank is None else f", rank {process.rank}")
    threads = recording.dump.partition(b"\nPython v")[2]  # the heading has the command line, which may hold a secret
    files = {
        "svg": formats.flame_graph(title, recording.counts),
        "speedscope.json": formats.speedscope(title, recording.counts, _rate(capture)),
        "stacks.txt": threads and b"Python v" + redact(threads.decode(errors="replace")).encode(),
    }
    for ending, body in files.items():
        if body:
            name = f"{names.EPHEMERAL_FOLDER}{container}-{process.pid}.{ending}"
            await capture.deliver_bytes(name, body, container=container, pid=process.pid)


def _may_be_a_rank(process: PythonProcess, recording: _Recording, everyone: list[PythonProcess]) -> bool:
    stacks = main_thread(recording.counts, process.pid)

    def mostly(shows: Callable[[Stack], bool]) -> bool:
        return 2 * sum(samples for stack, samples in stacks.items() if shows(stack)) > stacks.total()

    # A call of os.wait or os.system has no frame of its own.
    only_waits = mostly(waits_for_a_child) or (process.is_in_wait and len(stacks) == 1)
    return not mostly(is_helper) and not is_a_launcher(process, everyone, only_waits)


async def collect(capture: Capture) -> CollectorResult:
    container, seconds = os.environ.get(names.TARGET_VARIABLE, ""), math.ceil(capture.plan.timed_seconds)
    if (late := time.time() - capture.start - seconds) > 0:
        return capture.failed(Outcome.MISSED_WINDOW, f"py-spy got the plan {late:.1f} s after the window had closed.")
    await Pace(capture).until_start()
    known = [trainer for trainer in capture.plan.known_ranks if trainer.container == container]
    found = ranks_among(list(python_processes(known)))
    if not found:
        detail = f"py-spy found no Python process in container {container}."
        return capture.failed(Outcome.PROFILER_FAILED, detail, about_collectors.CHOOSE_THE_CONTAINER())
    warnings = []
    if len(found) > _MAX_PROCESSES:
        warnings.append(f"py-spy sampled only {_MAX_PROCESSES} of {len(found)} processes.")
    found = found[:_MAX_PROCESSES]
    results = await asyncio.gather(
        *(_record(capture, process.pid, seconds) for process in found), return_exceptions=True
    )
    capture.window_closed(None)

    recordings, problems = [], []
    for process, result in zip(found, results, strict=True):
        if isinstance(result, BaseException):
            outcome = Outcome.FORBIDDEN if "Permission" in str(result) else Outcome.PROFILER_FAILED
            problems.append(
                Problem(outcome, f"py-spy could not read process {process.pid}: {clip(redact(str(result)), 200)}.")
            )
            continue
        if not _may_be_a_rank(process, result, found):
            continue
        recordings.append((process, result))
        try:
            await _deliver(capture, container, process, result)
        except UploadError as error:
            problems.append(Problem(Outcome.UPLOAD_FAILED, f"The stacks of process {process.pid}: {error}"))
    trainers = [
        item.known
        or Trainer(
            container,
            item.pid,
            False,
            item.rank,
            None if item.rank is None else RankSource.ENVIRONMENT,
            item.world_size,
        )
        for item, _ in recordings
    ]
    data = _for_controller(recordings, seconds)
    return CollectorResult(
        capture.collector, problems, warnings, trainers, data=data if len(data) <= MAX_DATA_CHARACTERS else None
    )
