"""Uploading: the window has closed. The agents are still waited for as in capturing.py, and the status counts them."""

from dataclasses import replace

from rankscope.api.status import Phase, Reason
from rankscope.messages import about_pods, about_runs
from rankscope.messages.text import Text, join
from rankscope.messages.wording import clip, redact
from rankscope.run.decisions import outcomes, reports, status
from rankscope.run.states.actions import Action, SetStatus, TryStorage
from rankscope.run.states.model import Capturing, Uploading

_TRY_STORAGE_SECONDS = 2.0  # an agent whose upload hangs, or whose sidecar is old, tells of no error


def show(state: Capturing, now: float) -> tuple[Capturing, list[Action]]:
    """Enter Uploading if it is time, and say which pods have delivered."""
    run = state.run
    if run.spec.check_only or not state.open or now - state.shown_at <= min(len(run.pods) / 300, 1):
        return state, []
    errors = {
        agent.pod_uid: clip(redact(agent_progress.upload_error), 300)
        for agent, agent_progress in state.open.items()
        if agent_progress.upload_error
    }
    is_over = isinstance(state, Uploading) or (run.window.end is not None and now > run.window.end)
    if not (is_over or errors or all(progress.uploading for progress in state.open.values())):
        return state, []
    pending = dict.fromkeys((agent.pod_uid for agent in state.open), about_pods.POD_UPLOADING())
    pending |= {uid: about_pods.POD_UPLOADS_FAILING(error=error) for uid, error in errors.items()}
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


def _cause(state: Capturing, errors: dict[str, str], pending: int) -> tuple[Reason, Text]:
    again = about_runs.UPLOADS_RETRIED(seconds=state.setting.upload_timeout_seconds)
    if state.storage_trouble:
        return Reason.WAITING_FOR_STORAGE, join(about_runs.UPLOADS_FAILING(pods=pending), state.storage_trouble, again)
    if first := next((pod for pod in state.run.plan.chosen if pod.uid in errors), None):
        failing = about_runs.UPLOADS_FAILING(pods=len(errors))
        return Reason.WAITING_FOR_STORAGE, join(failing, f"{first.name}: {errors[first.uid]}", again)
    return Reason.UPLOADING, about_runs.WAITING_FOR_UPLOADS(pods=pending)
