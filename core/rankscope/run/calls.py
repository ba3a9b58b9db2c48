"""Turns each of the state machine's calls into I/O through the ports, and its result into an event."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

from rankscope.analysis.collected import Contribution
from rankscope.analysis.run import RunAnalysis, analyze_run
from rankscope.analysis.suspects import MAX_BYTES
from rankscope.api.status import Reason
from rankscope.cluster.fates import Fate
from rankscope.records import protocol
from rankscope.records.analysis import Analysis
from rankscope.records.protocol import PodReport
from rankscope.run.apart import analyze_apart
from rankscope.run.decisions.ids import AgentId
from rankscope.run.decisions.reports import packed
from rankscope.run.ports import CallFailed, Ports, RunFolder
from rankscope.run.states import actions, events
from rankscope.run.states.actions import Call
from rankscope.run.states.events import Event, Failed, Retry
from rankscope.storage import StorageError
from rankscope.storage.location import pod_path
from rankscope.storage.store import StorageUnavailable

log = logging.getLogger(__name__)

_MAX_PLAN_BYTES = 64 << 20
_PODS_ON_A_THREAD = 512  # their analysis takes as long as a process needs to start
_READ_REPORTS_SECONDS = 60.0
_READ_STACKS_SECONDS = 3.0  # for each of a few files, which only the report uses


class Calls:
    def __init__(self, ports: Ports) -> None:
        self.held: Mapping[AgentId, str] = {}  # the name of each agent's pod
        self._ports = ports
        self._folder: RunFolder | None = None

    @property
    def folder(self) -> RunFolder:
        assert self._folder, "the machine opens the storage before it uses it"
        return self._folder

    async def answer(self, call: Call) -> Event:
        try:
            return await self._answer(call)
        except CallFailed as error:
            return error.failure
        except StorageError as error:
            retry = Retry.UNTIL_TIMEOUT if isinstance(error, StorageUnavailable) else Retry.NEVER
            return Failed(Reason.STORAGE_FAILED, str(error), retry)

    async def _answer(self, call: Call) -> Event:
        ports = self._ports
        match call:
            case actions.OpenStorage():
                self._folder = await ports.storage.open(call.destination, call.folder)
                return events.StorageOpened(self._folder.url, self._folder.ca, self._folder.grants_in_advance)
            case actions.FindPods():
                if (seconds := call.by - ports.clock()) > 0:
                    await ports.discovery.pause(seconds, call.after_a_change)
                return await ports.discovery.find_pods(call.spec)
            case actions.SignUploads():
                files = [(self.held[agent], name) for agent, name in call.files]
                return events.UploadsSigned(await self.folder.grants(files))
            case actions.StoreFiles():
                put = self.folder.put_by_grant if call.by_grant else self.folder.put
                for path, (body, content_type) in call.files.items():
                    await put(path, body, content_type)
                return events.FilesStored()
            case actions.ReadFile():
                return events.FileRead(await self.folder.get(call.path, _MAX_PLAN_BYTES))
            case actions.FlushStatus():
                return events.StatusFlushed(await ports.status.flush())
            case actions.FindDepartures():
                staying = await ports.discovery.staying(call.spec, call.ended_only)
                return events.DeparturesFound(frozenset() if staying is None else call.pod_uids - staying)
            case actions.FindFates():
                fates = await ports.discovery.fates(call.spec)
                return events.FatesFound(dict.fromkeys(call.pod_uids, Fate()) if fates is None else fates)
            case actions.ReadReports():
                return events.ReportsRead(await self._read_reports(call.agents))
            case actions.ListUploads():
                return await self._list_uploads(call)
            case actions.ReadBaseline():
                return events.BaselineRead(await ports.storage.baseline(call.name))
            case actions.Analyze():
                async with asyncio.TaskGroup() as tasks, ports.analysis_slot():
                    listing = call.meanwhile and tasks.create_task(self._list_uploads(call.meanwhile))
                    task = asyncio.current_task()
                    assert task
                    analysis = await asyncio.to_thread(self._analyze, call, task)
                return events.Analyzed(analysis, listing.result() if listing else None)
            case actions.TryStorage():
                return events.StorageTried(await self.folder.trouble())
            case actions.Observe():
                return events.Observed(await ports.observers.observe(call.plan, call.spec) if ports.observers else {})
            case actions.FindConnected():
                return events.AgentsConnected([agent for agent in self.held if agent in ports.agents.connections])
            case actions.Sleep():
                await asyncio.sleep(call.seconds)
                return events.Tick()

    async def _list_uploads(self, call: actions.ListUploads) -> events.UploadsListed:
        sizes, _ = await asyncio.gather(self._sizes(call.sample), self.folder.abort_unfinished(call.also_abort))
        return events.UploadsListed(sizes)

    async def _sizes(self, sample: Sequence[tuple[str, int]]) -> dict[str, int] | None:
        """None if the agents' word is to stand."""
        with suppress(StorageError):
            found = await asyncio.gather(*(self.folder.sizes(path) for path, _ in sample))
            if not sample or any(sizes.get(path) != size for sizes, (path, size) in zip(found, sample, strict=True)):
                return await self.folder.sizes("")
        return None

    async def _read_reports(self, agents: Sequence[AgentId]) -> dict[AgentId, PodReport]:
        found = {}

        async def read(agent: AgentId) -> None:
            with suppress(StorageError, protocol.ProtocolError):
                path = pod_path(self.held[agent], agent.report_name)
                body = await self.folder.get(path, protocol.MAX_MESSAGE_BYTES)
                if isinstance(report := protocol.decode_from_sidecar(body), PodReport):
                    found[agent] = packed(report)

        with suppress(TimeoutError):
            async with asyncio.timeout(_READ_REPORTS_SECONDS):
                await asyncio.gather(*map(read, agents))
        return found

    async def _read_stacks(self, path: str) -> bytes | None:
        with suppress(StorageError, TimeoutError):
            return await asyncio.wait_for(self.folder.get(path, MAX_BYTES), _READ_STACKS_SECONDS)
        return None

    def _analyze(self, call: actions.Analyze, task: asyncio.Task[object]) -> RunAnalysis:
        """On a thread, for which the task waits. Nothing here can fail the run."""
        loop = task.get_loop()

        def read(path: str) -> bytes | None:
            with suppress(TimeoutError):  # the loop has stopped
                return asyncio.run_coroutine_threadsafe(self._read_stacks(path), loop).result(2 * _READ_STACKS_SECONDS)
            return None

        try:
            parts = [Contribution(findings=[call.crash])] if call.crash else []
            parts += (Contribution(files=observation.files) for observation in call.observations.values())
            plan = call.plan
            parts.append(Contribution(notes=plan.notes, history=call.history, is_in_a_long_step=plan.is_in_a_long_step))
            if observers := self._ports.observers:
                parts += observers.contribute(call.plan, call.spec, call.data, call.observations)
            if len(call.manifest.pods) > _PODS_ON_A_THREAD:
                return analyze_apart(call.manifest, call.digests, call.data, parts, read, lambda: not task.done())
            return analyze_run(call.manifest, call.digests, call.data, parts, read)
        except Exception as error:
            log.exception("The analysis of %s failed", self.folder.url)
            verdict = f"no answer: the analysis failed with {type(error).__name__}; the traces are whole"
            return RunAnalysis(Analysis(verdict, []))
