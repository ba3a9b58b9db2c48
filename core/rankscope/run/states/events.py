"""What can happen to a run. Most events answer an action, and are named beside it in actions.py."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from rankscope.analysis.collected import File
from rankscope.analysis.run import RunAnalysis
from rankscope.api.status import Reason
from rankscope.cluster.fates import Fate
from rankscope.messages.text import Text
from rankscope.records.analysis import Baseline
from rankscope.records.protocol import Grant, PodReport, Problem, Progress
from rankscope.run.decisions.ids import AgentId
from rankscope.run.decisions.readiness import Candidate


class Retry(Enum):
    NEVER = auto()  # someone has to change something
    BRIEFLY = auto()  # an object that was applied with the ProfileSession may come a moment after it
    UNTIL_TIMEOUT = auto()  # the bucket is away
    ALWAYS = auto()  # the API server is away, so no failure could be reported anyway


@dataclass(frozen=True)
class Observation:
    """What the controller's part in a collector saw during the window."""

    value: Any = None
    problems: dict[str, Problem] = field(default_factory=dict)  # by the pod's name
    files: dict[str, File] = field(default_factory=dict)  # to store, by their path in the run


@dataclass(frozen=True)
class Failed:
    """The pending action did not work."""

    reason: Reason
    message: Text | str
    retry: Retry = Retry.NEVER


@dataclass(frozen=True)
class Tick:
    pass


@dataclass(frozen=True)
class Withdrawn:
    """Nobody wants this run any more: its spec has changed, it was deleted, or its job has ended."""


@dataclass(frozen=True)
class StorageOpened:
    url: str
    ca: str | None = None
    grants_in_advance: int | None = None  # None for any number


@dataclass(frozen=True)
class StorageTried:
    trouble: str | None


@dataclass(frozen=True)
class StorageHangs:
    """The pending call is slow, and the bucket does not answer beside it either."""

    trouble: str


@dataclass(frozen=True)
class PodsFound:
    candidates: list[Candidate]  # in the order of their ranks
    size: int | None = None  # how many pods the workload should have


@dataclass(frozen=True)
class UploadsSigned:
    grants: Sequence[Grant]


@dataclass(frozen=True)
class FilesStored:
    pass


@dataclass(frozen=True)
class FileRead:
    body: bytes


@dataclass(frozen=True)
class StatusFlushed:
    is_stored: bool = True  # False if the ProfileSession has gone


@dataclass(frozen=True)
class AgentsConnected:
    agents: Sequence[AgentId]


@dataclass(frozen=True)
class AgentDisconnected:
    agent: AgentId


@dataclass(frozen=True)
class AgentsSpoke:
    said: Sequence[tuple[AgentId, Progress | PodReport | None]]  # None for a request about an upload


@dataclass(frozen=True)
class DeparturesFound:
    pod_uids: frozenset[str]


@dataclass(frozen=True)
class FatesFound:
    fates: Mapping[str, Fate]  # by UID, of the pods that still exist


@dataclass(frozen=True)
class ReportsRead:
    reports: Mapping[AgentId, PodReport]


@dataclass(frozen=True)
class Observed:
    observations: Mapping[str, Observation]  # by collector


@dataclass(frozen=True)
class UploadsListed:
    sizes: Mapping[str, int] | None  # by path; None if the bucket cannot be listed, so that the agents' word stands


@dataclass(frozen=True)
class BaselineRead:
    baseline: Baseline


@dataclass(frozen=True)
class Analyzed:
    analysis: RunAnalysis
    listed: UploadsListed | None = None  # if that was asked for meanwhile


Event = (
    Failed
    | Tick
    | Withdrawn
    | StorageOpened
    | StorageTried
    | StorageHangs
    | PodsFound
    | UploadsSigned
    | FilesStored
    | FileRead
    | StatusFlushed
    | AgentsConnected
    | AgentDisconnected
    | AgentsSpoke
    | DeparturesFound
    | FatesFound
    | ReportsRead
    | Observed
    | UploadsListed
    | BaselineRead
    | Analyzed
)
