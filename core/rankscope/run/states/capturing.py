"""Capturing: send each agent the plan, and wait until it has reported or is given up.

Uploading goes on with the same transitions. Sending a plan again is safe, since an agent knows a run by its name.
"""

from collections.abc import Mapping
from dataclasses import replace

from rankscope.records import protocol
from rankscope.records.protocol import Grant, PodReport, Progress, Request, Sign
from rankscope.run.decisions import deadlines, preflight, steps
from rankscope.run.decisions.deadlines import AgentProgress
from rankscope.run.decisions.ids import AgentId
from rankscope.run.decisions.reports import Ending, packed
from rankscope.run.decisions.window import StepWindow
from rankscope.run.states import finalizing, uploading
from rankscope.run.states.actions import Action, FindConnected, FindDepartures, Observe, ReadReports, SendPlan, Sleep
from rankscope.run.states.calling import call
from rankscope.run.states.events import (
    AgentDisconnected,
    AgentsConnected,
    AgentsSpoke,
    DeparturesFound,
    Event,
    Observed,
    ReportsRead,
    StorageTried,
    Tick,
)
from rankscope.run.states.model import ArmedRun, Capturing, Setting, Step

_TICK = Sleep(1.0)
_SEARCH_EVERY_SECONDS = 2.0
_HEARD_SECONDS = 30.0


def enter(
    setting: Setting,
    run: ArmedRun,
    grants: Mapping[AgentId, dict[str, Grant]],
    reported: Mapping[AgentId, PodReport],
    now: float,
) -> Step:
    away = AgentProgress(last_heard=now, away_since=now)
    state = Capturing(
        setting=setting,
        run=run,
        open={agent: away for agent in run.pods if agent not in reported},
        endings={agent: packed(reported[agent]) for agent in run.pods if agent in reported},
        grants=dict(grants),
        observations={} if run.spec.check_only else None,
    )
    observe: list[Action] = [] if run.spec.check_only else [Observe(run.plan, run.spec)]
    return _settle(state, [FindConnected(), *observe, _TICK], now)


def advance(state: Capturing, event: Event, now: float) -> Step:
    match state.pending, event:
        case _, AgentsConnected():
            back = {agent: replace(state.open[agent], away_since=None) for agent in event.agents if agent in state.open}
            return replace(state, open={**state.open, **back}), [_plan_for(state, agent) for agent in back]
        case _, AgentDisconnected(agent) if agent in state.open and state.open[agent].away_since is None:
            return replace(state, open={**state.open, agent: replace(state.open[agent], away_since=now)}), []
        case _, AgentsSpoke():
            heard = _having_heard(state, event, now)
            return (state, []) if heard is state else _settle(heard, [], now)
        case _, StorageTried():
            return _settle(replace(state, storage_trouble=event.trouble, storage_tried_at=now), [], now)
        case _, Observed() if state.observations is None:
            return _settle(replace(state, observations=event.observations), [], now)
        case _, Tick():
            return _tick(state, now)
        case FindDepartures(), DeparturesFound():
            # Pods before reports: an agent stores its report before its pod ends.
            may_be_done = now > state.run.window.soonest_end
            silent = [agent for agent in _away(state) if may_be_done or agent.pod_uid in event.pod_uids]
            return call(replace(state, departed=event.pod_uids), ReadReports(silent))
        case ReadReports(), ReportsRead():
            return _settle(_give_up_on_the_lost(_reported(replace(state, pending=None), event.reports), now), [], now)
    return state, []


def refusal(state: Capturing, agent: AgentId, request: Request) -> str | None:
    """Why an agent's request about an upload is not served."""
    if agent not in state.open or request.run != state.run.plan.run:
        return protocol.NO_SUCH_RUN
    names = [request.name, *(request.also if isinstance(request, Sign) else ())]
    if state.run.spec.check_only and not (isinstance(request, Sign) and names == [agent.report_name]):
        return protocol.NO_SUCH_RUN
    return None if all(name.startswith(agent.folder) for name in names) else "that file name is not allowed."


def _plan_for(state: Capturing, agent: AgentId) -> SendPlan:
    run, pod, window = state.run, state.run.pods[agent], state.run.window
    if run.spec.check_only:  # with no collector, the agent only stores its empty report
        timeout = preflight.UPLOAD_TIMEOUT_SECONDS
        return SendPlan(
            agent, protocol.Plan(run.plan.run, window.start, 0, 0, {}, storage_ca=run.ca, upload_timeout=timeout)
        )
    message = protocol.Plan(
        run=run.plan.run,
        start=window.start,
        seconds=window.timeout_seconds if isinstance(window, StepWindow) else window.duration_seconds,
        warmup=window.warmup_seconds,
        steps=window.steps if isinstance(window, StepWindow) else None,
        collectors=agent.share_of(run.collectors),
        pod=pod.name,
        report_name=agent.report_name,
        leads_node=pod.leads_node,
        grants=state.grants.get(agent, {}),
        storage_ca=run.ca,
        storage_limit=pod.storage_limit,
        launcher_levels=pod.launcher_levels,
        upload_timeout=state.setting.upload_timeout_seconds,
        first_step=run.plan.first_step,
        stretch_seconds=run.plan.stretch_seconds,
        memory_bytes=steps.memory_bytes(run.spec.window, state.setting.is_automatic),
        is_automatic=state.setting.is_automatic,
        pods_on_the_node=run.pods_on_each_node[pod.node],
        unsigned=run.unsigned.get(agent, []),
        known_ranks=list(pod.known_ranks),
    )
    return SendPlan(agent, message)


def _having_heard(state: Capturing, event: AgentsSpoke, now: float) -> Capturing:
    at = min(now, state.run.plan.start + deadlines.LONGEST_RUN_SECONDS)
    changed, reported = dict[AgentId, AgentProgress](), dict[AgentId, PodReport]()
    for agent, message in event.said:
        if agent not in state.open or (message and message.run != state.run.plan.run):
            continue
        if isinstance(message, PodReport):
            reported.setdefault(agent, message)
        elif (progress := _heard(changed.get(agent, state.open[agent]), message, at)) is not state.open[agent]:
            changed[agent] = progress
    return _reported(replace(state, open={**state.open, **changed}) if changed else state, reported)


def _heard(progress: AgentProgress, message: Progress | None, now: float) -> AgentProgress:
    """The same object if it changes too little to be worth a copy of a large run's state."""
    if message is None:
        return progress if now - progress.last_heard < _HEARD_SECONDS else replace(progress, last_heard=now)
    error = progress.upload_error if message.upload_error is None else message.upload_error
    return replace(progress, last_heard=now, uploading=True, upload_error=error)


def _away(state: Capturing) -> list[AgentId]:
    return [agent for agent, progress in state.open.items() if progress.away_since is not None]


def _closed(state: Capturing, endings: Mapping[AgentId, Ending]) -> Capturing:
    if not endings:
        return state
    still_open, grants = state.open.copy(), state.grants.copy()  # dict() is five times slower once keys have gone
    for agent in endings:
        del still_open[agent]
        grants.pop(agent, None)
    return replace(state, open=still_open, endings={**state.endings, **endings}, grants=grants)


def _reported(state: Capturing, found: Mapping[AgentId, PodReport]) -> Capturing:
    run = state.run.plan.run
    return _closed(
        state,
        {
            agent: packed(pod_report)
            for agent, pod_report in found.items()
            if agent in state.open and pod_report.run == run
        },
    )


def _give_up_on_the_lost(state: Capturing, now: float) -> Capturing:
    window, timeout = state.run.window, state.setting.upload_timeout_seconds
    losses = {
        agent: problem
        for agent, progress in state.open.items()
        if (problem := deadlines.loss(progress, agent.pod_uid not in state.departed, window, timeout, now))
    }
    return _closed(state, losses)


def _tick(state: Capturing, now: float) -> Step:
    asked = len(state.run.pods)
    if state.run.spec.check_only:
        is_late = now > state.run.plan.start + preflight.REPORT_TIMEOUT_SECONDS
        return _settle(_closed(state, dict.fromkeys(state.open if is_late else (), preflight.NO_UPLOAD)), [_TICK], now)
    if deadlines.only_laggards_remain(len(state.open), asked):
        most_done_at = state.most_done_at or now
        state = replace(state, most_done_at=most_done_at)
        if problem := deadlines.lagging(now - most_done_at):
            state = _closed(state, dict.fromkeys(state.open, problem))
    # A search lists every pod, so a large run searches less often.
    if state.pending or now - state.searched_at <= max(_SEARCH_EVERY_SECONDS, asked / 100):
        return _settle(state, [_TICK], now)
    state = replace(state, searched_at=now)
    if not (away := _away(state)):
        return _settle(_give_up_on_the_lost(state, now), [_TICK], now)
    search = FindDepartures(state.run.spec, frozenset(agent.pod_uid for agent in away), ended_only=True)
    return _settle(replace(state, pending=search), [search, _TICK], now)


def _settle(state: Capturing, actions: list[Action], now: float) -> Step:
    """Move on if nothing is left to wait for. The actions are for a run that goes on waiting."""
    if not state.open and state.observations is not None:
        return finalizing.enter(state.setting, state.run, state.endings, state.observations, now)
    state, shown = uploading.show(state, now)
    return state, [*shown, *actions]
