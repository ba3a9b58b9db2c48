"""Uploading: the window has closed. The agents are still waited for as in capturing.py, and the status counts them."""

from dataclasses import replace

from rankscope.api.status import Phase, Reason
from rankscope.messages.wording import clip, count, redact
from rankscope.run.decisions import outcomes, reports, status
from rankscope.run.states.actions import Action, SetStatus, TryStorage
from rankscope.run.states.model import Capturing, Uploading

_TRY_STORAGE_SECONDS = 2.0  # an agent whose upload hangs, and one of the first release, tells of no error


def show(state: Capturing, now: float) -> tuple[Capturing, list[Action]]:
    """Enter Uploading if it is time, and say which pods have delivered."""
    run = state.run
    if run.spec.check_only or not state.open or now - state.shown_at <= min(len(run.pods) / 300, 1):
        return state, []
    errors = {
        agent.pod_uid: clip(redact(one.upload_error), 300) for agent, one in state.open.items() if one.upload_error
    }
    is_over = isinstance(state, Uploading) or (run.window.end is not None and now > run.window.end)
    if not (is_over or errors or all(progress.uploading for progress in state.open.values())):
        return state, []
    pending = {agent.pod_uid: "Uploading." for agent in state.open}
    pending |= {uid: f"Its uploads are failing: {error}" for uid, error in errors.items()}
    fields: status.StatusFields = {}
    if (
        now - state.counted_at > len(run.pods) / 300
    ):  # that goes through every artifact, so a large run does it less often
        so_far = outcomes.conclude(run.plan, reports.by_pod(run.plan, state.endings, []))
        fields, state = status.of_result(so_far, len(run.plan.chosen), run.url, pending), replace(state, counted_at=now)
    actions: list[Action] = [SetStatus(Phase.UPLOADING, *_cause(state, errors, len(pending)), fields)]
    tried_at = state.storage_tried_at if isinstance(state, Uploading) else now
    if tried_at is not None and now - tried_at >= _TRY_STORAGE_SECONDS:
        tried_at, actions = None, [*actions, TryStorage()]
    return replace(Uploading(**vars(state)), shown_at=now, storage_tried_at=tried_at), actions


def _cause(state: Capturing, errors: dict[str, str], pending: int) -> tuple[Reason, str]:
    again = f"They are tried again for {state.setting.upload_timeout_seconds:.0f} s, and the job goes on meanwhile."
    if state.storage_trouble:
        failing = f"The uploads of {count(pending, 'pod')} are failing. {state.storage_trouble}"
        return Reason.WAITING_FOR_STORAGE, f"{failing} {again}"
    if first := next((pod for pod in state.run.plan.chosen if pod.uid in errors), None):
        failing = f"The uploads of {count(len(errors), 'pod')} are failing. {first.name}: {errors[first.uid]}"
        return Reason.WAITING_FOR_STORAGE, f"{failing} {again}"
    return Reason.UPLOADING, f"Waiting for the uploads of {count(pending, 'pod')}."
