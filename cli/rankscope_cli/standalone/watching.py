"""`rankscope run --watch`: a watch's ports, with launchers for pods and a folder for the bucket and the status."""

import asyncio
import os
import secrets
import shlex
import stat
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from rankscope.analysis.collected import File
from rankscope.analysis.lives import Job
from rankscope.api.job_report import Price
from rankscope.api.spec import Spec
from rankscope.api.status import Phase, Reason, Status
from rankscope.api.watch import CaptureSpec, CaptureTemplate, Incident, JobName, JobState, WatchSpec, WatchStatus
from rankscope.client.fetch.folder import arrange
from rankscope.client.fetch.remote import run_in_folder
from rankscope.cluster import Json
from rankscope.errors import UserError
from rankscope.messages.text import Text, render
from rankscope.messages.voices import STANDALONE
from rankscope.messages.wording import without_secrets_of
from rankscope.records.analysis import FindingType, History
from rankscope.run.decisions.status import StatusFields, with_phase
from rankscope.run.driver import Driver
from rankscope.run.ports import Ports
from rankscope.run.states import machine
from rankscope.run.states.model import Setting
from rankscope.storage.atomic import replacing
from rankscope.storage.folder import FolderStore
from rankscope.storage.layout import BUCKET
from rankscope.storage.location import REPORT
from rankscope.watch import last_output, unwatched
from rankscope.watch.driver import CaptureRefused, WatchDriver
from rankscope.watch.episode import Stop
from rankscope.watch.event_text import news
from rankscope.watch.members import Member
from rankscope.watch.watcher import Watcher
from rankscope_cli.standalone import messages
from rankscope_cli.standalone.adapters import FolderStorage, LauncherDiscovery, fate_of
from rankscope_cli.standalone.agents import Site
from rankscope_cli.standalone.mailboxes import MailboxServer

_UPLOAD_TIMEOUT_SECONDS = 60.0
_FINISH_SECONDS = 60.0
_POLL_SECONDS = 0.1


class _CaptureStatus:
    def __init__(self) -> None:
        self.status = Status()

    def set_phase(self, phase: Phase, reason: Reason, message: Text | str, fields: StatusFields) -> None:
        self.status = with_phase(self.status, phase, reason, message, time.time(), fields)

    def reset(self) -> None:
        self.status = Status()

    def warn(self, reason: Reason | FindingType, message: str) -> None:
        """The incident says the same."""

    async def flush(self) -> bool:
        return True


class FolderPorts:
    def __init__(self, site: Site, server: MailboxServer, began: float, resumes: bool) -> None:
        assert site.spec.target.workload
        self.namespace = None
        self.price: Price | None = None
        self._site = site
        self._server = server
        self._began = began
        self._resumes = resumes
        self._job = JobName(kind=site.spec.target.workload.kind, name=site.spec.target.workload.name)
        self._members: list[Member] = []
        self._captures: dict[str | None, asyncio.Task[Status]] = {}
        self._bucket = asyncio.Lock()  # the agents write every run into one folder
        self._driver: Driver | None = None

    async def members(self, fresh: bool) -> list[Member] | None:
        if not fresh and len(self._members) == len(self._server.heard_from):
            return None
        self._members = [self._member(name, launcher.node) for name, launcher in self._server.heard_from.items()]
        return self._members

    def _member(self, launcher: str, node: str) -> Member:
        fate = fate_of(self._site.folder, launcher)
        return Member(
            launcher,
            self._job,
            node=node,
            started=self._began,
            is_deleted=fate.deleted_at is not None,
            exits=fate.exits,
            deleted_at=fate.deleted_at or 0,
            is_deletion_exact=True,
            running_since=self._began,
            unwatched_because=self._site.prepared.unwatched,
        )

    async def without_pods(self) -> None:
        return None

    async def stop_of(self, job: JobName, staying: int) -> Stop:
        """Ctrl-C on one node stops the whole job."""
        return Stop(any(member.is_deleted for member in self._members))

    async def start_capture(self, incident: Incident, spec: Json) -> None:
        if incident.session not in self._captures:
            self._captures[incident.session] = asyncio.create_task(self._capture(incident, Spec.model_validate(spec)))

    async def start_survey(self, name: str, spec: Json) -> None:
        raise CaptureRefused("Without a cluster, leave --watch out to capture a job once.")

    async def capture_status(self, incident: Incident) -> Status | None:
        if (task := self._captures.get(incident.session)) is None:
            return None
        if task.done() and task.exception():
            message = messages.cause_of(task.exception())
            return with_phase(Status(), Phase.FAILED, Reason.INTERNAL_ERROR, message, time.time(), {})
        return task.result() if task.done() else Status()

    def withdraw(self) -> None:
        if self._driver:
            self._driver.withdraw()

    async def _capture(self, incident: Incident, spec: Spec) -> Status:
        folder, server, sink = self._site.folder, self._server, _CaptureStatus()
        steps = incident.before_micros, incident.during_micros
        history = History(steps[0], steps[1]) if steps[0] and steps[1] else None
        nonce, since = secrets.token_hex(4), server.agents.listening_since
        setting = Setting("", self._job.name, nonce, _UPLOAD_TIMEOUT_SECONDS, since, history, is_automatic=True)
        ports = Ports(server.agents, LauncherDiscovery(server, None), FolderStorage(folder), sink, time.time)
        async with self._bucket:
            self._driver = Driver(incident.id, ports, machine.start(setting, spec, time.time(), time.time()))
            await self._driver.run()
            target = folder.capture(incident.id)
            folder.set_aside_earlier_run(target)
        if not sink.status.has_ended:
            message = "The command ended before it began."
            return with_phase(Status(), Phase.FAILED, Reason.NO_PODS, message, time.time(), {})
        if not sink.status.report:
            return sink.status
        with suppress(UserError):
            await asyncio.to_thread(arrange, run_in_folder(target).manifest, target)
        return sink.status.model_copy(update={"report": str(target / REPORT)})

    async def store(self, incident: Incident, files: dict[str, File]) -> str:
        return await asyncio.to_thread(_write, self._site.folder.incident(incident.id), files)

    async def read(self, incident: Incident, name: str) -> bytes | None:
        return _read(self._site.folder.incident(incident.id) / name)

    async def store_watch(self, files: dict[str, File]) -> str:
        """Its one job is in the status, and each incident has its folder."""
        return f"{self._site.folder.root}/"

    async def created(self, job: JobName) -> None:
        return None

    async def store_job(self, folder: str, files: dict[str, File]) -> str:
        return await asyncio.to_thread(_write, self._site.folder.root, files)

    async def read_job(self, folder: str, name: str) -> bytes | None:
        """What an earlier command has left there is another job's."""
        return _read(self._site.folder.root / name) if self._resumes else None

    async def read_captured(self, report: str, path: str) -> bytes:
        return await asyncio.to_thread((Path(report).parent / BUCKET / path).read_bytes)

    async def log(self, incident: Incident, container: str | None, start: float, end: float | None) -> str:
        """The command has the streams of this process's parent. Only a plain file can be read without harm."""
        if incident.node != self._site.launcher.node:
            return ""
        return await asyncio.to_thread(_tails, [f"/proc/{os.getppid()}/fd/{number}" for number in (1, 2)])

    async def announce(self, incident: Incident, stage: str) -> None:
        _, reason, message = news(incident, stage, STANDALONE)
        messages.say(f"{reason}: {message}")

    async def announce_unwatched(self, job: JobName, note: Text, started: float) -> None:
        messages.say(f"{JobState.UNWATCHED}: {render(note, STANDALONE)}")

    async def publish(self, status: WatchStatus) -> None:
        with replacing(self._site.folder.watch_status) as partial:
            partial.write_bytes(msgspec.json.format(msgspec.json.encode(status.as_json())))


def _write(folder: Path, files: dict[str, File]) -> str:
    for name, (body, content_type) in files.items():
        FolderStore(folder).put(name, body, content_type)
    return f"{folder}/"


def _read(path: Path) -> bytes | None:
    with suppress(FileNotFoundError):
        return path.read_bytes()
    return None


def _tails(paths: list[str]) -> str:
    texts = {}
    for path in paths:
        with suppress(OSError):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                with open(path, "rb") as file:
                    start = file.seek(max(0, status.st_size - last_output.READ_BYTES))
                    text = file.read(last_output.READ_BYTES).decode(errors="replace")
                texts[status.st_ino] = text.partition("\n")[2] if start else text
    return without_secrets_of(os.environ, "\n".join(texts.values()))


def _stored(site: Site) -> WatchStatus:
    with suppress(OSError, ValueError):
        return WatchStatus.model_validate_json(site.folder.watch_status.read_bytes(), extra="ignore")
    return WatchStatus()


async def lead(site: Site, server: MailboxServer, resumes: bool, began: float, agents_ended: asyncio.Event) -> None:
    """Until this launcher's command and its agents have ended, and what they said has been stored."""
    template = CaptureTemplate(spec=CaptureSpec(window=site.spec.window, collectors=site.spec.collectors))
    with suppress(OSError):  # a wrong command fails sooner than this process starts
        began = min(began, site.folder.description(site.launcher.name).stat().st_mtime)
    stored, ports = _stored(site) if resumes else WatchStatus(), FolderPorts(site, server, began, resumes)
    watcher = Watcher(site.launcher.name, WatchSpec(template=template), stored, began, time.time())
    driver = WatchDriver("watch", watcher, stored, server.agents, ports)
    driver.generation = 1
    running = asyncio.create_task(driver.run())
    if not resumes:
        messages.say(f"To follow it in a browser: rankscope ui {shlex.quote(str(site.folder.root))}")
    try:
        await agents_ended.wait()
        ports.withdraw()
        is_last = all(launcher.name == site.launcher.name for launcher in server.present)
        deadline = time.monotonic() + _FINISH_SECONDS
        await asyncio.sleep(2 * _POLL_SECONDS)  # for the agents' last lines
        driver.list_again()
        for ends_the_incidents in (False, is_last):
            if ends_the_incidents:
                watcher.end_all(time.time())
            while driver.is_busy and time.monotonic() < deadline:
                await asyncio.sleep(_POLL_SECONDS)
        await driver.store_the_jobs()
        await driver.publish(at_once=True)
    finally:
        running.cancel()
    pulses = [pod.pulse for job in watcher.jobs.values() for pod in job.pods.values() if pod.pulse]
    if is_last and not watcher.cases and pulses and not any(pulse.has_probe for pulse in pulses):
        messages.say(f"The command was unwatched. {unwatched.why(site.prepared.unwatched)}")
    elif is_last:
        for life in filter(None, (job.books.stored for job in watcher.jobs.values())):
            messages.say(f"{Job.model_construct(**dict(life)).verdict} See {site.folder.root / REPORT}")
        messages.tell_watched([case.incident for case in watcher.cases], site.folder.root)
