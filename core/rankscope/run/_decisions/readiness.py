"""Whether one pod is ready to profile, and if not, why."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from rankscope import names
from rankscope.cluster.pods import Pod
from rankscope.outcomes import Outcome
from rankscope.protocol import Problem, State
from rankscope.run._decisions.agent_id import EPHEMERAL_COLLECTOR, ephemeral_agent_id

_LAUNCH_SECONDS = 120.0  # how long torchrun may take to start the processes that it was told to
_OTHER_COLLECTORS_WAIT = 60.0  # for one that is not ready yet, in a pod of this age


class Readiness(Enum):
    READY = auto()
    NEARLY = auto()  # it has processes, and only time is missing
    TAKEN = auto()  # by another run
    NOT_YET = auto()
    NEVER = auto()


@dataclass(frozen=True)
class Candidate:
    pod: Pod
    state: State | None  # None if no sidecar answered
    held_by: str | None = None
    age: float = 0  # of the pod
    ephemeral: State | None = None
    no_ephemeral: Problem | None = None  # why it can have none


@dataclass(frozen=True)
class Assessment:
    candidate: Candidate
    readiness: Readiness
    problem: Problem | None = None
    agent_ids: tuple[str, ...] = ()  # of its agents that could take part now


def _sidecar(candidate: Candidate, delay: float, needs_torch: bool) -> Assessment:
    pod, state = candidate.pod, candidate.state
    note = pod.metadata.annotations.get(names.SKIPPED_ANNOTATION)

    def judged(readiness: Readiness, outcome: Outcome, detail: str) -> Assessment:
        return Assessment(candidate, readiness, Problem(outcome, detail))

    if not pod.is_injected:
        opted_out = pod.metadata.labels.get(names.INJECT_LABEL) == names.DISABLED
        cause = f"It has the label {names.INJECT_LABEL}: {names.DISABLED}." if opted_out else note
        default = "It was created before this ProfileSession and without the label, or while the webhook was down."
        return judged(Readiness.NEVER, Outcome.NOT_INJECTED, cause or default)
    if candidate.held_by or (state and state.running):
        return judged(Readiness.TAKEN, Outcome.BUSY, f"It is in {candidate.held_by or 'an earlier run'}.")
    if state is None:
        if pod.status.phase != "Running":
            return judged(Readiness.NOT_YET, Outcome.NOT_RUNNING, f"Its phase is {pod.status.phase}.")
        return judged(
            Readiness.NOT_YET, Outcome.UNREACHABLE, "Its sidecar has not reached the controller, or is silent."
        )
    if not needs_torch:
        return _by_age(candidate, delay, pod.metadata.uid)
    if state.problem:
        if note:
            return judged(Readiness.NEVER, Outcome.CONFLICT, note)
        return Assessment(candidate, Readiness.NEVER, state.problem)
    if not state.processes:
        return judged(Readiness.NOT_YET, Outcome.NO_PROCESS, "No process in it asks the sidecar for requests.")
    started, expected = sum(process.is_child for process in state.processes), pod.launched_ranks or 0
    if started < expected and len(state.processes) <= expected and state.trainer_age < _LAUNCH_SECONDS:
        return judged(Readiness.NEARLY, Outcome.TOO_YOUNG, f"torchrun has started {started} of its {expected} ranks.")
    if state.trainer_age < delay:
        return judged(Readiness.NEARLY, Outcome.TOO_YOUNG, "Its trainer is younger than spec.window.delay.")
    return Assessment(candidate, Readiness.READY, agent_ids=(pod.metadata.uid,))


def _by_age(candidate: Candidate, delay: float, agent_id: str) -> Assessment:
    if candidate.age < delay:
        return Assessment(
            candidate, Readiness.NEARLY, Problem(Outcome.TOO_YOUNG, "It is younger than spec.window.delay.")
        )
    return Assessment(candidate, Readiness.READY, agent_ids=(agent_id,))


def _ephemeral(candidate: Candidate, delay: float) -> Assessment:
    pod, state = candidate.pod, candidate.ephemeral
    if candidate.held_by or (state and state.running):
        return Assessment(
            candidate, Readiness.TAKEN, Problem(Outcome.BUSY, f"It is in {candidate.held_by or 'an earlier run'}.")
        )
    if candidate.no_ephemeral:
        return Assessment(candidate, Readiness.NEVER, candidate.no_ephemeral)
    if pod.status.phase != "Running":
        return Assessment(
            candidate, Readiness.NOT_YET, Problem(Outcome.NOT_RUNNING, f"Its phase is {pod.status.phase}.")
        )
    if state is None:
        detail = f"py-spy's container, {names.EPHEMERAL_CONTAINER}, has not started or has not reached the controller."
        return Assessment(candidate, Readiness.NOT_YET, Problem(Outcome.UNREACHABLE, detail))
    return _by_age(candidate, delay, ephemeral_agent_id(pod.metadata.uid))


def assess(candidate: Candidate, collectors: Collection[str], delay: float, waited: float) -> Assessment:
    """A collector that cannot run does not keep the pod from the others. Its problem is then still told."""
    if candidate.no_ephemeral and candidate.no_ephemeral.outcome is Outcome.NOT_SAMPLED:
        return Assessment(candidate, Readiness.NEVER, candidate.no_ephemeral)
    parts = [_sidecar(candidate, delay, needs_torch=True)] * ("torch" in collectors)
    if set(collectors) - {"torch", EPHEMERAL_COLLECTOR}:
        parts.append(_sidecar(candidate, delay, needs_torch=False))
    if EPHEMERAL_COLLECTOR in collectors:
        parts.append(_ephemeral(candidate, delay))
    states, agent_ids = (
        {part.readiness for part in parts},
        tuple(dict.fromkeys(agent_id for part in parts for agent_id in part.agent_ids)),
    )
    problem = next((part.problem for part in parts if part.problem), None)
    patient = waited < _OTHER_COLLECTORS_WAIT / 2 or candidate.age < delay + _OTHER_COLLECTORS_WAIT
    if Readiness.TAKEN in states:
        return Assessment(candidate, Readiness.TAKEN, problem)
    if Readiness.NEARLY in states or (agent_ids and Readiness.NOT_YET in states and patient):
        return Assessment(candidate, Readiness.NEARLY, problem, agent_ids)
    readiness = Readiness.READY if agent_ids else Readiness.NOT_YET if Readiness.NOT_YET in states else Readiness.NEVER
    return Assessment(candidate, readiness, problem, agent_ids)
