"""Ask every trainer of the pod, each in the way that it can be asked."""

import time
from contextlib import ExitStack
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from rankscope_sidecar.capture import Capture
from rankscope_sidecar.collectors.torch.probe_orders import ProbeOrders
from rankscope_sidecar.collectors.torch.process_roles import TracedProcess
from rankscope_sidecar.collectors.torch.request import ProfileRequest
from rankscope_sidecar.collectors.torch.request_state import RequestResult, last_offer
from rankscope_sidecar.kineto.pollers import Poller


class Asking:
    def __init__(self, capture: Capture, checkpoint: list[Any]) -> None:
        """`checkpoint` is that of an agent that did not finish the run."""
        earlier = msgspec.convert(checkpoint, list[TracedProcess])
        self._capture = capture
        self._began = time.time()
        self._open = ExitStack()
        self.orders = ProbeOrders(capture, [process for process in earlier if process.probe])
        self.request = ProfileRequest(capture, [process for process in earlier if not process.probe])

    def __enter__(self) -> Self:
        self._open.enter_context(self.request)
        for endpoint in self._capture.kineto.endpoints.values():
            endpoint.offer = self
        return self

    def __exit__(self, *_: object) -> None:
        for endpoint in self._capture.kineto.endpoints.values():
            endpoint.offer = None
        self._open.close()

    def request_for(self, container: str, poller: Poller, now: float) -> str | None:
        if (container, poller.pid) in self.orders.processes:
            return self.orders.request_for(container, poller)
        return self.request.request_for(container, poller, now)

    def taken_by(self, container: str, poller: Poller) -> None:
        if process := self.orders.processes.get((container, poller.pid)):
            process.taken = True
        else:
            self.request.taken_by(container, poller)

    @property
    def everyone(self) -> list[TracedProcess]:
        return sorted(
            [*self.orders.everyone, *self.request.everyone], key=lambda process: (process.container, process.pid)
        )

    def checkpoint(self) -> list[Any]:
        """An agent that resumes the run works out each result again."""
        return [msgspec.to_builtins(replace(process, result=None, scan=None)) for process in self.everyone]

    def look(self, now: float) -> list[TracedProcess]:
        """The processes that got their result just now."""
        return [*self.orders.look(now), *self.request.look(now)]

    def is_settled(self, now: float) -> bool:
        capture, probed = self._capture, self.orders.everyone
        # A restarted agent needs a poll from everyone before it knows who there is.
        last = capture.start if probed and not self.request.everyone else last_offer(capture.plan, capture.start, 1)
        return now > max(last, self._began + 1.5) and all(process.result for process in self.everyone)

    def has_closed(self, now: float) -> bool:
        plan, probed = self._capture.plan, self.orders.everyone
        if probed and not self.request.everyone:
            return (
                all(process.result or (process.probe and process.probe.closed) for process in probed)
                and now > self._capture.start
            )
        return not plan.steps and not plan.stretch_seconds and now > self._capture.start + plan.seconds

    def ended_in_window(self, process: TracedProcess) -> bool:
        if notes := process.probe:
            was_killed = process.result is RequestResult.GONE and not notes.closed
            return bool(notes.opened) and (notes.cut == "exit" or was_killed)
        return self.request.ended_in_window(process)
