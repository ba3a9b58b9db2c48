"""Summarise a pod's traces once they are safe in the bucket. Whatever fails here costs only the summary."""

import asyncio
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import BinaryIO, NamedTuple

import msgspec
from msgspec.structs import replace

from rankscope import names
from rankscope.messages.wording import clip, count, redact
from rankscope.records.protocol import SUMMARY_COLLECTOR
from rankscope.records.summary import FORMAT_VERSION, Summary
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


class Summarised(NamedTuple):
    """One process of a trace, as JSON."""

    digest: str
    summary: bytes

    @property
    def read(self) -> Summary:
        return msgspec.json.decode(self.summary, type=Summary)


async def summarise(
    file: BinaryIO, give_up: asyncio.Future[None], held_bytes: int = 0, beside: Mapping[str, BinaryIO] = {}
) -> list[Summarised]:
    """`held_bytes` of the cap are taken by something else. `beside` are the rank's other files, by their names."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "rankscope_sidecar.summary.worker", str(max(0, memory_cap() - held_bytes))),
        *(f"{other.fileno()}={name}" for name, other in beside.items()),
        pass_fds=[other.fileno() for other in beside.values()],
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
    lines = output.splitlines()
    return [Summarised(digest.decode(), summary) for digest, summary in zip(lines[::2], lines[1::2], strict=True)]


async def _end_of_grace(capture: Capture) -> None:
    await capture.terminating.wait()
    await asyncio.sleep(capture.grace_seconds)


async def summaries_of(
    capture: Capture,
    open_the_trace: Callable[[], BinaryIO],
    held_bytes: int = 0,
    beside: Mapping[str, untrusted.SharedFile] = {},
) -> list[Summarised] | str:
    """Or why there are none, as the end of a sentence. The caller holds `capture.heavy`."""
    give_up = asyncio.create_task(_end_of_grace(capture))
    try:
        with open_the_trace() as file, ExitStack() as opened:
            others = {name: opened.enter_context(untrusted.open_regular(*other)) for name, other in beside.items()}
            return await summarise(file, give_up, held_bytes, others)
    except (NoSummary, OSError) as error:
        return clip(redact(str(error)), 200)
    finally:
        give_up.cancel()
        await capture.alive()


async def deliver_summaries(capture: Capture, traces: dict[str, untrusted.SharedFile]) -> list[str]:
    """Give the uploads their digests, and return warnings. `traces` has each one's file, by its upload's name."""
    made, warnings = {}, []
    for name in [item.name for item in capture.uploads if item.name in traces][:_MAX_TRACES]:
        async with capture.heavy:
            found = await summaries_of(capture, partial(untrusted.open_regular, *traces[name]))
        if isinstance(found, str) or len(found) != 1:
            cause = found if isinstance(found, str) else f"it holds {count(len(found), 'process')}."
            warnings.append(f"{name} has no summary: {cause}")
        else:
            made[name] = found[0]
    return warnings[:8] + await attach(capture, made)


async def attach(capture: Capture, made: dict[str, Summarised]) -> list[str]:
    """By the name of each upload. Returns warnings."""
    digests = {name: one.digest for name, one in made.items()}
    capture.uploads[:] = [replace(item, digest=digests.get(item.name, item.digest)) for item in capture.uploads]
    if made:
        summaries = {name: msgspec.Raw(one.summary) for name, one in made.items()}
        body = msgspec.json.encode({"formatVersion": FORMAT_VERSION, "summaries": summaries})
        name = POD_SUMMARIES if capture.collector == "torch" else f"{capture.collector}-{POD_SUMMARIES}"
        try:
            await capture.deliver_bytes(name, body, collector=SUMMARY_COLLECTOR)
        except UploadError as error:
            return [f"The summaries were not uploaded: {error}"]
    return []
