"""Summarise a pod's traces once they are safe in the bucket. Whatever fails here costs only the summary."""

import asyncio
import os
import sys
from typing import BinaryIO

import msgspec

from rankscope import names
from rankscope.messages.wording import clip, redact
from rankscope.records.protocol import SUMMARY_COLLECTOR
from rankscope.records.summary import FORMAT_VERSION
from rankscope.storage.location import POD_SUMMARIES
from rankscope_sidecar.capture import Capture
from rankscope_sidecar.files import untrusted
from rankscope_sidecar.upload import UploadError

_AGENT_BYTES = 128 << 20
_MAX_BYTES = 1 << 30
_MAX_TRACES = 128  # so that their digests fit in one message
_SLOWEST_BYTES_PER_SECOND = 2e6


class NoSummary(Exception):
    pass


def memory_cap() -> int:
    limit = int(os.environ.get(names.MEMORY_LIMIT_VARIABLE) or _MAX_BYTES)
    return max(0, min(limit - _AGENT_BYTES, _MAX_BYTES))


async def summarise(file: BinaryIO, give_up: asyncio.Future[None]) -> tuple[str, bytes]:
    """The JSON of the digest and of the summary."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "rankscope_sidecar.summary.worker", str(memory_cap())),
        stdin=file,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each of its threads would take address space
    )
    reading = asyncio.ensure_future(child.communicate())
    seconds = 60 + os.fstat(file.fileno()).st_size / _SLOWEST_BYTES_PER_SECOND
    await asyncio.wait([reading, give_up], timeout=min(seconds, 300), return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
    if not reading.done():
        child.kill()
        await reading
        raise NoSummary("the job was ending." if give_up.done() else "it took too long.")
    output, errors = reading.result()
    if child.returncode:
        raise NoSummary((errors.decode(errors="replace").splitlines() or [f"code {child.returncode}."])[-1])
    digest, _, summary = output.partition(b"\n")
    return digest.decode(), summary


async def _end_of_grace(capture: Capture) -> None:
    await capture.terminating.wait()
    await asyncio.sleep(capture.grace_seconds)


async def deliver_summaries(capture: Capture, traces: dict[str, untrusted.SharedFile]) -> list[str]:
    """Give the uploads their digests, and return warnings. `traces` has each one's file, by its upload's name."""
    digests, summaries, failures = {}, {}, {}
    give_up = asyncio.create_task(_end_of_grace(capture))
    try:
        for name in [item.name for item in capture.uploads if item.name in traces][:_MAX_TRACES]:
            try:
                async with capture.heavy:
                    with untrusted.open_regular(*traces[name]) as file:
                        digests[name], summary = await summarise(file, give_up)
                summaries[name] = msgspec.Raw(summary)
            except (NoSummary, OSError) as error:
                failures[name] = clip(redact(str(error)), 200)
            await capture.alive()
    finally:
        give_up.cancel()
    capture.uploads[:] = [msgspec.structs.replace(item, digest=digests.get(item.name)) for item in capture.uploads]
    warnings = [f"{name} has no summary: {cause}" for name, cause in failures.items()][:8]
    if summaries:
        body = msgspec.json.encode({"formatVersion": FORMAT_VERSION, "summaries": summaries})
        name = POD_SUMMARIES if capture.collector == "torch" else f"{capture.collector}-{POD_SUMMARIES}"
        try:
            await capture.deliver_bytes(name, body, collector=SUMMARY_COLLECTOR)
        except UploadError as error:
            warnings.append(f"The summaries were not uploaded: {error}")
    return warnings
