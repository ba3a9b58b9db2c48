"""The server that agents connect to. An agent is known by its token alone: no message names a pod."""

import asyncio
import asyncio.sslproto
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from aiohttp import WebSocketError, WSCloseCode, WSMsgType, web

from rankscope.records import protocol
from rankscope.records.protocol import Envelope, Hello, Probe, Trust
from rankscope.run.agents import AgentConnection, AgentRegistry
from rankscope_operator.agents.auth import (
    Authenticator,
    Identity,
    TryLater,
    Unauthenticated,
    issue_ticket,
    read_ticket,
)
from rankscope_operator.tls.rotation import Tls

log = logging.getLogger(__name__)

MESSAGES_PER_SECOND = 50
MESSAGE_BURST = 500
_BYTES_PER_MESSAGE = 16 << 10  # a larger one counts as several
_SENT_AT_ONCE_BYTES = 32 << 10  # asyncio makes a writer wait only when it holds more
_HEARTBEATS_OF_SILENCE = 2.5  # of the agent's, after which the server asks whether it is still there


def _read_size(connection: object) -> int:
    """asyncio keeps three buffers of this size for each TLS connection. Ours to the API server are few, and busy."""
    return 4 << 10 if getattr(connection, "_server_side", True) else 256 << 10


setattr(asyncio.sslproto.SSLProtocol, "max_size", property(_read_size))  # noqa: B010


class WebSocketConnection(AgentConnection):
    def __init__(self, identity: Identity, socket: web.WebSocketResponse, request: web.Request, tls: Tls) -> None:
        super().__init__(identity.agent, identity.namespace)
        self.identity = identity
        self.socket = socket
        self._request = request
        self._tls = tls
        self._allowance, self._counted_at = float(MESSAGE_BURST), time.monotonic()

    def within_rate(self, size: int) -> bool:
        now = time.monotonic()
        self._allowance = min(MESSAGE_BURST, self._allowance + (now - self._counted_at) * MESSAGES_PER_SECOND)
        self._allowance -= 1 + size // _BYTES_PER_MESSAGE
        self._counted_at = now
        return self._allowance >= 0

    def ticket(self, fleet: int) -> str:
        return issue_ticket(self.identity, fleet, time.time(), self._tls.token_secret)

    async def send(self, message: Envelope) -> None:
        self._allowance += isinstance(message, Probe)  # the answer is not the agent's doing
        data, transport = protocol.encode(message), self._request.transport
        may_wait = transport is None or transport.get_write_buffer_size() + len(data) > _SENT_AT_ONCE_BYTES
        with suppress(OSError):
            async with asyncio.timeout(1 if may_wait else None):  # a timer for each message would double its cost
                await self.socket.send_bytes(data)


class AgentServer:
    def __init__(self, authenticator: Authenticator, tls: Tls) -> None:
        self._agents: AgentRegistry | None = None  # while this controller is the active one
        self._connected: Callable[[str, str], None] = lambda namespace, pod: None
        self._authenticator = authenticator
        self._tls = tls

    async def admit(self, agents: AgentRegistry, connected: Callable[[str, str], None]) -> None:
        """Until it is cancelled. It tells `connected` each agent's namespace and pod, and the agents each new CA."""
        self._agents, self._connected, told = agents, connected, self._tls.ca
        try:
            while True:
                await asyncio.sleep(1)
                if self._tls.ca != told:
                    told = self._tls.ca
                    await asyncio.gather(*(agent.send(Trust(told)) for agent in agents.connections.values()))
        finally:
            self._agents = None

    def application(self) -> web.Application:
        app = web.Application()
        app.add_routes([web.get(protocol.PATH, self._accept)])
        return app

    async def _accept(self, request: web.Request) -> web.WebSocketResponse:
        if (agents := self._agents) is None:
            raise web.HTTPServiceUnavailable(text="This controller stands by.")
        version = request.headers.get(protocol.VERSION_HEADER, "")
        if not (version.isascii() and version.isdigit() and int(version[:9]) >= protocol.OLDEST_VERSION):
            raise web.HTTPUpgradeRequired(text=f"{protocol.VERSION_HEADER} must be {protocol.OLDEST_VERSION} or more.")
        identity, silence = await self._identify(request, agents), _HEARTBEATS_OF_SILENCE * agents.heartbeat_seconds
        socket = web.WebSocketResponse(
            heartbeat=silence, max_msg_size=protocol.MAX_MESSAGE_BYTES, compress=False, timeout=1
        )
        try:
            await socket.prepare(request)
        except ConnectionError:  # it has given up while its token was reviewed, as thousands may after a failover
            raise web.HTTPServiceUnavailable from None
        connection, earlier = (
            WebSocketConnection(identity, socket, request, self._tls),
            agents.connections.get(identity.agent),
        )
        try:
            agents.add(connection)
            self._connected(identity.namespace, identity.pod)
            if isinstance(earlier, WebSocketConnection):
                await earlier.socket.close(drain=False)
            if self._tls.has_replaced_a_ca:
                await connection.send(Trust(self._tls.ca))
            with suppress(ConnectionError):  # from the answer to a heartbeat
                await self._listen(connection, agents)
        finally:
            agents.remove(connection)
        return socket

    async def _identify(self, request: web.Request, agents: AgentRegistry) -> Identity:
        ticket = request.headers.get(protocol.TICKET_HEADER, "")
        if agents.is_new and (known := read_ticket(ticket, time.time(), self._tls.token_secret)):
            identity, fleet = known
            agents.earlier_fleet = max(agents.earlier_fleet, fleet)
            return identity
        try:
            return await self._authenticator.identify(request.headers.get("Authorization", "").removeprefix("Bearer "))
        except Unauthenticated:
            raise web.HTTPUnauthorized(text="Expected a pod-bound token for this audience.") from None
        except TryLater:
            raise web.HTTPServiceUnavailable(text="The token cannot be reviewed now.") from None

    async def _listen(self, connection: WebSocketConnection, agents: AgentRegistry) -> None:
        async for frame in connection.socket:
            if frame.type is WSMsgType.ERROR and not isinstance(frame.data, WebSocketError):  # the line is dead
                return
            try:
                if frame.type is not WSMsgType.BINARY:
                    raise protocol.ProtocolError(f"a frame of type {frame.type.name}")
                if not connection.within_rate(len(frame.data)):
                    raise protocol.ProtocolError(f"over {MESSAGES_PER_SECOND} messages a second")
                await agents.handle(connection, message := protocol.decode_from_sidecar(frame.data))
                if isinstance(message, Hello) and message.job:  # a run may be waiting for that job
                    self._connected(connection.identity.namespace, connection.identity.pod)
                del frame, message  # or a report would stay in memory until the agent next speaks
            except protocol.ProtocolError as error:
                who = connection.identity
                log.warning("Closing the connection of pod %s/%s: %r", who.namespace, who.pod, str(error))
                await connection.socket.close(code=WSCloseCode.POLICY_VIOLATION, drain=False)
                return
