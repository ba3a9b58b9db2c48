"""The life of one container: start, probes, restarts and stop."""

import asyncio
import contextlib
import dataclasses
import os
import signal
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from rankscope.cluster import Json
from rankscope_sandbox.directory import write_atomically
from rankscope_sandbox.node import probes, runtime
from rankscope_sandbox.node.bubblewrap import Bubblewrap
from rankscope_sandbox.node.launch import Launch
from rankscope_sandbox.node.objects import CannotStart, now
from rankscope_sandbox.node.status import ContainerState, should_restart

_MINIMUM_GRACE_SECONDS = 2  # a kubelet's, even for a forced deletion
_MAX_MESSAGE_BYTES = 4096  # of a termination message, as a kubelet reads it
_FIRST_BACKOFF_SECONDS = 0.25
_LONGEST_BACKOFF_SECONDS = 5
_Attempt = Callable[[Json], Awaitable[bool]]


@dataclasses.dataclass
class Container:
    spec: Json
    policy: str
    ip: str
    grace: float
    log: Path
    pid_file: Path
    bubblewrap: Bubblewrap | None
    prepare: Callable[[Json], Launch]
    on_change: Callable[[], None]
    target: "Container | None" = None

    def __post_init__(self) -> None:
        self.state = ContainerState()
        self.has_started = asyncio.Event()
        self._stopping = asyncio.Event()
        self._killed = False
        self._running: runtime.Running | None = None

    async def run(self) -> None:
        """Returns when the container has ended for good."""
        backoff = _FIRST_BACKOFF_SECONDS
        while not self._stopping.is_set():
            try:
                launch = self.prepare(self.spec)
                running = await runtime.start(launch, self.log, self.bubblewrap, self._target_pid())
            except (CannotStart, OSError, ValueError) as error:
                self.wait_because("CreateContainerConfigError", str(error))
                await self._pause(_FIRST_BACKOFF_SECONDS)
                continue
            began = time.monotonic()
            code = await self._attend(running, launch)
            if self._stopping.is_set() or not should_restart(self.policy, code):
                break
            if time.monotonic() - began > 2 * _LONGEST_BACKOFF_SECONDS:
                backoff = _FIRST_BACKOFF_SECONDS
            self.state.last_state = self.state.state
            self.wait_because("CrashLoopBackOff", f"back-off {backoff}s restarting the container")
            await self._pause(backoff)
            backoff = min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
        if "waiting" in self.state.state and self.state.last_state:
            self.state.state, self.state.last_state = self.state.last_state, {}
        self.on_change()

    def wait_because(self, reason: str, message: str) -> None:
        self.state.state = {"waiting": {"reason": reason, "message": message}}
        self.on_change()

    def stop(self) -> None:
        """Runs the preStop hook and sends SIGTERM; the container is not started again."""
        self._stopping.set()

    def kill_after(self, seconds: float) -> None:
        """Stops the container when the time is up, even if its turn has not come, and kills it."""
        loop = asyncio.get_running_loop()
        loop.call_later(seconds, self.stop)
        loop.call_later(max(seconds, _MINIMUM_GRACE_SECONDS), self._kill)

    def _kill(self) -> None:
        self._killed = True
        self._send(signal.SIGKILL)

    def _send(self, number: signal.Signals) -> None:
        if self._running:
            self._running.send(number)

    def _target_pid(self) -> int | None:
        if self.target is None:
            return None
        if self.target._running is None:
            raise CannotStart(f'the target container "{self.target.spec["name"]}" is not running')
        return self.target._running.pid

    async def _pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._stopping.wait()

    async def _attend(self, running: runtime.Running, launch: Launch) -> int:
        state, started_at = self.state, now()
        self._running = running
        if self._killed:
            running.send(signal.SIGKILL)
        if running.pid:
            write_atomically(self.pid_file, str(running.pid).encode())
        state.runs += 1
        state.state = {"running": {"startedAt": started_at}}
        self.on_change()

        async def execute(argv: list[str]) -> int:
            command = dataclasses.replace(launch, argv=argv)
            process = await runtime.start(command, Path(os.devnull), self.bubblewrap, running.pid)
            try:
                return await process.wait()
            finally:
                process.send(signal.SIGKILL)

        def attempt(handler: Json) -> Awaitable[bool]:
            return probes.attempt(handler, self.spec, self.ip, execute)

        async with asyncio.TaskGroup() as group:
            watchers = [group.create_task(watch(attempt)) for watch in (self._probe, self._end_when_stopped)]
            code = await running.wait()
            for watcher in watchers:
                watcher.cancel()
        self._running = None
        self.pid_file.unlink(missing_ok=True)
        state.started = state.ready = False
        ending = {"exitCode": code, "reason": "Error" if code else "Completed"}
        if launch.termination_log and (message := launch.termination_log.source.read_bytes()):
            ending["message"] = message[-_MAX_MESSAGE_BYTES:].decode(errors="replace")
        state.state = {"terminated": {**ending, "startedAt": started_at, "finishedAt": now()}}
        return code

    async def _probe(self, attempt: _Attempt) -> None:
        startup, readiness, liveness = (self.spec.get(f"{kind}Probe") for kind in ("startup", "readiness", "liveness"))
        post_start = self.spec.get("lifecycle", {}).get("postStart")
        if (post_start and not await probes.passes(attempt(post_start), None)) or (
            startup and not await anext(probes.verdicts(startup, lambda: attempt(startup)))
        ):
            return await self._end_unhealthy(attempt)
        self.state.started, self.state.ready = True, readiness is None
        self.has_started.set()
        self.on_change()
        async with asyncio.TaskGroup() as group:
            if readiness:
                group.create_task(self._follow_readiness(readiness, attempt))
            if liveness:
                async for alive in probes.verdicts(liveness, lambda: attempt(liveness)):
                    if not alive and not self._stopping.is_set():
                        return await self._end_unhealthy(attempt)

    async def _follow_readiness(self, probe: Json, attempt: _Attempt) -> None:
        async for ready in probes.verdicts(probe, lambda: attempt(probe)):
            if ready != self.state.ready:
                self.state.ready = ready
                self.on_change()

    async def _end_when_stopped(self, attempt: _Attempt) -> None:
        await self._stopping.wait()
        await self._ask_to_end(attempt)

    async def _end_unhealthy(self, attempt: _Attempt) -> None:
        with self.log.open("a") as log:
            log.write("[sandbox] The container failed a probe or its postStart hook, and is being stopped.\n")
        deadline = time.monotonic() + self.grace
        await self._ask_to_end(attempt)
        await asyncio.sleep(max(deadline - time.monotonic(), _MINIMUM_GRACE_SECONDS))
        self._send(signal.SIGKILL)

    async def _ask_to_end(self, attempt: _Attempt) -> None:
        if pre_stop := self.spec.get("lifecycle", {}).get("preStop"):
            await probes.passes(attempt(pre_stop), self.grace)
        self._send(signal.SIGTERM)
