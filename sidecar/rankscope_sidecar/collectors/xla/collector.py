"""The profiler server of JAX or PyTorch/XLA, called on the pod's loopback. Without one, the probes stand in."""

import asyncio
import os
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import BinaryIO

import msgspec

from rankscope.messages import about_collectors
from rankscope.messages.problems import warning_fields
from rankscope.messages.text import Text
from rankscope.messages.wording import clip
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import XPLANE, CollectorResult, Problem, Trainer
from rankscope_sidecar import xla_server
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors import torch
from rankscope_sidecar.collectors.xla.client import Call
from rankscope_sidecar.collectors.xla.result import Ending, Reply, problem
from rankscope_sidecar.collectors.xla.wire import Request
from rankscope_sidecar.files import cleanup, untrusted
from rankscope_sidecar.summary.runner import Summarised, attach, memory_cap, summaries_of
from rankscope_sidecar.upload import UploadError

_ALIVE_SECONDS = 10.0
_LATE_SECONDS = 0.1
_SERVERS = "xla"  # a server's container and PID are not known, so this and its port stand for them
_NOWHERE = "/dev/null/rankscope"  # with no shared folder, an old server must fail and not litter the trainer's disk


def _request(capture: Capture, port: int) -> Request:
    place = next((endpoint.folder for endpoint in capture.kineto.endpoints.values()), _NOWHERE)
    # An old server's file then lies in the shared folder itself, where the sidecar can delete it whatever its UID.
    root, session = os.path.split(place)
    end = capture.start + capture.plan.timed_seconds
    host = f"{cleanup.PREFIX}xla-{capture.plan.run}-{port}"
    return Request(port, capture.start, end, capture.options, root, session, host)


async def _reply(capture: Capture, call: Call) -> Reply:
    async def end_with_the_pod() -> None:
        await capture.terminating.wait()
        call.end_early()

    watch = asyncio.create_task(end_with_the_pod())
    try:
        return await call.reply()
    finally:
        watch.cancel()


@dataclass
class _Delivered:
    port: int
    problem: Problem | None = None
    warnings: list[Text | str] = field(default_factory=list)
    profile: BinaryIO | None = None  # for its summary

    @property
    def name(self) -> str:
        return f"@xla/{self.port}{XPLANE}"


def _in_memory(chunks: Iterable[bytes]) -> BinaryIO:
    """The sidecar may have no disk of its own."""
    file = open(os.memfd_create("profile"), "w+b")  # noqa: SIM115
    file.writelines(chunks)
    file.seek(0)
    return file


async def _profile(capture: Capture, port: int, cap: int) -> _Delivered:
    request, done = _request(capture, port), _Delivered(port)
    written = untrusted.SharedFile(f"{request.root}/{request.session}", f"{request.host}{XPLANE}")
    capture.spent.append(written)
    with closing(Call(request, cap)) as call:
        reply = await _reply(capture, call)
        done.warnings += (f"xla: the profiler on port {port} says: {text}" for text in reply.complaints)
        if reply.late > _LATE_SECONDS:
            done.warnings.append(about_collectors.XLA_LATE(port=port, seconds=reply.late))
        try:
            if reply.ending is Ending.PROFILE:
                done.profile = await asyncio.to_thread(_in_memory, call.chunks(reply.size))
            # Such a file may also be from before the agent restarted.
            elif reply.ending in (Ending.NO_PROFILE, Ending.TOO_LATE) and untrusted.regular_files(*written):
                done.profile = untrusted.open_regular(*written)
            else:
                return replace(done, problem=problem(reply, port, cap))
            await capture.deliver(done.name, done.profile, container=_SERVERS, pid=port)
        except (UploadError, OSError) as error:
            outcome = Outcome.UNREADABLE if isinstance(error, PermissionError) else Outcome.UPLOAD_FAILED
            detail = f"xla: the profile of port {port} was not uploaded: {clip(str(error), 300)}"
            if untrusted.regular_files(*written):
                capture.spent.remove(written)
                detail += f" It stays at {'/'.join(written)}."
            if done.profile:
                done.profile.close()
            return replace(done, problem=Problem(outcome, detail), profile=None)
    return done


async def _summarise(capture: Capture, delivered: list[_Delivered]) -> dict[int, Summarised]:
    """By port. It closes the profiles."""
    files = {done.port: done.profile for done in delivered if done.profile}
    held, made = sum(os.fstat(file.fileno()).st_size for file in files.values()), {}
    for done in delivered:
        if done.profile:
            found = await summaries_of(capture, partial(files.__getitem__, done.port), held)
            if isinstance(found, str):
                done.warnings.append(f"xla: the profile of port {done.port} has no summary: {found}")
            else:
                made[done.port] = found[0]
    return made


def _trainer(capture: Capture, port: int, made: Summarised | None) -> Trainer:
    """A profile does not say which of JAX's processes it is of. The probe in that process does."""
    pid = made.read.process if made else None
    probed = [status for status in capture.probes.all_statuses() if status.pid == pid]
    rank, world_size, source = probed[0].rank if len(probed) == 1 else (None, None, None)
    return Trainer(_SERVERS, port, False, rank, source, world_size)


async def _by_the_probes(capture: Capture) -> CollectorResult:
    if "torch" in capture.plan.collectors:  # which gives them the order
        return CollectorResult(capture.collector)
    plan = msgspec.structs.replace(capture.plan, collectors={"torch": {"hlo": capture.options.get("hlo", True)}})
    return await torch.collect(replace(capture, collector="torch", plan=plan))


async def _show_progress(capture: Capture) -> None:
    await asyncio.sleep(capture.start + capture.plan.timed_seconds - time.time())
    capture.timed_window_closed()
    while True:
        await asyncio.sleep(_ALIVE_SECONDS)
        await capture.alive()


async def collect(capture: Capture) -> CollectorResult:
    is_probed = any(status.runs_xla for status in capture.probes.all_statuses())
    if capture.notes.setdefault("byTheProbes", is_probed and not xla_server.answers(capture.options)):
        return await _by_the_probes(capture)
    ports = xla_server.ports(capture.options)
    progress = asyncio.create_task(_show_progress(capture))
    try:
        async with capture.heavy:
            delivered = await asyncio.gather(*(_profile(capture, port, memory_cap() // len(ports)) for port in ports))
            made = await _summarise(capture, delivered)
    finally:
        progress.cancel()
    profiles = [done for done in delivered if done.profile]
    warnings = [warning for done in delivered for warning in done.warnings]
    warnings += await attach(capture, {done.name: made[done.port] for done in profiles if done.port in made})
    return CollectorResult(
        capture.collector,
        problems=[done.problem for done in delivered if done.problem],
        **warning_fields(warnings),
        trainers=[_trainer(capture, done.port, made.get(done.port)) for done in profiles],
        data=str(len(profiles)) if profiles else None,  # the report mentions only profiles that exist
    )
