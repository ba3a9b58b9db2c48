"""What a run asks of the world. A call takes time, and is answered with the event in its docstring, or with Failed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rankscope.analysis.collected import File
from rankscope.api.spec import Destination, Spec
from rankscope.api.status import Phase, Reason
from rankscope.messages.text import Text
from rankscope.records import protocol
from rankscope.records.analysis import Finding, FindingType, History
from rankscope.run.decisions.ids import AgentId
from rankscope.run.decisions.plan import RunPlan
from rankscope.run.decisions.status import StatusFields
from rankscope.run.states.events import Observation
from rankscope.storage.manifest import Manifest


@dataclass(frozen=True)
class OpenStorage:
    """StorageOpened. The calls about files that follow are about this folder."""

    destination: Destination | None
    folder: tuple[str, ...] = ()  # below the namespace's


@dataclass(frozen=True)
class FindPods:
    """PodsFound"""

    spec: Spec
    by: float = 0  # it may be put off until this time, so that waiting runs take turns
    after_a_change: bool = False  # True if until then only a change of the pods or their agents can matter


@dataclass(frozen=True)
class SignUploads:
    """UploadsSigned"""

    files: Sequence[tuple[AgentId, str]]  # each with its name


@dataclass(frozen=True)
class StoreFiles:
    """FilesStored. They are written in order."""

    files: Mapping[str, File]
    by_grant: bool = False  # True to prove the way that agents will take


@dataclass(frozen=True)
class ReadFile:
    """FileRead"""

    path: str


@dataclass(frozen=True)
class FlushStatus:
    """StatusFlushed"""


@dataclass(frozen=True)
class FindDepartures:
    """DeparturesFound. It never fails: when in doubt, no pod has gone."""

    spec: Spec
    pod_uids: frozenset[str]
    ended_only: bool  # if False, a pod that is being deleted counts too


@dataclass(frozen=True)
class FindFates:
    """FatesFound. It never fails: when in doubt, nobody has asked for the end of a pod."""

    spec: Spec
    pod_uids: frozenset[str]


@dataclass(frozen=True)
class ReadReports:
    """ReportsRead, with those that are in the bucket. It never fails."""

    agents: Sequence[AgentId]


@dataclass(frozen=True)
class ListUploads:
    """UploadsListed. It also aborts unfinished uploads, and never fails."""

    also_abort: Sequence[str]  # paths at which an earlier controller may have begun one
    sample: tuple[tuple[str, int], ...] = ()  # paths and their sizes. If the bucket has these, the rest is not listed.


@dataclass(frozen=True)
class ReadBaseline:
    """BaselineRead. It never fails."""

    name: str


@dataclass(frozen=True)
class Analyze:
    """Analyzed. It never fails: an analysis that breaks says so in its verdict."""

    plan: RunPlan
    spec: Spec
    manifest: Manifest
    digests: Mapping[str, bytes]
    data: Mapping[str, dict[str, str]]
    observations: Mapping[str, Observation]
    history: History | None = None
    meanwhile: ListUploads | None = None  # each takes seconds in a large run
    crash: Finding | None = None


@dataclass(frozen=True)
class Observe:
    """Observed, after the window. It runs beside the pending call, and never fails."""

    plan: RunPlan
    spec: Spec


@dataclass(frozen=True)
class FindConnected:
    """AgentsConnected. It runs beside the pending call, and never fails."""


@dataclass(frozen=True)
class TryStorage:
    """StorageTried. It runs beside the pending call, and never fails."""


@dataclass(frozen=True)
class Sleep:
    """Tick"""

    seconds: float


Call = (
    OpenStorage
    | FindPods
    | SignUploads
    | StoreFiles
    | ReadFile
    | FlushStatus
    | FindDepartures
    | FindFates
    | ReadReports
    | ListUploads
    | ReadBaseline
    | Analyze
    | Observe
    | FindConnected
    | TryStorage
    | Sleep
)


@dataclass(frozen=True)
class Later:
    seconds: float
    call: Call


# The rest take effect at once, and have no answer.


@dataclass(frozen=True)
class Hold:
    """From now on exactly these agents are the run's, and no other run gets them."""

    pods: Mapping[AgentId, str]  # the name of each one's pod


@dataclass(frozen=True)
class SendPlan:
    agent: AgentId
    plan: protocol.Plan


@dataclass(frozen=True)
class SetStatus:
    phase: Phase
    reason: Reason
    message: Text | str
    fields: StatusFields = field(default_factory=lambda: StatusFields())


@dataclass(frozen=True)
class ResetStatus:
    """Forget the run, so that another can take its place."""


@dataclass(frozen=True)
class Warn:
    reason: Reason | FindingType
    message: str


Action = Call | Later | Hold | SendPlan | SetStatus | ResetStatus | Warn
