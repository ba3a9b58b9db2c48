"""The leader's side of the agents' mailboxes: what the WebSocket server is in a cluster."""

import asyncio
import logging
import time
from contextlib import suppress

import msgspec

from rankscope.records import protocol
from rankscope.records.protocol import Envelope, Hello
from rankscope.run.agents import AgentConnection, AgentRegistry
from rankscope.run.decisions.ids import AgentId, AgentKind
from rankscope.storage.mailbox import Mailbox
from rankscope_cli.standalone.election import SILENCE_SECONDS
from rankscope_cli.standalone.folder import OutFolder
from rankscope_cli.standalone.launcher import Launcher

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_LIST_EVERY_SECONDS = 0.5


class _MailboxConnection(AgentConnection):
    def __init__(self, agent: AgentId, mailbox: Mailbox) -> None:
        super().__init__(agent)
        self.mailbox = mailbox
        self.heard = -float("inf")

    async def send(self, message: Envelope) -> None:
        with suppress(OSError):
            self.mailbox.send(protocol.encode(message))


class MailboxServer:
    def __init__(self, folder: OutFolder, me: Launcher) -> None:
        self.agents = AgentRegistry()
        self.heard_from = {me.name: me}  # a launcher that was killed leaves its folder, and is never heard from
        self.folder = folder
        self._described: dict[str, Launcher] = {}
        self._connections: dict[AgentId, _MailboxConnection] = {}

    @property
    def present(self) -> list[Launcher]:
        """Those of the job's launchers that have not left."""
        return [launcher for name, launcher in self.heard_from.items() if (self.folder.launchers / name).is_dir()]

    async def serve(self) -> None:
        listed = -float("inf")
        while True:
            if time.monotonic() - listed > _LIST_EVERY_SECONDS:
                listed = time.monotonic()
                self._open_new_mailboxes()
            for connection in list(self._connections.values()):
                await self._read(connection)
            await asyncio.sleep(_POLL_SECONDS + len(self._connections) / 1000)

    def _open_new_mailboxes(self) -> None:
        for name in {path.name for path in self.folder.launchers.glob("*")} - self._described.keys():
            with suppress(OSError, msgspec.DecodeError):  # the description is written last
                launcher = msgspec.json.decode(self.folder.description(name).read_bytes(), type=Launcher)
                for kind in AgentKind:
                    if (mailbox := self.folder.mailbox(name, kind)).is_dir():
                        agent = AgentId(name, kind)
                        self._connections[agent] = _MailboxConnection(agent, Mailbox.of_controller(mailbox))
                self._described[name] = launcher

    async def _read(self, connection: _MailboxConnection) -> None:
        agent = connection.agent
        try:
            lines = connection.mailbox.receive()
        except OSError:
            return self.agents.remove(connection)
        if not lines:
            if time.monotonic() - connection.heard > SILENCE_SECONDS:
                self.agents.remove(connection)
            return None
        connection.heard = time.monotonic()
        self.heard_from[agent.pod_uid] = self._described[agent.pod_uid]
        if agent not in self.agents.connections:
            self.agents.add(connection)
        for line in filter(None, lines):
            try:
                message = protocol.decode_from_sidecar(line)
            except protocol.ProtocolError as error:
                log.warning("Ignored a message from %s: %s", agent.pod_uid, error)
                continue
            if isinstance(message, Hello):  # it has been started again, and may have missed its plan
                self.agents.add(connection)
            await self.agents.handle(connection, message)
        return None
