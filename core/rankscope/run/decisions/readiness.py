"""Whether one pod is ready to profile, and if not, why."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from rankscope.api.collectors import MODELS
from rankscope.messages import about_pods
from rankscope.messages.problems import problem_of
from rankscope.messages.text import Text
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Problem, Process, State
from rankscope.run.decisions.ids import AgentId, AgentKind
from rankscope.run.decisions.plan import PlannedPod

_LAUNCH_SECONDS = 120.0  # how long torchrun may take to start the processes that it was told to
_OTHER_COLLECTORS_SECONDS = 60.0  # a pod younger than this waits for a collector that is not ready yet


class Readiness(Enum):
    READY = auto()
    NEARLY = auto()  # it has processes, and only time is missing
    TAKEN = auto()  # by another run
    NOT_YET = auto()
    NEVER = auto()


@dataclass(frozen=True)
class Candidate:
    """A pod of the target, as discovery found it. Each `str | None` is a sentence for the user, if it applies."""

    pod: PlannedPod
    state: State | None  # None if no sidecar answered
    held_by: str | None = None  # the name of another run that has it
    age_seconds: float = 0
    not_injected: str | None = None
    not_running: str | None = None
    conflict: str | None = None  # its own profiling setup kept it from being prepared
    ephemeral: State | None = None  # None if no ephemeral agent answered
    no_ephemeral: Problem | None = None  # why it can have none


@dataclass(frozen=True)
class Assessment:
    candidate: Candidate
    readiness: Readiness
    problem: Problem | None = None
    agents: tuple[AgentId, ...] = ()  # those that could take part now

    @property
    def pod(self) -> PlannedPod:
        return self.candidate.pod

    @property
    def processes(self) -> list[Process]:
        return self.candidate.state.processes if self.candidate.state else []

    @property
    def holds_a_rank(self) -> bool:
        """A worker is taken to, and a head or a launcher once it shows a trainer."""
        return not self.pod.may_hold_no_rank or any(process.expects_steps for process in self.processes)


def _held_back(candidate: Candidate, readiness: Readiness, outcome: Outcome, detail: Text | str) -> Assessment:
    return Assessment(candidate, readiness, problem_of(outcome, detail))


def _taken(candidate: Candidate, state: State | None) -> Assessment | None:
    if not candidate.held_by and not (state and state.running):
        return None
    return _held_back(
        candidate, Readiness.TAKEN, Outcome.BUSY, about_pods.POD_TAKEN(holder=candidate.held_by or "an earlier run")
    )


def _by_age(candidate: Candidate, delay: float, kind: AgentKind) -> Assessment:
    if candidate.age_seconds < delay:
        return _held_back(candidate, Readiness.NEARLY, Outcome.TOO_YOUNG, about_pods.POD_TOO_YOUNG())
    return Assessment(candidate, Readiness.READY, agents=(AgentId(candidate.pod.uid, kind),))


def _sidecar(candidate: Candidate, delay: float, needs_polling: bool) -> Assessment:
    state = candidate.state
    if candidate.not_injected:
        return _held_back(candidate, Readiness.NEVER, Outcome.NOT_INJECTED, candidate.not_injected)
    if taken := _taken(candidate, state):
        return taken
    if state is None:
        if candidate.not_running:
            return _held_back(candidate, Readiness.NOT_YET, Outcome.NOT_RUNNING, candidate.not_running)
        detail = about_pods.SIDECAR_SILENT()
        return _held_back(candidate, Readiness.NOT_YET, Outcome.UNREACHABLE, detail)
    return _polling(candidate, state, delay) if needs_polling else _by_age(candidate, delay, AgentKind.SIDECAR)


def _polling(candidate: Candidate, state: State, delay: float) -> Assessment:
    if state.problem:
        problem = Problem(Outcome.CONFLICT, candidate.conflict) if candidate.conflict else state.problem
        return Assessment(candidate, Readiness.NEVER, problem)
    if not state.processes and candidate.not_running:
        return _held_back(candidate, Readiness.NOT_YET, Outcome.NOT_RUNNING, candidate.not_running)
    if not state.processes:
        detail = about_pods.NO_POLLING_PROCESS()
        return _held_back(candidate, Readiness.NOT_YET, Outcome.NO_PROCESS, detail)
    started, expected = sum(process.is_child for process in state.processes), candidate.pod.launched_ranks or 0
    # Once there are steps, a rank that is missing has gone.
    is_starting = state.trainer_age < _LAUNCH_SECONDS and not any(process.step for process in state.processes)
    if started < expected and len(state.processes) <= expected and is_starting:
        detail = about_pods.RANKS_STARTING(started=started, expected=expected)
        return _held_back(candidate, Readiness.NEARLY, Outcome.TOO_YOUNG, detail)
    if state.trainer_age < delay:
        detail = about_pods.TRAINER_TOO_YOUNG()
        return _held_back(candidate, Readiness.NEARLY, Outcome.TOO_YOUNG, detail)
    return Assessment(candidate, Readiness.READY, agents=(AgentId(candidate.pod.uid),))


def _ephemeral(candidate: Candidate, delay: float) -> Assessment:
    if taken := _taken(candidate, candidate.ephemeral):
        return taken
    if candidate.no_ephemeral:
        return Assessment(candidate, Readiness.NEVER, candidate.no_ephemeral)
    if candidate.not_running:
        return _held_back(candidate, Readiness.NOT_YET, Outcome.NOT_RUNNING, candidate.not_running)
    if candidate.ephemeral is None:
        detail = about_pods.PYSPY_SILENT()
        return _held_back(candidate, Readiness.NOT_YET, Outcome.UNREACHABLE, detail)
    return _by_age(candidate, delay, AgentKind.EPHEMERAL)


def assess(candidate: Candidate, collectors: Collection[str], delay: float, waited: float) -> Assessment:
    """A collector that cannot run does not keep the pod from the others. Its problem is then still told."""
    if candidate.no_ephemeral and candidate.no_ephemeral.outcome is Outcome.NOT_SAMPLED:
        return Assessment(candidate, Readiness.NEVER, candidate.no_ephemeral)
    models = [MODELS[name] for name in collectors]
    in_sidecar = sorted({model.needs_polling for model in models if not model.is_ephemeral}, reverse=True)
    parts = [_sidecar(candidate, delay, needs_polling) for needs_polling in in_sidecar]
    if any(model.is_ephemeral for model in models):
        parts.append(_ephemeral(candidate, delay))

    found = {part.readiness for part in parts}
    agents = tuple(dict.fromkeys(agent for part in parts for agent in part.agents))
    problem = next((part.problem for part in parts if part.problem), None)
    is_early = waited < _OTHER_COLLECTORS_SECONDS / 2 or candidate.age_seconds < delay + _OTHER_COLLECTORS_SECONDS
    if Readiness.TAKEN in found:
        return Assessment(candidate, Readiness.TAKEN, problem)
    if Readiness.NEARLY in found or (agents and Readiness.NOT_YET in found and is_early):
        return Assessment(candidate, Readiness.NEARLY, problem, agents)
    if agents:
        return Assessment(candidate, Readiness.READY, problem, agents)
    return Assessment(candidate, Readiness.NOT_YET if Readiness.NOT_YET in found else Readiness.NEVER, problem)
