"""The ways into the state machine, and its one transition function."""

from rankscope.api.spec import Spec
from rankscope.api.status import Status
from rankscope.records import protocol
from rankscope.records.protocol import Request
from rankscope.run.decisions.ids import AgentId
from rankscope.run.states import capturing, finalizing, planning, resuming, waiting
from rankscope.run.states.events import Event
from rankscope.run.states.model import Capturing, Ended, Finalizing, Planning, Resuming, Setting, State, Step, Waiting


def start(setting: Setting, spec: Spec, requested_at: float, now: float) -> Step:
    """A new run, or with spec.checkOnly, a check. spec.target.timeout counts from `requested_at`."""
    return waiting.enter(setting, spec, requested_at, now)


def can_resume(stored: Status) -> bool:
    """Whether the status names a run that agents may know of, which must be seen through before any other."""
    return stored.run is not None and not stored.has_ended


def resume(setting: Setting, stored: Status) -> Step:
    return resuming.enter(setting, stored)


def advance(state: State, event: Event, now: float) -> Step:
    match state:
        case Waiting():
            return waiting.advance(state, event, now)
        case Planning():
            return planning.advance(state, event, now)
        case Resuming():
            return resuming.advance(state, event, now)
        case Capturing():
            return capturing.advance(state, event, now)
        case Finalizing():
            return finalizing.advance(state, event, now)
        case Ended():
            return state, []


def refusal(state: State, agent: AgentId, request: Request) -> protocol.Answer | None:
    """The answer to a request about an upload, unless the request is to be served."""
    if isinstance(state, Resuming):
        return protocol.Answer(request.id, error="the controller is resuming the run.")
    cause = capturing.refusal(state, agent, request) if isinstance(state, Capturing) else protocol.NO_SUCH_RUN
    return protocol.Answer(request.id, error=cause, final=True) if cause else None
