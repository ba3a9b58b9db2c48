"""Uploading: the window has closed. The agents are still waited for as in capturing.py, and the status counts them."""

from dataclasses import replace

from rankscope.api.status import Phase, Reason
from rankscope.run._decisions import outcomes, reports, status
from rankscope.run._states.actions import Action, SetStatus
from rankscope.run._states.model import Capturing, Uploading
from rankscope.wording import count


def show(state: Capturing, now: float) -> tuple[Capturing, list[Action]]:
    """Enter Uploading if it is time, and say which pods have delivered."""
    run = state.run
    # The status goes through every artifact, so a large run writes it less often.
    if run.spec.check_only or not state.open or now - state.shown_at <= len(run.pods) / 300:
        return state, []
    is_over = run.window.end is not None and now > run.window.end
    if not (is_over or isinstance(state, Uploading) or all(progress.uploading for progress in state.open.values())):
        return state, []
    pending = {agent.pod_uid for agent in state.open}
    so_far = outcomes.conclude(run.plan, reports.by_pod(run.plan, state.endings, []))
    fields = status.of_result(so_far, len(run.plan.chosen), run.url, pending)
    message = f"Waiting for the uploads of {count(len(pending), 'pod')}."
    shown = SetStatus(Phase.UPLOADING, Reason.UPLOADING, message, fields)
    return replace(Uploading(**vars(state)), shown_at=now), [shown]
