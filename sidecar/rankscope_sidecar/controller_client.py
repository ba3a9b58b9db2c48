"""The connection to the controller. The sidecar connects, and connects again for as long as it lives."""

import asyncio
import itertools
import logging
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from rankscope.records import protocol
from rankscope.records.protocol import Envelope
from rankscope.retry import RECONNECTING
from rankscope.storage.atomic import replacing
from rankscope_sidecar.channel import Channel, Handler

log = logging.getLogger(__name__)

_STABLE_SECONDS = 35.0  # a connection that lasted longer than an attempt can was no failure
_ENDS = (aiohttp.WSMsgType.CLOSE, aiohttp.WSMsgType.CLOSING, aiohttp.WSMsgType.CLOSED)


@dataclass(frozen=True)
class ControllerAddress:
    host: str
    address: str | None  # the Service's, for pods that cannot resolve its name
    port: int
    ca: str
    token: Callable[[], str]  # called for each connection, since the kubelet renews it


class ControllerClient(Channel):
    def __init__(self, address: ControllerAddress, state_folder: Path | None = None) -> None:
        super().__init__()
        self._address = address
        self._ca_file = state_folder and state_folder / "ca.crt"
        self._ca = self._ca_file.read_text() if self._ca_file and self._ca_file.exists() else address.ca
        self._tls = ssl.create_default_context(cadata=self._ca)
        self._socket: aiohttp.ClientWebSocketResponse[bool] | None = None

    def trust(self, ca: str) -> None:
        if ca != self._ca:
            self._tls, self._ca = ssl.create_default_context(cadata=ca), ca
            log.info("The controller has a new CA, and the old one is no longer trusted.")
            if self._ca_file:
                with suppress(OSError), replacing(self._ca_file) as partial:
                    partial.write_text(ca)

    async def run(self, handle: Handler) -> None:
        targets = itertools.cycle(filter(None, (self._address.address, self._address.host)))
        target, failures, complaints = next(targets), 0, set[str]()
        while True:
            began, limits = time.monotonic(), aiohttp.ClientTimeout(total=30, sock_connect=5 * self._patience)
            try:
                async with aiohttp.ClientSession(timeout=limits) as http:
                    await self._converse(http, target, handle)
                complaints.clear()
            except Exception as error:
                complaint = f"{target}:{self._address.port}: {_describe(error)}"
                if complaint not in complaints and len(complaints) < 32:
                    log.warning("Could not reach the controller at %s. Trying again until it works.", complaint)
                    complaints.add(complaint)
                target = next(targets)
            failures = 1 if time.monotonic() - began > _STABLE_SECONDS else failures + 1
            await asyncio.sleep(RECONNECTING.jittered(failures) * self._patience)

    @property
    def _patience(self) -> float:
        """Above 1 in a large fleet, whose sidecars all come at once after a failover."""
        return max(1, self._heartbeat_seconds / protocol.HEARTBEAT_SECONDS)

    async def _converse(self, http: aiohttp.ClientSession, target: str, handle: Handler) -> None:
        token = self._address.token()
        host = f"[{target}]" if ":" in target else target
        async with http.ws_connect(
            f"wss://{host}:{self._address.port}{protocol.PATH}",
            ssl=self._tls,
            server_hostname=self._address.host,
            headers={
                "Authorization": f"Bearer {token}",
                protocol.VERSION_HEADER: str(protocol.VERSION),
                protocol.TICKET_HEADER: self._ticket,
            },
            timeout=aiohttp.ClientWSTimeout(ws_close=1),
            max_msg_size=4 * protocol.MAX_MESSAGE_BYTES,
        ) as socket:
            log.info("Connected to the controller at %s.", target)
            self._socket = socket
            pinging = asyncio.create_task(self._measure_the_clock_now_and_then())
            try:
                await self.greet()
                while (frame := await self._next_frame(socket)) and frame.type not in _ENDS:
                    if frame.type is aiohttp.WSMsgType.BINARY:
                        await self._receive(frame.data, handle)
            finally:
                pinging.cancel()
                self._socket = None
                self._fail_open_requests()
            log.info("The connection to the controller has closed (%s).", socket.close_code)

    async def _next_frame(self, socket: "aiohttp.ClientWebSocketResponse[bool]") -> Any:
        """None if the controller does not answer a heartbeat. aiohttp's own could not be slowed while it runs."""
        with suppress(TimeoutError):
            return await socket.receive(self._heartbeat_seconds)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._heartbeat_seconds / 2):
                await self.send(protocol.Ping(time.time()))
                return await socket.receive()
        return None

    async def send(self, message: Envelope) -> bool:
        with suppress(OSError, aiohttp.ClientError):
            if self._socket:
                await self._socket.send_bytes(protocol.encode(message))
                return True
        return False


def _describe(error: Exception) -> str:
    # The repr of aiohttp's errors holds the request's headers, and so the token.
    if isinstance(error, aiohttp.ClientResponseError):
        causes = {401: "it refused the pod's token", 426: "it does not speak this sidecar's protocol"}
        return causes.get(error.status, f"it answered {error.status}")
    return str(error) or type(error).__name__
