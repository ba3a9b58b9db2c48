"""The states of a run, as values. The file of each one's name has its transitions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rankscope.analysis.run import RunAnalysis
from rankscope.api.spec import Spec
from rankscope.api.status import Phase, RunRecord, Status
from rankscope.records.analysis import Baseline, Finding, History
from rankscope.records.protocol import Grant
from rankscope.run.decisions.deadlines import AgentProgress
from rankscope.run.decisions.ids import AgentId
from rankscope.run.decisions.outcomes import RunResult
from rankscope.run.decisions.plan import PlannedPod, RunPlan
from rankscope.run.decisions.readiness import Assessment
from rankscope.run.decisions.reports import Ending
from rankscope.run.decisions.selection import Selection
from rankscope.run.decisions.window import RunWindow, window_at
from rankscope.run.states.actions import Action, Call, ListUploads
from rankscope.run.states.events import Observation


@dataclass(frozen=True)
class Setting:
    """What the machine cannot find out for itself."""

    namespace: str
    name: str
    nonce: str  # tells the run's name from that of another in the same second
    upload_timeout_seconds: float  # how long an upload is tried without progress
    listening_since: float  # when agents could first connect to this controller
    history: History | None = None  # for a run that a watch began
    usual_steps_us: Sequence[float] = ()  # of a schedule's earlier runs
    is_automatic: bool = False  # a watch began it, and no person


@dataclass(frozen=True)
class Failures:
    """Of calls in a row."""

    since: float
    count: int


@dataclass(frozen=True, kw_only=True)
class _State:
    setting: Setting
    pending: Call | None = None  # the call whose answer it waits for
    failures: Failures | None = None


@dataclass(frozen=True, kw_only=True)
class Waiting(_State):
    spec: Spec
    requested_at: float
    began: float
    enough_since: float | None = None
    planning_failures: Failures | None = None  # of the attempts that led back here


@dataclass(frozen=True, kw_only=True)
class Planning(_State):
    waiting: Waiting  # to go back to
    selection: Selection
    plan: RunPlan
    found_at: float  # when the agents told of their trainers
    url: str = ""
    ca: str | None = None
    grants: Mapping[AgentId, dict[str, Grant]] = field(default_factory=dict)
    unsigned: Mapping[AgentId, list[str]] = field(default_factory=dict)
    timed_at: float = 0  # when the plan's start was chosen
    is_announced: bool = False  # True once the status has said Capturing
    is_withdrawn: bool = False


@dataclass(frozen=True)
class ArmedRun:
    """What stays the same once agents may know of a run."""

    spec: Spec
    plan: RunPlan
    url: str
    ca: str | None
    is_resumed: bool = False
    checked: Sequence[Assessment] = ()  # for checkOnly
    unsigned: Mapping[AgentId, list[str]] = field(default_factory=dict)  # names that go into a plan with no grant

    @cached_property
    def window(self) -> RunWindow:
        return window_at(self.plan.start, self.spec.window, self.plan.stretch_seconds)

    @cached_property
    def collectors(self) -> dict[str, dict[str, Any]]:
        return self.spec.collectors.chosen()

    @cached_property
    def pods(self) -> dict[AgentId, PlannedPod]:
        return self.plan.pods_by_agent()

    @cached_property
    def pods_on_each_node(self) -> Counter[str | None]:
        return Counter(pod.node for pod in self.plan.chosen)


@dataclass(frozen=True, kw_only=True)
class Resuming(_State):
    record: RunRecord
    url: str
    phase: Phase
    stored: Status
    ca: str | None = None
    run: ArmedRun | None = None  # once the plan has been read


@dataclass(frozen=True, kw_only=True)
class Capturing(_State):
    run: ArmedRun
    open: dict[AgentId, AgentProgress]  # the agents that are waited for
    endings: Mapping[AgentId, Ending]  # the others
    grants: dict[AgentId, dict[str, Grant]]
    observations: Mapping[str, Observation] | None = None  # None until they are in
    departed: frozenset[str] = frozenset()  # pod UIDs
    searched_at: float = 0
    shown_at: float = 0
    counted_at: float = 0  # when the status last went through the pods
    most_done_at: float | None = None
    storage_trouble: str | None = None  # as the controller last found it
    storage_tried_at: float | None = 0  # None while it is being tried


@dataclass(frozen=True, kw_only=True)
class Uploading(Capturing):
    pass


@dataclass(frozen=True, kw_only=True)
class Finalizing(_State):
    run: ArmedRun
    endings: Mapping[str, Ending]  # by the pod's UID
    observations: Mapping[str, Observation]
    departed: frozenset[str] = frozenset()
    crash: Finding | None = None
    result: RunResult | None = None
    listing: ListUploads | None = None  # while the result rests on the agents' word alone
    baseline: Baseline | None = None
    analysis: RunAnalysis | None = None
    ended_at: float  # when the last agent was done


@dataclass(frozen=True)
class Ended:
    result: RunResult | None = None  # None unless a run was seen through
    start_again: bool = False  # True if no trainer had been asked, so that a new run may take its place


State = Waiting | Planning | Resuming | Capturing | Finalizing | Ended
Step = tuple[State, list[Action]]
