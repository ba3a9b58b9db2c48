"""The server that sidecars dial. A sidecar is known by its token alone: no message names a pod."""

import asyncio
import asyncio.sslproto
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Protocol

from aiohttp import WSCloseCode, WSMsgType, web

from rankscope import protocol
from rankscope.protocol import Answer, Message, Ping, PodReport, Pong, Probe, Progress, Request, State
from rankscope_operator.agents.auth import Authenticator, Identity, TryLater, Unauthenticated

log = logging.getLogger(__name__)

MESSAGES_PER_SECOND = 50
MESSAGE_BURST = 500
_BYTES_PER_MESSAGE = 16 << 10  # a larger one counts as several
_REQUESTS_AT_ONCE = 4
_HEARTBEAT_SECONDS = 20

# asyncio gives each TLS connection a buffer of 256 KiB, which for a large job is half of the controller's memory.
setattr(asyncio.sslproto.SSLProtocol, "max_size", 16 << 10)  # noqa: B010


class RunHandler(Protocol):
    """The run that has a pod. A pod is in one run at a time."""

    name: str

    async def connected(self, sidecar: "AgentConnection") -> None: ...

    def disconnected(self, agent_id: str) -> None: ...

    def heard(self, agent_id: str, message: Progress | PodReport) -> None: ...

    async def answer(self, agent_id: str, request: Request) -> Answer: ...


class AgentConnection:
    def __init__(self, identity: Identity, socket: web.WebSocketResponse) -> None:
        self.identity = identity
        self.socket = socket
        self.requests: set[asyncio.Task[None]] = set()
        self.probes: set[asyncio.Future[State]] = set()
        self._allowance, self._counted_at = float(MESSAGE_BURST), time.monotonic()

    def within_rate(self, size: int) -> bool:
        now = time.monotonic()
        self._allowance = min(MESSAGE_BURST, self._allowance + (now - self._counted_at) * MESSAGES_PER_SECOND)
        self._allowance -= 1 + size // _BYTES_PER_MESSAGE
        self._counted_at = now
        return self._allowance >= 0

    async def send(self, message: Message) -> None:
        """A sidecar that has gone, or does not read, holds nobody up: it is sent its plan again when it is back."""
        with suppress(OSError):
            async with asyncio.timeout(1):
                await self.socket.send_bytes(protocol.encode(message))


class AgentServer:
    def __init__(self, authenticator: Authenticator) -> None:
        self.sidecars: dict[str, AgentConnection] = {}  # by seat
        self.holders: dict[str, RunHandler] = {}
        self.started = time.time()
        self._authenticator = authenticator

    def application(self) -> web.Application:
        app = web.Application()
        app.add_routes([web.get(protocol.PATH, self._accept)])
        return app

    async def probe(self, agent_ids: Collection[str]) -> dict[str, State]:
        """The state of each sidecar that answers. One that is connected but stalled does not."""
        loop = asyncio.get_running_loop()
        asked = {self.sidecars[agent_id]: loop.create_future() for agent_id in agent_ids if agent_id in self.sidecars}
        if not asked:
            return {}
        try:
            for sidecar, answer in asked.items():
                sidecar.probes.add(answer)
            await asyncio.gather(*(sidecar.send(Probe()) for sidecar in asked))
            await asyncio.wait(asked.values(), timeout=1 + len(asked) / 1000)
        finally:
            for sidecar, answer in asked.items():
                sidecar.probes.discard(answer)
        return {sidecar.identity.agent_id: answer.result() for sidecar, answer in asked.items() if answer.done()}

    async def _accept(self, request: web.Request) -> web.WebSocketResponse:
        version = request.headers.get(protocol.VERSION_HEADER, "")
        if not (version.isascii() and version.isdigit() and int(version[:9]) >= protocol.OLDEST_VERSION):
            raise web.HTTPUpgradeRequired(text=f"{protocol.VERSION_HEADER} must be {protocol.OLDEST_VERSION} or more.")
        try:
            identity = await self._authenticator.identify(
                request.headers.get("Authorization", "").removeprefix("Bearer ")
            )
        except Unauthenticated:
            raise web.HTTPUnauthorized(text="Expected a pod-bound token for this audience.") from None
        except TryLater:
            raise web.HTTPServiceUnavailable(text="The token cannot be reviewed now.") from None

        socket = web.WebSocketResponse(
            heartbeat=_HEARTBEAT_SECONDS, max_msg_size=protocol.MAX_MESSAGE_BYTES, compress=False, timeout=1
        )
        await socket.prepare(request)
        sidecar, earlier = AgentConnection(identity, socket), self.sidecars.get(identity.agent_id)
        self.sidecars[identity.agent_id] = sidecar
        try:
            if earlier:
                await earlier.socket.close(drain=False)
            if holder := self.holders.get(identity.agent_id):
                await holder.connected(sidecar)
            await self._listen(sidecar)
        finally:
            if self.sidecars.get(identity.agent_id) is sidecar:
                del self.sidecars[identity.agent_id]
                if holder := self.holders.get(identity.agent_id):
                    holder.disconnected(identity.agent_id)
        return socket

    async def _listen(self, sidecar: AgentConnection) -> None:
        async for frame in sidecar.socket:
            try:
                if frame.type is not WSMsgType.BINARY:
                    raise protocol.ProtocolError(f"a frame of type {frame.type.name}")
                if not sidecar.within_rate(len(frame.data)):
                    raise protocol.ProtocolError(f"over {MESSAGES_PER_SECOND} messages a second")
                await self._handle(sidecar, protocol.decode_from_sidecar(frame.data))
            except protocol.ProtocolError as error:
                who = sidecar.identity
                log.warning("Closing the connection of pod %s/%s: %r", who.namespace, who.pod, str(error))
                await sidecar.socket.close(code=WSCloseCode.POLICY_VIOLATION, drain=False)
                return

    async def _handle(self, sidecar: AgentConnection, message: Message | None) -> None:
        match message:
            case Ping():
                await sidecar.send(Pong(message.sent, time.time()))
            case State():
                while sidecar.probes:
                    sidecar.probes.pop().set_result(message)
            case Progress() | PodReport():
                if holder := self.holders.get(sidecar.identity.agent_id):
                    holder.heard(sidecar.identity.agent_id, message)
            case Request() if len(sidecar.requests) >= _REQUESTS_AT_ONCE:
                await sidecar.send(Answer(message.id, error="too many requests are open."))
            case Request():
                task = asyncio.create_task(self._answer(sidecar, message))
                sidecar.requests.add(task)
                task.add_done_callback(sidecar.requests.discard)

    async def _answer(self, sidecar: AgentConnection, request: Request) -> None:
        if holder := self.holders.get(sidecar.identity.agent_id):
            await sidecar.send(await holder.answer(sidecar.identity.agent_id, request))
        else:
            await sidecar.send(Answer(request.id, error="the controller has no such run.", final=True))
