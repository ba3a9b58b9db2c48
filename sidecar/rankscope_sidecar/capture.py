"""What a collector is given, and what it must be."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from rankscope.messages.problems import problem_of
from rankscope.messages.text import Text
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import CollectorResult, Plan, Upload
from rankscope_sidecar.files.untrusted import SharedFile, chunks
from rankscope_sidecar.kineto.daemon import KinetoDaemon
from rankscope_sidecar.probes.server import ProbeServer
from rankscope_sidecar.upload import Source, Uploads, gzipped
from rankscope_sidecar.watch.endings import EndingLog


@dataclass
class Capture:
    """One collector's part in one run."""

    collector: str
    plan: Plan
    start: float  # by this node's clock
    kineto: KinetoDaemon
    uploader: Uploads
    terminating: asyncio.Event  # the pod is on its way out: deliver what exists, at once
    window_closed: Callable[[float | None], None]  # now, or at a time by this node's clock
    alive: Callable[[], Awaitable[object]]  # tells the controller that long work goes on
    notes: dict[str, Any]  # what `save` keeps for an agent that has to resume the run
    save: Callable[[], None]
    heavy: asyncio.Lock = field(default_factory=asyncio.Lock)  # held by a child that may use the whole memory cap
    uploads: list[Upload] = field(default_factory=list)
    spent: list[SharedFile] = field(default_factory=list)  # deleted at the end of the run
    grace_seconds: float = 4.0  # how long summaries may take once the pod is on its way out
    probes: ProbeServer = field(default_factory=lambda: ProbeServer({}))
    endings: EndingLog = field(default_factory=EndingLog)
    other_results: list[CollectorResult] = field(default_factory=list)  # beside the collector's own

    @property
    def options(self) -> dict[str, Any]:
        return self.plan.collectors[self.collector]

    async def deliver(self, name: str, file: BinaryIO, *, gzip: bool = False, **about: Any) -> None:
        """Upload a file as the pod's artifact `name`. Raises UploadError."""
        size = os.fstat(file.fileno()).st_size
        await self.deliver_stream(name, lambda: gzipped(chunks(file, size)) if gzip else chunks(file, size), **about)

    async def deliver_bytes(self, name: str, body: bytes, **about: Any) -> None:
        await self.deliver_stream(name, lambda: [body], **about)

    async def deliver_stream(self, name: str, source: Source, *, collector: str | None = None, **about: Any) -> None:
        stored, sha256 = await self.uploader.send(name, source)
        self.uploads.append(Upload(name, collector or self.collector, stored, sha256, **about))

    def timed_window_closed(self) -> None:
        """For a collector that cannot count steps. Beside one that does, the window is that one's to close."""
        if not self.plan.steps or len(self.plan.collectors) == 1:
            self.window_closed(None)

    def failed(self, outcome: Outcome, *detail: Text | str) -> CollectorResult:
        return CollectorResult(self.collector, [problem_of(outcome, *detail)])


Collector = Callable[[Capture], Awaitable[CollectorResult]]
