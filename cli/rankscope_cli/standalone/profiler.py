"""The second process of `rankscope run`: lead the run or follow it, and stop the agents when the command has ended."""

import asyncio
import logging
import os
import secrets
import subprocess
import time
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from rankscope import durations
from rankscope.api.status import Phase, Status
from rankscope.client.fetch.folder import arrange
from rankscope.client.fetch.remote import run_in_folder
from rankscope.errors import UserError
from rankscope.records.analysis import Finding
from rankscope.run.driver import Driver
from rankscope.run.ports import Ports
from rankscope.run.states import machine
from rankscope.run.states.model import Setting
from rankscope.storage.mailbox import HEARTBEAT_SECONDS
from rankscope_cli.standalone import early_crash, messages, watching
from rankscope_cli.standalone.adapters import FolderStorage, LauncherDiscovery, TermStatus
from rankscope_cli.standalone.agents import Site
from rankscope_cli.standalone.election import Election
from rankscope_cli.standalone.mailboxes import MailboxServer
from rankscope_cli.standalone.messages import say

log = logging.getLogger(__name__)

_WATCH_SECONDS = 0.25
_USUAL_WAIT_SECONDS = 45.0  # beyond the delay; a longer one is explained
_UPLOAD_TIMEOUT_SECONDS = 60.0
_SCROLLS_AWAY_SECONDS = 10.0


def profile(site: Site, agents: list[subprocess.Popen[bytes]], ended: int, log_file: TextIO) -> None:
    """`ended` is a pipe that gives the command's PID, and closes when the first process has nothing more to say."""
    logging.basicConfig(stream=log_file, format="%(asctime)s %(levelname)s %(message)s")
    asyncio.run(_Profiler(site, agents).run(ended))


def _wait_for_the_command(ended: int) -> None:
    """The pipe also closes if the first process is killed. The command may live on then, and still needs its agent."""
    with open(ended, "rb") as pipe, suppress(ValueError, ProcessLookupError):
        pid = int(pipe.read())
        while True:
            with suppress(PermissionError):
                os.kill(pid, 0)
            time.sleep(_WATCH_SECONDS)


async def _first_of(*work: Coroutine[Any, Any, None]) -> None:
    tasks = list(map(asyncio.create_task, work))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()


class _Profiler:
    def __init__(self, site: Site, agents: list[subprocess.Popen[bytes]]) -> None:
        self._site = site
        self._agents = agents
        self._election = Election(site.folder.terms)
        self._command_ended, self._agents_ended = asyncio.Event(), asyncio.Event()
        self._driver: Driver | None = None
        self._crash: Finding | None = None

    async def run(self, ended: int) -> None:
        site, stopping = self._site, asyncio.create_task(self._stop_with_the_command(ended))
        status = None
        try:
            status = await (self._take_part_in_a_watch() if site.watches else self._take_part())
        except Exception as error:
            log.exception("The run failed")
            say(f"The capture failed, and the command goes on. {messages.cause_of(error)}")
        told = time.monotonic()
        if not self._command_ended.is_set():
            site.leave()
        await stopping
        if self._crash and not (status and status.verdict):
            messages.tell_crash(self._crash)
        if status and status.verdict and time.monotonic() - told > _SCROLLS_AWAY_SECONDS:
            messages.remind(status, site.folder.root)
        site.clean_up()

    async def _stop_with_the_command(self, ended: int) -> None:
        await asyncio.to_thread(_wait_for_the_command, ended)
        self._command_ended.set()
        if self._driver:
            self._driver.withdraw()
        for agent in self._agents:
            agent.terminate()  # it first delivers what there is
        for agent in self._agents:
            await asyncio.to_thread(agent.wait)
        self._agents_ended.set()
        if not self._site.watches:
            self._crash = early_crash.find(self._site)
            self._site.leave()

    def _check_the_folder(self) -> None:
        if not (self._site.is_present or self._command_ended.is_set()):
            raise UserError(f"Something emptied {self._site.folder.root}. Name an --out that the job leaves alone.")

    async def _take_part(self) -> Status | None:
        """Returns the last status, if it was this launcher that saw the run through."""
        site = self._site
        while True:
            self._check_the_folder()
            status = self._election.watch().status_for(site.launcher.name)
            if status and status.has_ended:
                messages.tell_follower(status, site.folder.root)
                return None
            has_begun = status is not None and machine.can_resume(status)
            if self._command_ended.is_set() and not has_begun:
                messages.tell_unfinished(None)
                return None
            if self._election.try_to_lead() and (
                last := await self._lead(status if status and has_begun else Status())
            ):
                return last
            await asyncio.sleep(_WATCH_SECONDS)

    async def _take_part_in_a_watch(self) -> Status | None:
        """Its status is in a file of its own, and the terms only say who leads."""
        site, began = self._site, time.time()
        while True:
            self._check_the_folder()
            resumes = site.launcher.name in self._election.watch().launchers
            if self._agents_ended.is_set():
                return None
            if self._election.try_to_lead():
                if not resumes:
                    self._tell_where(site.folder.set_aside_earlier_run())
                    self._tell_where(site.folder.set_aside_earlier_job())
                server = MailboxServer(site.folder, site.launcher)
                sink = TermStatus(self._election, server, Status())
                await _first_of(
                    watching.lead(site, server, resumes, began, self._agents_ended), server.serve(), self._beat(sink)
                )
                sink.publish(is_over=True)
            await asyncio.sleep(0 if self._agents_ended.is_set() else _WATCH_SECONDS)

    @staticmethod
    def _tell_where(earlier: Path | None) -> None:
        if earlier:
            messages.say(f"The earlier run in this folder is now in {earlier}.")

    async def _lead(self, stored: Status) -> Status | None:
        """Returns the last status, or None if another launcher has taken over."""
        self._tell_where(self._site.folder.set_aside_earlier_job())
        server = MailboxServer(self._site.folder, self._site.launcher)
        sink = TermStatus(self._election, server, stored)
        await _first_of(self._drive(server, sink), server.serve(), self._beat(sink))
        if not sink.publish(is_over=True):
            return None
        if sink.status.has_ended:
            messages.tell_result(sink.status, self._site.folder.root, self._site.folder.log(self._site.launcher.name))
        else:
            messages.tell_unfinished(sink.furthest)
        return sink.status

    async def _drive(self, server: MailboxServer, sink: TermStatus) -> None:
        site = self._site
        discovery = LauncherDiscovery(server, site.expected_launchers)
        ports = Ports(server.agents, discovery, FolderStorage(site.folder), sink, time.time)
        assert site.spec.target.workload
        while machine.can_resume(sink.status) or not (sink.status.has_ended or self._command_ended.is_set()):
            if time.monotonic() < sink.not_before:
                await asyncio.sleep(_WATCH_SECONDS)
                continue
            name, now = site.spec.target.workload.name, time.time()
            setting = Setting("", name, secrets.token_hex(4), _UPLOAD_TIMEOUT_SECONDS, server.agents.listening_since)
            resumes = machine.can_resume(sink.status)
            first = machine.resume(setting, sink.status) if resumes else machine.start(setting, site.spec, now, now)
            self._driver = Driver(name, ports, first)
            await self._driver.run()
        if sink.status.report:
            try:
                await asyncio.to_thread(arrange, run_in_folder(site.folder.root).manifest, site.folder.root)
            except UserError as error:
                say(str(error))

    async def _beat(self, sink: TermStatus) -> None:
        """Returns if another launcher has taken over."""
        explain_at = time.monotonic() + durations.seconds(self._site.spec.window.delay) + _USUAL_WAIT_SECONDS
        while sink.publish():
            self._check_the_folder()
            if sink.status.phase is Phase.PENDING and time.monotonic() > explain_at:
                explain_at = float("inf")
                messages.tell_waiting(sink.status, self._site.expected_launchers)
            await asyncio.sleep(HEARTBEAT_SECONDS)
