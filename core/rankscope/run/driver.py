"""Feeds the state machine its events and carries out its actions, until the run has ended."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from rankscope.records.protocol import Answer, PodReport, Progress, Request
from rankscope.run.calls import Calls
from rankscope.run.decisions.ids import AgentId
from rankscope.run.ports import Ports
from rankscope.run.states import actions, events, machine
from rankscope.run.states.actions import Action, Call
from rankscope.run.states.events import Event
from rankscope.run.states.model import Ended, State, Step

SLOW_STORAGE_SECONDS = 2.0
_MANY_AGENTS = 256
_BATCH_SECONDS = 0.05
_USES_THE_FOLDER = (actions.SignUploads, actions.StoreFiles, actions.ReadFile, actions.ListUploads, actions.Analyze)


class Driver:
    """An event is handled with no await. So no other run can take an agent that was just found free."""

    def __init__(self, name: str, ports: Ports, first: Step) -> None:
        self.name = name
        self._ports = ports
        self._calls = Calls(ports)
        self._state: State = first[0]
        self._first_actions = first[1]
        self._said: list[tuple[AgentId, Progress | PodReport | None]] = []
        self._came: list[AgentId] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._ended: asyncio.Future[Ended] = asyncio.get_running_loop().create_future()

    async def run(self) -> Ended:
        """Raises whatever the machine or an adapter did not expect."""
        try:
            self._take((self._state, self._first_actions))
            return await self._ended
        finally:
            self._state = Ended()
            self._hold({})
            for task in self._tasks:
                task.cancel()

    def withdraw(self) -> None:
        self._handle(events.Withdrawn())

    def abandon(self) -> None:
        """End here, with nothing more said or stored."""
        self._take((Ended(), []))

    def connected(self, agent: AgentId) -> None:
        self._came.append(agent)
        self._handle_soon(is_first=len(self._came) == 1, handle=self._handle_who_came)

    def disconnected(self, agent: AgentId) -> None:
        if agent in self._came:
            self._handle_who_came()
        self._handle(events.AgentDisconnected(agent))

    def heard(self, agent: AgentId, message: Progress | PodReport) -> None:
        self._hear(agent, message)

    async def answer(self, agent: AgentId, request: Request) -> Answer:
        if refusal := machine.refusal(self._state, agent, request):
            return refusal
        self._hear(agent, None)
        return await self._calls.folder.answer(self._calls.held[agent], request)

    def _hear(self, agent: AgentId, message: Progress | PodReport | None) -> None:
        self._said.append((agent, message))
        self._handle_soon(is_first=len(self._said) == 1, handle=self._handle_what_was_said)

    def _handle_soon(self, is_first: bool, handle: Callable[[], None]) -> None:
        """Each event copies the run's state, so those of a large run's agents are handled in batches."""
        if len(self._calls.held) < _MANY_AGENTS:
            handle()
        elif is_first:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, handle)

    def _handle_who_came(self) -> None:
        came, self._came = self._came, []
        self._handle(events.AgentsConnected(came))

    def _handle_what_was_said(self) -> None:
        said, self._said = self._said, []
        self._handle(events.AgentsSpoke(said))

    def _handle(self, event: Event) -> None:
        try:
            self._take(machine.advance(self._state, event, self._ports.clock()))
        except Exception as error:  # it is the run's failure, and not that of the agent's connection
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._state = Ended()
        if not self._ended.done():
            self._ended.set_exception(error)

    def _take(self, step: Step) -> None:
        self._state, todo = step
        for action in todo:
            self._carry_out(action)
        if isinstance(self._state, Ended) and not self._ended.done():
            self._ended.set_result(self._state)

    def _carry_out(self, action: Action) -> None:
        match action:
            case actions.Hold():
                self._hold(action.pods)
            case actions.SendPlan():
                if connection := self._ports.agents.connections.get(action.agent):
                    self._spawn(connection.send(action.plan))
            case actions.SetStatus():
                self._ports.status.set_phase(action.phase, action.reason, action.message, action.fields)
            case actions.ResetStatus():
                self._ports.status.reset()
            case actions.Warn():
                self._ports.status.warn(action.reason, action.message)
            case actions.Later():
                self._spawn(self._call(action.call, action.seconds))
            case _:
                self._spawn(self._call(action, 0))

    def _hold(self, pods: Mapping[AgentId, str]) -> None:
        handlers = self._ports.agents.handlers
        for agent in self._calls.held:
            if handlers.get(agent) is self:
                del handlers[agent]
        handlers.update(dict.fromkeys(pods, self))
        self._calls.held = pods

    async def _call(self, call: Call, delay: float) -> None:
        await asyncio.sleep(delay)
        watching = self._spawn(self._tell_if_storage_hangs()) if isinstance(call, _USES_THE_FOLDER) else None
        event = await self._calls.answer(call)
        if watching:
            watching.cancel()
        self._handle(event)

    async def _tell_if_storage_hangs(self) -> None:
        """The call itself takes half a minute to fail."""
        trouble = None
        while not trouble:
            await asyncio.sleep(SLOW_STORAGE_SECONDS)
            trouble = await self._calls.folder.trouble()
        self._handle(events.StorageHangs(trouble))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._task_done)
        return task

    def _task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._fail(error)
