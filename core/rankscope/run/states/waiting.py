"""Waiting, in the phase Pending: check the destination, then look for pods until a run can start, or never will."""

from dataclasses import replace

from rankscope import durations
from rankscope.api.spec import Spec
from rankscope.api.status import Phase, Reason
from rankscope.messages import about_pods, about_runs
from rankscope.messages.text import Text
from rankscope.records.outcomes import Outcome
from rankscope.run.decisions import plan, preflight, selection, start_up, status
from rankscope.run.decisions.deadlines import AWAY_SECONDS
from rankscope.run.decisions.plan import RunPlan
from rankscope.run.decisions.readiness import Assessment, assess
from rankscope.run.decisions.selection import Selection
from rankscope.run.states import calling, planning
from rankscope.run.states.actions import FindPods, Later, OpenStorage, SetStatus
from rankscope.run.states.calling import call
from rankscope.run.states.events import Event, Failed, PodsFound, StorageOpened, Withdrawn
from rankscope.run.states.model import Ended, Setting, Step, Waiting


def enter(setting: Setting, spec: Spec, requested_at: float, now: float) -> Step:
    state = Waiting(setting=setting, spec=spec, requested_at=requested_at, began=now)
    if spec.check_only:  # it reports on the pods even if the bucket does not work
        checking = SetStatus(Phase.PENDING, Reason.CHECKING, about_runs.CHECKING())
        return call(state, FindPods(preflight.harmless(spec)), checking)
    return call(state, OpenStorage(spec.destination))


def advance(state: Waiting, event: Event, now: float) -> Step:
    match state.pending, event:
        case _, Withdrawn():
            return Ended(), []
        case OpenStorage(), StorageOpened():
            return call(replace(state, failures=None), FindPods(state.spec))
        case FindPods(), PodsFound():
            state = replace(state, failures=None)
            return _check(state, event, now) if state.spec.check_only else _select(state, event, now)
        case _, Failed():
            retried = calling.retry(state, event, calling.STORAGE_TIMEOUT_SECONDS, Phase.PENDING, now)
            return retried or (Ended(), [planning.failure_status(event, {})])
    return state, []


def _look_again(state: Waiting, pods: list[Assessment], deadline: float, now: float) -> Later:
    assert isinstance(state.pending, FindPods)
    is_idle = all(item.problem and item.problem.outcome is Outcome.NOT_RUNNING for item in pods)
    seconds = 0.25 + len(pods) / 500 + (0 if is_idle else min((now - state.began) / 60, 5))
    return Later(seconds, FindPods(state.pending.spec, deadline, after_a_change=is_idle))


def _select(state: Waiting, found: PodsFound, now: float) -> Step:
    since = state.requested_at
    if since < state.setting.listening_since:
        # The agents need time to find a new controller, even past the timeout.
        since = max(since, state.began + min(AWAY_SECONDS - durations.seconds(state.spec.target.timeout), 0))
    had_enough_for = now - (state.enough_since or now)
    decided = selection.decide(state.spec, found.size, found.candidates, now - since, had_enough_for)
    trainers = [other for item in decided.pods if item.pod.uid in decided.chosen and (other := item.candidate.state)]
    delay = durations.seconds(state.spec.window.delay)
    starting = start_up.reason_to_wait(trainers, delay, needs_steps=state.spec.collectors.torch is not None)
    if starting and now - since < durations.seconds(state.spec.target.timeout):
        decided = Selection(False, Reason.WAITING_FOR_PODS, starting, decided.pods, enough=True)
    if not decided.go:
        fields = status.of_planned_pods(selection.planned_pods(decided, state.spec), 0, about_pods.POD_READY())
        state = replace(
            state, enough_since=(state.enough_since or now) if decided.enough else None, planning_failures=None
        )
        pending = SetStatus(Phase.PENDING, decided.reason, decided.message, fields)
        deadline = since + selection.longest_wait(state.spec, decided.reason)
        return state, [pending, _look_again(state, decided.pods, deadline, now)]
    if not decided.pods:
        return Ended(), [
            SetStatus(Phase.FAILED, decided.reason, decided.message, status.of_planned_pods([], 0, Text()))
        ]
    members = selection.planned_pods(decided, state.spec)
    name = plan.run_name(now, state.setting.nonce)
    notes = [caveat] if (caveat := start_up.caveat(trainers)) else []
    untimed = RunPlan(name, state.spec.as_json(), now, members, decided.expected_pods, notes=notes)
    return planning.enter(state, decided, untimed)


def _check(state: Waiting, found: PodsFound, now: float) -> Step:
    collectors = preflight.harmless(state.spec).collectors.chosen()
    pods = [assess(candidate, collectors, delay=0, waited=0) for candidate in found.candidates]
    timeout = min(durations.seconds(state.spec.target.timeout), preflight.LONGEST_WAIT_SECONDS)
    if not preflight.is_settled(pods) and now <= state.began + timeout:
        return state, [_look_again(state, pods, state.began + timeout, now)]
    trial = RunPlan(f"check-{state.setting.nonce}", state.spec.as_json(), now, preflight.uploaders(pods))
    return planning.enter(state, Selection(True, Reason.CHECKING, Text(), pods), trial)
