"""The profiler server of JAX or PyTorch/XLA, called on the pod's loopback."""

import asyncio
import os
import time
from contextlib import closing

from rankscope.messages import about_collectors
from rankscope.messages.problems import warning_fields
from rankscope.messages.text import Text
from rankscope.messages.wording import clip
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import CollectorResult, Problem
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors.xla.client import Call
from rankscope_sidecar.collectors.xla.result import Ending, Reply, problem
from rankscope_sidecar.collectors.xla.wire import Request
from rankscope_sidecar.files import cleanup, untrusted
from rankscope_sidecar.summary.runner import memory_cap
from rankscope_sidecar.upload import UploadError

_ALIVE_SECONDS = 10.0
_LATE_SECONDS = 0.1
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


async def _profile(capture: Capture, port: int, cap: int) -> tuple[Problem | None, list[Text | str]]:
    request, name = _request(capture, port), f"@xla/{port}.xplane.pb"
    written = untrusted.SharedFile(f"{request.root}/{request.session}", f"{request.host}.xplane.pb")
    capture.spent.append(written)
    with closing(Call(request, cap)) as call:
        reply = await _reply(capture, call)
        warnings: list[Text | str] = [f"xla: the profiler on port {port} says: {text}" for text in reply.complaints]
        if reply.late > _LATE_SECONDS:
            warnings.append(about_collectors.XLA_LATE(port=port, seconds=reply.late))
        try:
            if reply.ending is Ending.PROFILE:
                await capture.deliver_stream(name, lambda: call.chunks(reply.size))
            # Such a file may also be from before the agent restarted.
            elif reply.ending in (Ending.NO_PROFILE, Ending.TOO_LATE) and untrusted.regular_files(*written):
                with untrusted.open_regular(*written) as file:
                    await capture.deliver(name, file)
            else:
                return problem(reply, port, cap), warnings
        except (UploadError, OSError) as error:
            outcome = Outcome.UNREADABLE if isinstance(error, PermissionError) else Outcome.UPLOAD_FAILED
            detail = f"xla: the profile of port {port} was not uploaded: {clip(str(error), 300)}"
            if untrusted.regular_files(*written):
                capture.spent.remove(written)
                detail += f" It stays at {'/'.join(written)}."
            return Problem(outcome, detail), warnings
    return None, warnings


async def _show_progress(capture: Capture) -> None:
    await asyncio.sleep(capture.start + capture.plan.timed_seconds - time.time())
    capture.timed_window_closed()
    while True:
        await asyncio.sleep(_ALIVE_SECONDS)
        await capture.alive()


async def collect(capture: Capture) -> CollectorResult:
    first = capture.options.get("port", 9012)
    ports = range(first, min(first + capture.options.get("processes", 1), 65536))
    progress = asyncio.create_task(_show_progress(capture))
    try:
        async with capture.heavy:
            results = await asyncio.gather(*(_profile(capture, port, memory_cap() // len(ports)) for port in ports))
    finally:
        progress.cancel()
    problems = [found for found, _ in results if found]
    return CollectorResult(
        capture.collector,
        problems=problems,
        **warning_fields([warning for _, warnings in results for warning in warnings]),
        data=str(len(capture.uploads)) if capture.uploads else None,  # the report mentions only profiles that exist
    )
