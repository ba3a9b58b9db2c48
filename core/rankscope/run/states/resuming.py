"""Resuming: a restarted controller reads back the plan and the reports of the run that the status names."""

import hashlib
from dataclasses import replace

import msgspec
from pydantic import ValidationError

from rankscope.api.message_parts import parts_of
from rankscope.api.spec import Spec
from rankscope.api.status import Phase, PodCounts, Reason, Status
from rankscope.messages import about_runs
from rankscope.messages.text import Text, join
from rankscope.records.outcomes import Outcome
from rankscope.run.decisions.plan import RunPlan
from rankscope.run.decisions.status import StatusFields
from rankscope.run.states import calling, capturing, finalizing
from rankscope.run.states.actions import Hold, OpenStorage, ReadFile, ReadReports, SetStatus
from rankscope.run.states.calling import call
from rankscope.run.states.events import Event, Failed, FileRead, ReportsRead, StorageHangs, StorageOpened
from rankscope.run.states.model import ArmedRun, Ended, Resuming, Setting, Step
from rankscope.storage.location import PLAN


def enter(setting: Setting, stored: Status) -> Step:
    assert stored.run and stored.url and stored.phase
    state = Resuming(setting=setting, record=stored.run, url=stored.url, phase=stored.phase, stored=stored)
    return call(state, OpenStorage(stored.run.destination, (setting.name, stored.run.id)))


def advance(state: Resuming, event: Event, now: float) -> Step:
    match state.pending, event:
        case OpenStorage(), StorageOpened():
            if event.url != state.url:
                return _give_up(state, "The chart's destination has changed since the run began.")
            return call(replace(state, ca=event.ca, failures=None), ReadFile(PLAN))
        case ReadFile(), FileRead():
            return _plan_read(state, event.body, now)
        case ReadReports(), ReportsRead() if state.run:
            known = {
                agent: pod_report for agent, pod_report in event.reports.items() if pod_report.run == state.run.plan.run
            }
            return capturing.enter(state.setting, state.run, {}, known, now)
        case _, StorageHangs() if state.phase is Phase.UPLOADING:  # in a window, nothing would take it back
            return state, [calling.hanging_status(event, state.phase)]
        case OpenStorage() | ReadFile(), Failed():
            is_opening = isinstance(state.pending, OpenStorage)
            timeout = calling.STORAGE_TIMEOUT_SECONDS if is_opening else state.setting.upload_timeout_seconds
            return calling.retry(state, event, timeout, state.phase, now) or _give_up(state, event.message)
    return state, []


def _plan_read(state: Resuming, body: bytes, now: float) -> Step:
    if hashlib.sha256(body).hexdigest() != state.record.plan_sha256:
        return finalizing.start_again()  # a later start was being chosen, which happens only before any agent is told
    try:
        earlier = msgspec.json.decode(body, type=RunPlan)
        run = ArmedRun(Spec.model_validate(earlier.spec), earlier, state.url, state.ca, is_resumed=True)
    except (msgspec.DecodeError, ValidationError):
        return _give_up(state, "A later release of Rankscope wrote it.")
    hold = Hold({agent: pod.name for agent, pod in run.pods.items()})
    # An agent remembers only its latest run. One that has been in another since would take this plan for a new one.
    return call(replace(state, run=run), ReadReports(list(run.pods) if now > earlier.start else []), hold)


def _give_up(state: Resuming, cause: Text | str) -> Step:
    advice = about_runs.MAY_HAVE_DELIVERED(url=state.url)
    # What the agents reported was never compared with the bucket, so the final status does not vouch for it.
    lost = {"outcome": Outcome.UPLOAD_FAILED, "message": str(advice), "message_parts": parts_of(advice), "ranks": 0}
    results = [
        result.model_copy(update=lost) if result.ranks or result.outcome in (None, Outcome.CAPTURED) else result
        for result in state.stored.results or ()
    ]
    pods = (state.stored.pods or PodCounts()).model_copy(update={"captured": 0})
    message = join(about_runs.PLAN_LOST(), cause, advice)
    fields: StatusFields = {"results": results, "pods": pods, "ranks": 0}
    return Ended(), [SetStatus(Phase.FAILED, Reason.STORAGE_FAILED, message, fields)]
