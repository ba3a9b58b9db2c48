"""Carry out one plan: run its collectors, then leave a report with the controller and in the bucket."""

import asyncio
import importlib
import logging
import time
from collections.abc import Callable

import aiohttp

from rankscope import __version__, names, protocol
from rankscope.outcomes import Outcome
from rankscope.protocol import CollectorResult, Problem, Progress, Report
from rankscope.wording import clip, redact
from rankscope_sidecar.capture import Capture, Collector
from rankscope_sidecar.controller_client import Link
from rankscope_sidecar.files import untrusted
from rankscope_sidecar.kineto.daemon import Responder
from rankscope_sidecar.run.checkpoint import Entry
from rankscope_sidecar.upload import Transfer, Uploader, UploadError

log = logging.getLogger(__name__)

_MOST_ATTEMPTS = 4


def find_collector(name: str) -> Collector | None:
    module = f"rankscope_sidecar.collectors.{names.module_name(name)}"
    try:
        collect: Collector = importlib.import_module(module).collect
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        return None
    return collect


class Run:
    def __init__(
        self, entry: Entry, save: Callable[[], None], link: Link, kineto: Responder, terminating: asyncio.Event
    ) -> None:
        self._entry = entry
        self._save = save
        self._link = link
        self._kineto = kineto
        self._terminating = terminating
        self._announcement: asyncio.Task[bool] | None = None

    async def carry_out(self) -> None:
        entry = self._entry
        entry.attempts += 1
        self._save()
        async with aiohttp.ClientSession(trust_env=True) as http:
            uploader = Uploader(Transfer(http, entry.plan, self._link.ask, self._terminating))
            if entry.report is None:
                await self._collect(uploader)
            assert entry.report
            # The bucket first: once the controller has the report, it may write the manifest, which must come last.
            await self._store(uploader, entry.report)
        entry.finished = True
        self._save()
        await self._link.send(entry.report)

    async def _collect(self, uploader: Uploader) -> None:
        entry, plan, heavy = self._entry, self._entry.plan, asyncio.Lock()
        captures = [
            Capture(
                collector=name,
                plan=plan,
                start=plan.start - entry.clock_offset,
                kineto=self._kineto,
                uploader=uploader,
                terminating=self._terminating,
                window_closed=self._window_closed,
                alive=lambda: self._link.send(Progress(plan.run)),
                notes=entry.notes.setdefault(name, {}),
                save=self._save,
                heavy=heavy,
            )
            for name in plan.collectors
        ]
        results = await asyncio.gather(*map(self._run_collector, captures))
        entry.report = Report(
            run=plan.run,
            results=results,
            uploads=[upload for capture in captures for upload in capture.uploads],
            clock_offset=entry.clock_offset,
            closed=entry.closed,
            terminating=self._terminating.is_set(),
            version=__version__,
        )
        self._save()
        for capture in captures:
            for place in capture.spent:
                untrusted.remove(*place)

    async def _run_collector(self, capture: Capture) -> CollectorResult:
        name = capture.collector
        try:
            if self._entry.attempts > _MOST_ATTEMPTS:
                problem = Problem(Outcome.ERROR, f"The agent ended {_MOST_ATTEMPTS} times during this run.")
            elif collect := find_collector(name):
                return await collect(capture)
            else:
                problem = Problem(Outcome.NOT_INJECTED, f"Its sidecar, {__version__}, is too old to collect {name}.")
        except Exception as error:
            log.exception("The %s collector failed", name)
            problem = Problem(Outcome.ERROR, clip(redact(f"The {name} collector failed: {error!r}."), 400))
        return CollectorResult(name, [problem])

    def _window_closed(self, at: float | None) -> None:
        if self._entry.closed is None:
            self._announcement = asyncio.create_task(self._link.send(Progress(self._entry.plan.run)))
        if self._entry.closed is None or at:
            self._entry.closed = (at or time.time()) + self._entry.clock_offset

    async def _store(self, uploader: Uploader, report: Report) -> None:
        """For a controller that is away now, and comes back when the pod is gone."""
        try:
            await uploader.send(self._entry.plan.report_name, lambda: [protocol.encode(report)])
        except UploadError as error:
            log.warning("Could not store the report: %s", error)
