"""The agent's side of the protocol, whatever carries the messages."""

import asyncio
import itertools
import logging
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

import msgspec

from rankscope import __version__
from rankscope.records import protocol
from rankscope.records.job_identity import JobIdentity
from rankscope.records.protocol import Answer, Envelope, Hello, Ping, Plan, Pong, Probe, Request, Trust, Watch
from rankscope_sidecar.clock_offset import ClockOffset

log = logging.getLogger(__name__)

_PINGS_IN_A_BURST = 4
_HEARTBEATS_BETWEEN_BURSTS = 7.5

Handler = Callable[[Probe | Plan | Watch], Envelope | None]


class ControllerAway(Exception):
    pass


class Channel(ABC):
    def __init__(self) -> None:
        self.clock = ClockOffset()
        self.job: JobIdentity | None = None
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._pings_left = 0
        self._heartbeat_seconds, self._ticket = protocol.HEARTBEAT_SECONDS, ""

    @abstractmethod
    async def run(self, handle: Handler) -> None:
        """Stays connected until it is cancelled."""

    @abstractmethod
    async def send(self, message: Envelope) -> bool:
        """False if there is no connection. What matters is asked for again when there is one."""

    async def greet(self, job: JobIdentity | None = None) -> None:
        """At the start of each connection, and with each new job."""
        self.job = job or self.job
        await self.send(Hello(__version__, self.job))

    def trust(self, ca: str) -> None:  # noqa: B027
        """For a channel that has certificates."""

    async def ask(self, request: Request, timeout_seconds: float) -> Answer:
        """Send the request under a fresh id. Raises ControllerAway."""
        request = msgspec.structs.replace(request, id=next(self._ids))
        waiter = self._waiting[request.id] = asyncio.Future[Answer]()
        try:
            async with asyncio.timeout(timeout_seconds):
                if not await self.send(request):
                    raise ControllerAway
                return await waiter
        except TimeoutError:
            raise ControllerAway from None
        finally:
            del self._waiting[request.id]

    def _fail_open_requests(self) -> None:
        for waiter in self._waiting.values():
            if not waiter.done():
                waiter.set_exception(ControllerAway())

    async def _measure_the_clock(self) -> None:
        """In a large fleet, bursts would be a third of the controller's messages. The heartbeats measure it too."""
        self._pings_left = _PINGS_IN_A_BURST - 1 if self._heartbeat_seconds <= protocol.HEARTBEAT_SECONDS else 0
        await self.send(Ping(time.time()))

    async def _measure_the_clock_now_and_then(self) -> None:
        while True:
            await self._measure_the_clock()
            await asyncio.sleep(_HEARTBEATS_BETWEEN_BURSTS * self._heartbeat_seconds * random.uniform(0.75, 1.25))

    async def _receive(self, data: bytes, handle: Handler) -> None:
        try:
            message = protocol.decode_from_controller(data)
        except protocol.ProtocolError as error:
            log.warning("Ignored a message from the controller: %s", error)
            return
        match message:
            case Pong():
                self.clock.add(message.sent, message.now, time.time())
                self._heartbeat_seconds, self._ticket = message.heartbeat_seconds, message.ticket
                if self._pings_left:
                    self._pings_left -= 1
                    await self.send(Ping(time.time()))
            case Answer():
                if (waiter := self._waiting.get(message.id)) and not waiter.done():
                    waiter.set_result(message)
            case Trust():
                self.trust(message.ca)
            case Probe() | Plan() | Watch():
                if reply := handle(message):
                    await self.send(reply)
