"""The connection to the controller. The sidecar dials out, and dials again for as long as it lives."""

import asyncio
import itertools
import logging
import random
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import msgspec

from rankscope import __version__, protocol
from rankscope.protocol import Answer, Hello, Message, Ping, Plan, Pong, Probe, Request
from rankscope_sidecar.clock_offset import ClockOffset

log = logging.getLogger(__name__)

_PINGS_IN_A_BURST = 4
_BURST_EVERY_SECONDS = 60
_LONGEST_BACKOFF = 8.0


@dataclass(frozen=True)
class ControllerAddress:
    host: str
    address: str | None  # the Service's, for pods that cannot resolve its name
    port: int
    ca: str
    token: Callable[[], str]  # called for each connection, since the kubelet renews it


class ControllerAway(Exception):
    pass


class ControllerClient:
    def __init__(self, address: ControllerAddress, handle: Callable[[Probe | Plan], Message | None]) -> None:
        self.clock = ClockOffset()
        self._address = address
        self._handle = handle
        self._tls = ssl.create_default_context(cadata=address.ca)
        self._socket: aiohttp.ClientWebSocketResponse[bool] | None = None
        self._ids = itertools.count()
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._pings_left = 0

    async def run(self) -> None:
        targets = itertools.cycle(filter(None, (self._address.address, self._address.host)))
        target, backoff, complaints = next(targets), 0.5, set[str]()
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=30, sock_connect=5)) as http:
            while True:
                began = time.monotonic()
                try:
                    await self._converse(http, target)
                    complaints.clear()
                except Exception as error:
                    complaint = f"{target}:{self._address.port}: {_describe(error)}"
                    if complaint not in complaints and len(complaints) < 32:
                        log.warning("Could not reach the controller at %s. Trying again until it works.", complaint)
                        complaints.add(complaint)
                    target = next(targets)
                backoff = 1.0 if time.monotonic() - began > 35 else min(backoff * 1.4, _LONGEST_BACKOFF)
                await asyncio.sleep(backoff * random.uniform(0.3, 1))  # spread out, as all sidecars lose it at once

    async def _converse(self, http: aiohttp.ClientSession, target: str) -> None:
        token = self._address.token()
        host = f"[{target}]" if ":" in target else target
        async with http.ws_connect(
            f"wss://{host}:{self._address.port}{protocol.PATH}",
            ssl=self._tls,
            server_hostname=self._address.host,
            headers={"Authorization": f"Bearer {token}", protocol.VERSION_HEADER: str(protocol.VERSION)},
            heartbeat=30,
            max_msg_size=4 * protocol.MAX_MESSAGE_BYTES,
        ) as socket:
            log.info("Connected to the controller at %s.", target)
            self._socket = socket
            pinging = asyncio.create_task(self._ping_now_and_then())
            try:
                await self.send(Hello(__version__))
                async for frame in socket:
                    if frame.type is aiohttp.WSMsgType.BINARY:
                        await self._receive(frame.data)
            finally:
                pinging.cancel()
                self._socket = None
                for waiter in self._waiting.values():
                    if not waiter.done():
                        waiter.set_exception(ControllerAway())
            log.info("The connection to the controller has closed (%s).", socket.close_code)

    async def _ping_now_and_then(self) -> None:
        while True:
            self._pings_left = _PINGS_IN_A_BURST - 1
            await self.send(Ping(time.time()))
            await asyncio.sleep(_BURST_EVERY_SECONDS * random.uniform(0.75, 1.25))

    async def _receive(self, data: bytes) -> None:
        try:
            message = protocol.decode_from_controller(data)
        except protocol.ProtocolError as error:
            log.warning("Ignored a message from the controller: %s", error)
            return
        match message:
            case Pong():
                self.clock.add(message.sent, message.now, time.time())
                if self._pings_left:
                    self._pings_left -= 1
                    await self.send(Ping(time.time()))
            case Answer():
                if (waiter := self._waiting.get(message.id)) and not waiter.done():
                    waiter.set_result(message)
            case Probe() | Plan():
                if reply := self._handle(message):
                    await self.send(reply)

    async def send(self, message: Message) -> bool:
        """False if there is no connection. What matters is asked for again when there is one."""
        with suppress(OSError, aiohttp.ClientError):
            if self._socket:
                await self._socket.send_bytes(protocol.encode(message))
                return True
        return False

    async def ask(self, request: Request, seconds: float) -> Answer:
        """Send the request under a fresh id."""
        request = msgspec.structs.replace(request, id=next(self._ids))
        waiter = self._waiting[request.id] = asyncio.Future[Answer]()
        try:
            async with asyncio.timeout(seconds):
                if not await self.send(request):
                    raise ControllerAway
                return await waiter
        except TimeoutError:
            raise ControllerAway from None
        finally:
            del self._waiting[request.id]


def _describe(error: Exception) -> str:
    # The repr of aiohttp's errors holds the request's headers, and so the token.
    if isinstance(error, aiohttp.ClientResponseError):
        causes = {401: "it refused the pod's token", 426: "it does not speak this sidecar's protocol"}
        return causes.get(error.status, f"it answered {error.status}")
    return str(error) or type(error).__name__
