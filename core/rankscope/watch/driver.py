"""Carries out a watch's decisions. What it needs of the place where it runs is `WatchPorts`."""

import asyncio
import logging
import time
from collections.abc import Coroutine, Iterable, Mapping
from typing import Any, Protocol

import msgspec

from rankscope.analysis.collected import File
from rankscope.api.status import Status
from rankscope.api.watch import (
    CaptureState,
    Incident,
    IncidentType,
    JobName,
    JobState,
    WatchSpec,
    WatchStatus,
)
from rankscope.cluster import Json
from rankscope.messages import about_watches
from rankscope.messages.text import Text, join
from rankscope.records.hang_state import RankState
from rankscope.records.protocol import Pulse, Watch
from rankscope.run.agents import AgentRegistry
from rankscope.run.decisions.ids import AgentId, AgentKind
from rankscope.storage.location import MANIFEST
from rankscope.storage.manifest import read_manifest
from rankscope.watch import captures, files, last_output, loss
from rankscope.watch.cases import Case, noted
from rankscope.watch.episode import Stop
from rankscope.watch.job_keeper import JobKeeper, JobPorts
from rankscope.watch.members import Member
from rankscope.watch.status import lacks_room, pause_before_writing, stamped, status_of, while_settling
from rankscope.watch.watcher import Watcher
from rankscope.watch.whole import whole_of

log = logging.getLogger(__name__)

QUEUED_SECONDS = 30.0  # between two looks at what does not start
_SETTLE_SECONDS = 10.0  # after a restart, before the status may say that a job is no longer there
_LONGEST_SETTLE_SECONDS = 300.0
_RETRY_SECONDS = 15.0
_STORE_SECONDS = 30.0
_LOG_SECONDS = 3.0  # a pod that has crashed waits only a few for its incident to be stored
_CAPTURED_SECONDS = 10.0
_REDRAW_SECONDS = 300.0  # while an incident lasts
_WHOLE_SECONDS = 45.0  # between two writes of all its jobs
_CREATE_SECONDS = 30.0  # a ProfileSession that is missing later than this was deleted


class CaptureRefused(Exception):
    pass


class WatchPorts(JobPorts, Protocol):
    async def members(self, fresh: bool) -> list[Member] | None:
        """None if they are as they were. With `fresh`, as they are at this moment."""

    async def without_pods(self) -> Mapping[JobName, str] | None:
        """The jobs that a queue or a quota holds, and why. None if that is not known now."""

    async def stop_of(self, job: JobName, staying: int) -> Stop:
        """What its workload says, of which `staying` pods stay."""

    async def start_capture(self, incident: Incident, spec: Json) -> None:
        """It may be called again for the same incident. Raises CaptureRefused."""

    async def start_survey(self, name: str, spec: Json) -> None:
        """A capture that no incident asked for."""

    async def capture_status(self, incident: Incident) -> Status | None:
        """None if there is no such capture."""

    async def store(self, incident: Incident, files: dict[str, File]) -> str:
        """Returns the folder's URL."""

    async def read(self, incident: Incident, name: str) -> bytes | None:
        """None if there is no such file."""

    async def store_watch(self, files: dict[str, File]) -> str:
        """Returns the folder's URL."""

    async def read_captured(self, report: str, path: str) -> bytes:
        """A file of the capture that has this report, by its path in the manifest."""

    async def log(self, incident: Incident, container: str | None, start: float, end: float | None) -> str:
        """The end of what the incident's pod wrote, between these times where they can be told. Empty if unknown."""

    async def announce(self, incident: Incident, stage: str) -> None: ...

    async def announce_unwatched(self, job: JobName, note: Text, started: float) -> None:
        """It may be called again for the same job and time."""

    async def publish(self, status: WatchStatus) -> None: ...


class WatchDriver:
    def __init__(
        self,
        title: str,
        watcher: Watcher,
        written: WatchStatus,
        agents: AgentRegistry,
        ports: WatchPorts,
    ) -> None:
        self._pace = watcher.pace
        self._status_seconds = 0.0  # that the latest took to make
        self.watcher = watcher
        self.status = written  # as it would be written now
        self.generation = written.observed_generation
        self._title = title
        self._written = written
        self._incidents: list[Incident] = []  # when the status was last made
        self._url = written.url
        self._has_unlisted_jobs = lacks_room(written)  # whose ledgers are only in the bucket
        self._agents = agents
        self._ports = ports
        self._is_resumed = bool(written.jobs)
        self._keeper = JobKeeper(watcher, ports, self._is_resumed, time.time)
        self._held: set[str] = set()
        self._unwatched = {job.workload for job in written.jobs or () if job.state is JobState.UNWATCHED}  # and told
        self._lists_asked = self._lists_made = 0
        self._began, self._written_at = time.time(), 0.0
        self._working: dict[str, asyncio.Task[None]] = {}  # by what each does

    def change(self, spec: WatchSpec, generation: int) -> None:
        self.watcher.spec, self.generation = spec, generation

    @property
    def is_busy(self) -> bool:
        """Whether something would be lost if it stopped now."""
        watcher = self.watcher
        is_judging = any(not episode.is_judged for job in watcher.jobs.values() for episode in job.episodes)
        return is_judging or self._lists_made < self._lists_asked or not all(case.is_told for case in watcher.cases)

    def list_again(self) -> None:
        """Something has ended that may have sent no pulse."""
        self._lists_asked += 1

    def connected(self, agent: AgentId) -> None:
        self.watcher.set_connected(agent.pod_uid, True)

    def disconnected(self, agent: AgentId) -> None:
        self.watcher.set_connected(agent.pod_uid, False)

    def pulsed(self, agent: AgentId, pulse: Pulse) -> None:
        identity = self._agents.job_identities.get(agent.pod_uid)
        self.watcher.heard(agent.pod_uid, pulse, time.time(), identity.slurm_job if identity else "")

    async def run(self) -> None:
        """Until it is cancelled."""
        try:
            while True:
                try:
                    await self.look()
                    await self._pause(self._pace.pause_seconds)
                except Exception:
                    log.exception("The watch %s failed, and goes on", self._title)
                    await asyncio.sleep(5)
        finally:
            self._pace.forget(self)
            for task in self._working.values():
                task.cancel()
            await self._hold(set())

    async def _pause(self, seconds: float) -> None:
        """To name a late rank takes four turns, and so does a capture. They do not wait for a large fleet's looks."""
        for turn in range(turns := max(1, int(seconds))):
            if turn:
                await self._send(self.watcher.look_at_the_suspected(now := time.time()))
                self._tend_the_cases(now)
                if self._incidents != [case.incident for case in self.watcher.cases]:
                    self._start("publish", self.publish)
            await asyncio.sleep(seconds / turns)

    async def look(self) -> None:
        watcher = self.watcher
        now = time.time()
        await self._list_members(now)
        began = time.thread_time()
        if runs := self._agents.handlers:
            captured = (uid for uid in self._held for kind in AgentKind if AgentId(uid, kind) in runs)
            watcher.being_captured(captured, now)
        watcher.look(now)  # by the earlier time, so that no episode is judged on what is not fresh
        orders = list(watcher.orders(now, len(self._agents.watches)))
        self._pace.looked(self, time.thread_time() - began + self._status_seconds, len(watcher.jobs))
        await self._send(orders)
        self._tend_the_cases(now)
        for job in watcher.jobs.values():
            if (what := f"store {job.name.kind} {job.name.name}") not in self._working and self._keeper.is_due(
                job, now
            ):
                self._start(what, self._keeper.keep, job)
        if survey := watcher.take_survey(now):
            name, surveyed = survey
            self._start(f"survey {name}", self._ports.start_survey, name, captures.spec_for(watcher.spec, surveyed))
        self._announce_the_unwatched()
        self._start("see what is queued", self._see_the_queued)
        if lacks_room(self.status) and not self._is_settling(now):
            self._start("store the list of all its jobs", self._store_the_whole)
        self._start("publish", self.publish)

    def _tend_the_cases(self, now: float) -> None:
        for case in self.watcher.cases:
            name = case.incident.id
            if case.store_at and case.store_at[0] <= now:
                self._start(f"store {name}", self._store, case)
            # Only once the status names it, so that no restart can lose a capture or repeat one.
            if case.incident.capture is CaptureState.RUNNING and any(
                incident.session == case.incident.session for incident in self._written.incidents or ()
            ):
                self._start(f"capture {name}", self._follow, case)
            if case.stage and case.stage != case.incident.announced:
                self._start(f"announce {name}", self._announce, case)

    def _is_settling(self, now: float) -> bool:
        """Whether it may know less of its jobs than an earlier controller has written."""
        returning = self.watcher.returning
        awaits_pods = not returning.is_listed or now - returning.since < _SETTLE_SECONDS
        awaits_ledgers = self._has_unlisted_jobs and not self._keeper.has_tried_all
        return (awaits_pods or awaits_ledgers) and now - self._began < _LONGEST_SETTLE_SECONDS

    async def _store_the_whole(self) -> None:
        whole = await whole_of(self.watcher, time.time)
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                self._url = await self._ports.store_watch(whole)
        except Exception as error:
            log.warning("The watch %s could not store the list of all its jobs: %r", self._title, error)
        await asyncio.sleep(_WHOLE_SECONDS)

    async def store_the_jobs(self) -> None:
        """As they are now, since nothing will look at them again."""
        for job in list(self.watcher.jobs.values()):
            what = f"store {job.name.kind} {job.name.name}"
            while writing := self._working.get(what):
                await writing
            self._start(what, self._keeper.keep, job)
            await self._working[what]

    async def _see_the_queued(self) -> None:
        if (held := await self._ports.without_pods()) is not None:
            self.watcher.without_pods = held
        await asyncio.sleep(QUEUED_SECONDS)

    async def _list_members(self, now: float) -> None:
        watcher, asked = self.watcher, self._lists_asked
        new = [episode for job in watcher.jobs.values() for episode in job.episodes if episode.is_new]
        members = await self._ports.members(fresh=self._lists_made < asked or watcher.needs_fresh_members(now))
        for episode in new:
            episode.is_new = False
        if members is not None:
            watcher.set_members(members, now)
            await self._hold(set(filter(watcher.has, self._held | {member.uid for member in members})))
        self._lists_made = asked
        for job, episode in watcher.due_episodes(now):
            episode.is_job_stopped, episode.deadline = await self._ports.stop_of(job.name, job.pods_that_stay)

    def _announce_the_unwatched(self) -> None:
        jobs = self.watcher.jobs
        for listed in self.status.jobs or ():
            name = listed.workload
            if listed.state is JobState.UNWATCHED and listed.note and name in jobs and name not in self._unwatched:
                self._unwatched.add(name)
                self._start(
                    f"announce {name}", self._ports.announce_unwatched, name, listed.note_text, jobs[name].started
                )
        self._unwatched &= jobs.keys()

    def _start(self, what: str, work: Any, *args: Any) -> None:
        """Slow storage, or a slow API server, holds up no decision."""
        if what not in self._working:
            self._working[what] = asyncio.create_task(self._try(what, work(*args)))

    async def _try(self, what: str, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Exception as error:
            log.warning("The watch %s could not %s: %r", self._title, what, error)
            await asyncio.sleep(2)
        finally:
            del self._working[what]

    async def _hold(self, uids: set[str]) -> None:
        agents, gone, new = self._agents, self._held - uids, uids - self._held
        self._held = uids
        released = [uid for uid in gone if agents.watches.get(AgentId(uid)) is self]
        for uid in released:
            del agents.watches[AgentId(uid)]
        for uid in new:
            agents.watches[AgentId(uid)] = self
            self.watcher.set_connected(uid, AgentId(uid) in agents.connections)
        await self._send((uid, Watch(0)) for uid in released)

    async def _send(self, orders: Iterable[tuple[str, Watch]]) -> None:
        async def send(uid: str, order: Watch) -> None:
            if connection := self._agents.connections.get(AgentId(uid)):
                await connection.send(order)

        await asyncio.gather(*(send(uid, order) for uid, order in orders))

    async def publish(self, at_once: bool = False) -> None:
        now, written, began = time.time(), self._written, time.thread_time()
        status = status_of(self.watcher, written, self.generation, now)
        self._status_seconds = time.thread_time() - began
        self._incidents = [case.incident for case in self.watcher.cases]
        if self._is_resumed and self._is_settling(now) and not at_once:
            status = while_settling(status, written, self.watcher, now)
        self.status = status = status.model_copy(update={"url": self._url if lacks_room(status) else None})
        if at_once or now - self._written_at >= pause_before_writing(status, written):
            status = stamped(status, self.watcher, now, written.jobs or ())
            await self._ports.publish(status)
            self._written, self._written_at = status, now

    async def _follow(self, case: Case) -> None:
        status = await self._ports.capture_status(case.incident)
        if status and status.has_ended:
            case.captured(status, time.time())
            if job := self.watcher.jobs.get(case.incident.workload):
                loss.take_the_latest(job, [loss.reading_of(case.incident.session or "", status)], time.time())
        elif status is None and (time.time() - case.capture_began > _CREATE_SECONDS or not case.is_open):
            cause = "Its ProfileSession was deleted." if case.is_open else "It ended before it could be captured."
            case.change(capture=CaptureState.DONE, session=None, note=cause)
        elif status is None:
            try:
                spec = captures.session_spec(self.watcher.spec, case.incident, case.pause_every)
                await self._ports.start_capture(case.incident, spec)
            except CaptureRefused as error:
                case.change(capture=CaptureState.DONE, session=None, note=f"Its capture was refused: {error}")

    async def _read_the_output(self, case: Case) -> None:
        """Once for each culprit. A later attempt adds nothing, and Kubernetes keeps only the last two logs."""
        incident, culprit = case.incident, case.culprit
        is_named = culprit or (incident.type is IncidentType.HANG and incident.rank is not None and case.is_open)
        if not is_named or (case.output and incident.count):
            return
        ending = culprit.ending if culprit else None
        own, container = (ending.output, ending.container) if ending else ("", None)
        if case.output_asked_for == (wanted := (incident.rank, incident.pod, own or case.capture_report)):
            return
        case.output_asked_for = wanted
        text = own = own if ending else await self._output_in_the_capture(case)
        try:
            async with asyncio.timeout(_LOG_SECONDS):
                # Kubernetes gives a container's end only to the second.
                span = (ending.born, ending.at + (ending.pid == 0)) if ending else (0, None)
                text = own or await self._ports.log(incident, container, *span)
        except Exception as error:
            log.info("The watch %s could not read a log: %r", self._title, error)
        if output := last_output.of(text, incident.rank, incident.pod, container, is_shared=not own):
            case.wrote(output)

    async def _output_in_the_capture(self, case: Case) -> str:
        """Of the rank that a hang names, if it has files of its own."""
        try:
            async with asyncio.timeout(_CAPTURED_SECONDS):
                if report := case.capture_report:
                    manifest = read_manifest(await self._ports.read_captured(report, MANIFEST))
                    if path := last_output.stored_at(manifest, case.incident.rank, case.incident.pod):
                        return msgspec.json.decode(await self._ports.read_captured(report, path), type=RankState).output
        except Exception as error:
            log.info("The watch %s could not read a capture: %r", self._title, error)
        return ""

    async def _store(self, case: Case) -> None:
        await self._read_the_output(case)
        now, incident, job = time.time(), case.incident, self.watcher.jobs.get(case.incident.workload)
        case.store_at = [at for at in case.store_at if at > now] or ([now + _REDRAW_SECONDS] if case.is_open else [])
        title = f"{self._title}, {incident.workload.kind} {incident.workload.name}"
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                body = await self._ports.read(incident, files.INCIDENT) if case.is_restored else None
                stored = files.files_of(case, title, job.timeline if job else None, files.read(body or b""), now)
                fields: dict[str, Any] = {"url": await self._ports.store(incident, stored)}
            # The note of an older controller has no code, and is about the report if that was never stored.
            is_old_failure = case.is_restored and not incident.url and not case.incident.note_parts
            if is_old_failure or case.incident.note_text.has(about_watches.REPORT_NOT_STORED):
                fields |= noted(None)
            case.is_bucket_away = False
        except Exception as error:
            case.is_bucket_away = True
            case.store_at = sorted([now + _RETRY_SECONDS, *case.store_at])
            fields = noted(join(about_watches.REPORT_NOT_STORED(), str(error) or "The bucket did not answer."))
        case.incident = case.incident.model_copy(update=fields)
        case.is_stored = 0 not in case.store_at

    async def _announce(self, case: Case) -> None:
        if stage := case.stage:
            await self._ports.announce(case.incident, stage)
            case.incident = case.incident.model_copy(update={"announced": stage})
