"""The sidecar's working process: answer the trainers' polls, stay connected, and run one plan at a time."""

import asyncio
import logging
import os
import signal
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from rankscope import __version__, names
from rankscope.outcomes import Outcome
from rankscope.protocol import CollectorResult, Message, Plan, Probe, Problem, Progress, Report
from rankscope_sidecar.controller_client import Hub, Link
from rankscope_sidecar.files import cleanup, untrusted
from rankscope_sidecar.kineto.daemon import Responder
from rankscope_sidecar.run.checkpoint import Entry, Journal

log = logging.getLogger("rankscope_sidecar")

_SWEEP_SECONDS = 60


class Agent:
    def __init__(self, hub: Hub, kineto: Responder, journal: Journal) -> None:
        self.terminating = asyncio.Event()
        self._link = Link(hub, self._handle)
        self._kineto = kineto
        self._journal = journal
        self._entry = journal.load()
        self._work: asyncio.Task[None] | None = None

    @property
    def _is_working(self) -> bool:
        return self._work is not None and not self._work.done()

    def _handle(self, message: Probe | Plan) -> Message | None:
        entry = self._entry
        if isinstance(message, Probe):
            return replace(self._kineto.state(), running=entry.plan.run if entry and self._is_working else None)
        if entry and entry.plan.run == message.run:
            if not self._is_working:
                return entry.report
            return Progress(message.run) if entry.closed else None
        if self._is_working or self.terminating.is_set():
            problem = Problem(Outcome.POD_GONE if self.terminating.is_set() else Outcome.BUSY)
            return Report(message.run, [CollectorResult(name, [problem]) for name in message.collectors])
        self._entry = Entry(message, self._link.clock.seconds)
        self._work = asyncio.create_task(self._carry_out(self._entry))
        return None

    async def _carry_out(self, entry: Entry) -> None:
        from rankscope_sidecar.run.executor import (
            Run,  # with the collectors, it stays out of a sidecar that is never used
        )

        log.info("Run %s begins.", entry.plan.run)
        try:
            await Run(entry, lambda: self._journal.save(entry), self._link, self._kineto, self.terminating).carry_out()
        except Exception as error:
            log.exception("Run %s failed", entry.plan.run)
            problem = Problem(Outcome.ERROR, f"The sidecar failed with {type(error).__name__}.")
            entry.report = entry.report or Report(entry.plan.run, [CollectorResult("", [problem])])
            await self._link.send(entry.report)
        log.info("Run %s has ended.", entry.plan.run)

    async def _sweep_now_and_then(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            if not self._is_working:
                cleanup.sweep([endpoint.folder for endpoint in self._kineto.endpoints.values()], time.time())

    async def serve(self) -> None:
        """Returns once `terminating` is set and what exists has been delivered."""
        background = [asyncio.create_task(self._link.run()), asyncio.create_task(self._sweep_now_and_then())]
        if self._entry and not self._entry.finished:
            self._work = asyncio.create_task(self._carry_out(self._entry))
        await self.terminating.wait()
        if self._work:
            await self._work
        for task in background:
            task.cancel()
        await asyncio.wait(background, timeout=1)


async def _serve(kineto: Responder) -> None:
    hub = Hub(
        host=os.environ[names.HUB_HOST_VARIABLE],
        address=os.environ.get(names.HUB_ADDRESS_VARIABLE),
        port=int(os.environ[names.HUB_PORT_VARIABLE]),
        ca=os.environ[names.HUB_CA_VARIABLE],
        token=lambda: (
            os.environ.get(names.PASS_VARIABLE) or Path(os.environ[names.TOKEN_FILE_VARIABLE]).read_text().strip()
        ),
    )
    state = os.environ.get(names.STATE_DIR_VARIABLE)  # a visitor has no volume
    agent = Agent(hub, kineto, Journal(Path(state) if state else None))
    stops = (signal.SIGTERM, signal.SIGINT)
    for number in stops:
        asyncio.get_running_loop().add_signal_handler(number, agent.terminating.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
    await agent.serve()


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    log.info("Rankscope sidecar %s", __version__)
    os.umask(0)  # the trainers may have any UID, and must be able to write to the socket
    kineto = Responder(untrusted.listed_in(names.FOLDERS_VARIABLE))
    kineto.start()
    try:
        asyncio.run(_serve(kineto))
    except KeyError as missing:
        sys.exit(f"The variable {missing} is not set. The Rankscope webhook sets it when it adds this container.")
    finally:
        kineto.stop()


if __name__ == "__main__":
    main()
