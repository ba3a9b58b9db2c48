"""What a run needs of the place where it runs. Kubernetes is one set of adapters, and `rankscope run` another.

An adapter fails by raising StorageError, or CallFailed.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from rankscope.analysis.collected import Contribution
from rankscope.api.spec import Destination, Spec
from rankscope.api.status import Phase, Reason
from rankscope.cluster.fates import Fate
from rankscope.messages.text import Text
from rankscope.records.analysis import Baseline, FindingType
from rankscope.records.protocol import Answer, Grant, Request
from rankscope.run.agents import AgentRegistry
from rankscope.run.decisions.plan import RunPlan
from rankscope.run.decisions.status import StatusFields
from rankscope.run.states.events import Failed, Observation, PodsFound


class CallFailed(Exception):
    def __init__(self, failure: Failed) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Discovery(Protocol):
    async def find_pods(self, spec: Spec) -> PodsFound:
        """It must not wait after it has looked at who holds each agent, so that the run can take them first."""

    async def pause(self, seconds: float, until_a_change: bool) -> None:
        """Before `find_pods` is called again. It may take up to so long: for its turn, or until a pod changes."""

    async def staying(self, spec: Spec, ended_only: bool) -> set[str] | None:
        """The UIDs of the pods that have not gone, or None if that cannot be told now."""

    async def fates(self, spec: Spec) -> dict[str, Fate] | None:
        """By the UID of each pod that still exists, or None if that cannot be told now."""


class RunFolder(Protocol):
    """One run's folder. Paths are relative to it."""

    url: str
    ca: str | None
    grants_in_advance: int | None  # how many can be made without delaying the start; None for any number

    async def put(self, path: str, body: bytes, content_type: str) -> None: ...

    async def put_by_grant(self, path: str, body: bytes, content_type: str) -> None:
        """As an agent would, which proves that agents can."""

    async def trouble(self) -> str | None:
        """Why the folder cannot be reached now, if it cannot."""

    async def get(self, path: str, max_bytes: int) -> bytes: ...

    async def sizes(self, start: str) -> dict[str, int]:
        """By path, of the files whose path has that start."""

    async def grants(self, files: Sequence[tuple[str, str]]) -> list[Grant]:
        """For each pod's name and file's name; or none at all, where agents need no grant."""

    async def answer(self, pod: str, request: Request) -> Answer: ...

    async def abort_unfinished(self, also: Iterable[str]) -> None: ...


class Storage(Protocol):
    async def open(self, destination: Destination | None, folder: Sequence[str]) -> RunFolder: ...

    async def baseline(self, name: str) -> Baseline: ...


class StatusSink(Protocol):
    def set_phase(self, phase: Phase, reason: Reason, message: Text | str, fields: StatusFields) -> None: ...

    def reset(self) -> None: ...

    def warn(self, reason: Reason | FindingType, message: str) -> None: ...

    async def flush(self) -> bool:
        """Returns once the status is stored; or False, if there is nowhere left to store it."""


class Observers(Protocol):
    """The controller's parts in the collectors."""

    async def observe(self, plan: RunPlan, spec: Spec) -> Mapping[str, Observation]: ...

    def contribute(
        self, plan: RunPlan, spec: Spec, data: Mapping[str, dict[str, str]], observed: Mapping[str, Observation]
    ) -> list[Contribution]: ...


@dataclass(frozen=True)
class Ports:
    agents: AgentRegistry
    discovery: Discovery
    storage: Storage
    status: StatusSink
    clock: Callable[[], float]
    observers: Observers | None = None
    analysis_slot: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
