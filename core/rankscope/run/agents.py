"""The agents that are connected, however they came, and the run that each belongs to."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection
from typing import Protocol

from rankscope.records.job_identity import JobIdentity
from rankscope.records.protocol import (
    HEARTBEAT_SECONDS,
    NO_SUCH_RUN,
    Answer,
    Envelope,
    Hello,
    Ping,
    PodReport,
    Pong,
    Probe,
    Progress,
    Pulse,
    Request,
    State,
    Watch,
)
from rankscope.run.decisions.ids import AgentId, AgentKind

_REQUESTS_AT_ONCE = 4
_HEARTBEATS_A_SECOND, _LONGEST_HEARTBEAT_SECONDS = 512, 24.0
_NEW_SECONDS = 300.0


class AgentConnection(ABC):
    def __init__(self, agent: AgentId, namespace: str = "") -> None:
        self.agent = agent
        self.namespace = namespace
        self.requests: set[asyncio.Task[None]] = set()
        self.probes: set[asyncio.Future[State]] = set()

    @abstractmethod
    async def send(self, message: Envelope) -> None:
        """An agent that has gone, or does not read, holds nobody up: it is sent its plan again when it is back."""

    def ticket(self, fleet: int) -> str:
        return ""


class RunHandler(Protocol):
    """The run that holds an agent. An agent is in one run at a time."""

    name: str

    def connected(self, agent: AgentId) -> None: ...

    def disconnected(self, agent: AgentId) -> None: ...

    def heard(self, agent: AgentId, message: Progress | PodReport) -> None: ...

    async def answer(self, agent: AgentId, request: Request) -> Answer: ...


class WatchHandler(Protocol):
    """The watch that holds an agent, beside any run."""

    def connected(self, agent: AgentId) -> None: ...

    def disconnected(self, agent: AgentId) -> None: ...

    def pulsed(self, agent: AgentId, pulse: Pulse) -> None: ...


class AgentRegistry:
    def __init__(self) -> None:
        self.connections: dict[AgentId, AgentConnection] = {}
        self.by_namespace = defaultdict[str, set[AgentId]](set)  # those that are connected
        self.handlers: dict[AgentId, RunHandler] = {}
        self.watches: dict[AgentId, WatchHandler] = {}
        self.job_identities: dict[str, JobIdentity] = {}  # of the connected sidecars, by the pod's UID
        self.listening_since = time.time()
        self.earlier_fleet = 0  # how many agents the controller before this one had

    @property
    def is_new(self) -> bool:
        """Whether the agents of an earlier controller may still be on their way."""
        return time.time() - self.listening_since < _NEW_SECONDS

    @property
    def _fleet(self) -> int:
        return max(len(self.connections), self.earlier_fleet if self.is_new else 0)

    @property
    def heartbeat_seconds(self) -> float:
        """A large fleet asks less often, and is more patient: to connect again costs far more than to wait."""
        return min(max(HEARTBEAT_SECONDS, self._fleet / _HEARTBEATS_A_SECOND), _LONGEST_HEARTBEAT_SECONDS)

    def add(self, connection: AgentConnection) -> None:
        """It takes the place of the agent's earlier connection."""
        self.connections[connection.agent] = connection
        self.by_namespace[connection.namespace].add(connection.agent)
        for holder in self._holders(connection.agent):
            holder.connected(connection.agent)

    def remove(self, connection: AgentConnection) -> None:
        if self.connections.get(connection.agent) is connection:
            del self.connections[connection.agent]
            self.by_namespace[connection.namespace].discard(connection.agent)
            if connection.agent.kind is AgentKind.SIDECAR:
                self.job_identities.pop(connection.agent.pod_uid, None)
            for holder in self._holders(connection.agent):
                holder.disconnected(connection.agent)

    def _holders(self, agent: AgentId) -> list[RunHandler | WatchHandler]:
        return [holder for holder in (self.handlers.get(agent), self.watches.get(agent)) if holder]

    async def probe(self, agents: Collection[AgentId]) -> dict[AgentId, State]:
        """The state of each agent that answers. One that is connected but stalled does not."""
        loop = asyncio.get_running_loop()
        asked = {self.connections[agent]: loop.create_future() for agent in agents if agent in self.connections}
        if not asked:
            return {}
        try:
            for connection, answer in asked.items():
                connection.probes.add(answer)
            await asyncio.gather(*(connection.send(Probe()) for connection in asked))
            await asyncio.wait(asked.values(), timeout=1 + len(asked) / 1000)
        finally:
            for connection, answer in asked.items():
                connection.probes.discard(answer)
        return {connection.agent: answer.result() for connection, answer in asked.items() if answer.done()}

    async def handle(self, connection: AgentConnection, message: Envelope | None) -> None:
        match message:
            case Hello() if message.job and connection.agent.kind is AgentKind.SIDECAR:
                self.job_identities[connection.agent.pod_uid] = message.job
            case Ping():
                ticket = connection.ticket(self._fleet)
                await connection.send(Pong(message.sent, time.time(), self.heartbeat_seconds, ticket))
            case State():
                while connection.probes:
                    connection.probes.pop().set_result(message)
            case Pulse():
                if watch := self.watches.get(connection.agent):
                    watch.pulsed(connection.agent, message)
                else:  # it was asked by an earlier controller
                    await connection.send(Watch(0))
            case Progress() | PodReport():
                if handler := self.handlers.get(connection.agent):
                    handler.heard(connection.agent, message)
            case Request() if len(connection.requests) >= _REQUESTS_AT_ONCE:
                await connection.send(Answer(message.id, error="too many requests are open."))
            case Request():
                task = asyncio.create_task(self._answer(connection, message))
                connection.requests.add(task)
                task.add_done_callback(connection.requests.discard)

    async def _answer(self, connection: AgentConnection, request: Request) -> None:
        if handler := self.handlers.get(connection.agent):
            await connection.send(await handler.answer(connection.agent, request))
        else:
            await connection.send(Answer(request.id, error=NO_SUCH_RUN, final=True))
