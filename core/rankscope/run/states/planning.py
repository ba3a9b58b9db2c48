"""Planning: hold the pods, sign their first uploads, and choose the start.

The plan is in the bucket, and its checksum in the status, before any agent hears of it. It goes there through a signed
URL, which proves the agents' uploads before a trainer is disturbed. And it lets another controller resume the run in
place of starting a second.
"""

import hashlib
from collections import defaultdict
from dataclasses import replace

import msgspec

from rankscope.api.status import Phase, Reason, RunRecord, Span
from rankscope.messages import about_pods, about_storage
from rankscope.messages.text import Text, join
from rankscope.records import protocol
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Grant, Problem
from rankscope.retry import CONTROLLER
from rankscope.run.decisions import outcomes, plan, preflight, status, steps
from rankscope.run.decisions.ids import AgentId
from rankscope.run.decisions.plan import RunPlan
from rankscope.run.decisions.selection import Selection
from rankscope.run.decisions.status import StatusFields
from rankscope.run.decisions.window import window_at
from rankscope.run.states import calling, capturing, finalizing
from rankscope.run.states.actions import (
    Action,
    FindPods,
    FlushStatus,
    Hold,
    Later,
    OpenStorage,
    ReadFile,
    SetStatus,
    SignUploads,
    StoreFiles,
    Warn,
)
from rankscope.run.states.calling import call
from rankscope.run.states.events import (
    Event,
    Failed,
    FileRead,
    FilesStored,
    Retry,
    StatusFlushed,
    StorageHangs,
    StorageOpened,
    UploadsSigned,
    Withdrawn,
)
from rankscope.run.states.model import ArmedRun, Ended, Planning, Step, Waiting
from rankscope.storage.location import MANIFEST, PLAN, is_safe_name

_FIRST_GUESS_SECONDS = 0.15  # of how long it takes to store the plan and the status
_LONGEST_GUESS_SECONDS = 30.0
_UNPLANNED: StatusFields = {"url": None, "run": None, "window": None}


def enter(waited: Waiting, selected: Selection, untimed: RunPlan) -> Step:
    spec, setting = waited.spec, waited.setting
    state = Planning(
        setting=setting,
        waiting=waited,
        selection=selected,
        plan=untimed,
        found_at=untimed.start,
        failures=waited.planning_failures,
    )
    folder = (preflight.FOLDER,) if spec.check_only else (setting.name, untimed.run)
    hold = Hold({agent: pod.name for agent, pod in untimed.pods_by_agent().items()})
    return call(state, OpenStorage(spec.destination, folder), hold)


def advance(state: Planning, event: Event, now: float) -> Step:
    is_check = state.waiting.spec.check_only
    match state.pending, event:
        case _, Withdrawn():  # a run that has begun is seen through, unless it has to wait again
            return replace(state, is_withdrawn=True), []
        case OpenStorage(), StorageOpened():
            return _opened(replace(state, url=event.url, ca=event.ca), event.grants_in_advance, now)
        case SignUploads(files), UploadsSigned():
            grants = defaultdict[AgentId, dict[str, Grant]](dict)
            for (agent, name), grant in zip(files, event.grants, strict=False):
                grants[agent][name] = grant
            return _store_plan(replace(state, grants=dict(grants)), _FIRST_GUESS_SECONDS, now)
        case StoreFiles(), FilesStored() if is_check:
            return call(state, ReadFile(MANIFEST))
        case ReadFile(), FileRead():
            return _arm(replace(state, plan=msgspec.structs.replace(state.plan, start=now)), now)
        case StoreFiles(files), FilesStored():
            warning = None if state.is_announced else outcomes.describe_missing_probes(state.plan)
            warnings = [Warn(Reason.NO_PROBE, str(warning))] if warning else []
            return call(
                replace(state, is_announced=True), FlushStatus(), _announcement(state, files[PLAN][0]), *warnings
            )
        case FlushStatus(), StatusFlushed():
            if not event.is_stored:
                return Ended(), []
            if state.plan.start - now >= plan.min_lead(state.waiting.spec.window, _agent_states(state)):
                return _arm(state, now)
            # That took too long to be in time, so choose a later start.
            return _store_plan(state, min(2 * (now - state.timed_at), _LONGEST_GUESS_SECONDS), now)
        case _, StorageHangs():
            return state, [calling.hanging_status(event, Phase.PENDING, None if is_check else _still_ready(state))]
        case _, Failed():
            return _failed_check(state, event, now) if is_check else _failed(state, event, now)
    return state, []


def _cause(failure: Failed) -> Text:
    """Short enough to leave room in the status for what follows it."""
    unavailable = about_storage.BUCKET_UNAVAILABLE() if failure.retry is Retry.UNTIL_TIMEOUT else None
    return join(join(failure.message).bounded(1200), unavailable)


def failure_status(failure: Failed, fields: StatusFields) -> SetStatus:
    """For a run that ends before any agent has heard of it."""
    message = _cause(failure)
    if failure.retry is Retry.UNTIL_TIMEOUT:
        message = join(message, about_storage.RETRY_WHEN_AVAILABLE())
    elif failure.reason is Reason.STORAGE_FAILED:
        message = join(message, about_storage.CHECK_THE_DESTINATION())
    return SetStatus(Phase.FAILED, failure.reason, message, fields)


def _armed_run(state: Planning) -> ArmedRun:
    spec = state.waiting.spec
    checked = state.selection.pods if spec.check_only else ()
    return ArmedRun(spec, state.plan, state.url, state.ca, checked=checked, unsigned=state.unsigned)


def _arm(state: Planning, now: float) -> Step:
    return capturing.enter(state.setting, _armed_run(state), state.grants, {}, now)


def _agent_states(state: Planning) -> list[protocol.State]:
    chosen = (item for item in state.selection.pods if item.pod.uid in state.selection.chosen)
    return [item.candidate.state or protocol.State() for item in chosen]


def _opened(state: Planning, grants_in_advance: int | None, now: float) -> Step:
    if state.waiting.spec.check_only:
        manifest = preflight.manifest(state.setting.namespace, state.plan.run)
        return call(state, StoreFiles({MANIFEST: (manifest.encode(), "application/json")}, by_grant=True))
    if not state.plan.chosen:  # the manifest still tells why
        return finalizing.enter(state.setting, _armed_run(state), {}, {}, now)
    states = {item.pod.uid: item.candidate.state for item in state.selection.pods}
    files = [
        (agent, name)
        for agent in state.plan.pods_by_agent()
        for name in plan.first_uploads(agent, states[agent.pod_uid])
        if is_safe_name(name)
    ]
    unsigned = defaultdict[AgentId, list[str]](list)
    for agent, name in files[len(files) if grants_in_advance is None else grants_in_advance :]:
        unsigned[agent].append(name)
    return call(replace(state, unsigned=dict(unsigned)), SignUploads(files[:grants_in_advance]))


def _store_plan(state: Planning, preparation_seconds: float, now: float) -> Step:
    spec = state.waiting.spec
    agents = _agent_states(state)
    start, of_torch = (
        round(now + plan.lead(spec.window, agents, preparation_seconds), 3),
        agents if spec.collectors.torch else [],
    )
    timed = msgspec.structs.replace(
        state.plan,
        start=start,
        first_step=steps.first_step(spec.window, of_torch, start - state.found_at),
        stretch_seconds=steps.stretch_seconds(spec.window, of_torch),
        is_in_a_long_step=bool(spec.collectors.pyspy) and steps.is_in_a_long_step(spec.window, agents),
    )
    store = StoreFiles({PLAN: (msgspec.json.encode(timed), "application/json")}, by_grant=True)
    return call(replace(state, plan=timed, timed_at=now), store)


def _announcement(state: Planning, body: bytes) -> SetStatus:
    spec = state.waiting.spec
    window = window_at(state.plan.start, spec.window, state.plan.stretch_seconds)
    fields = status.of_planned_pods(state.plan.members, len(state.plan.chosen), about_pods.POD_CAPTURING())
    fields["url"] = state.url
    fields["run"] = RunRecord(
        id=state.plan.run, plan_sha256=hashlib.sha256(body).hexdigest(), destination=spec.destination
    )
    fields["window"] = Span(
        start=status.moment(window.start), end=None if window.end is None else status.moment(window.end)
    )
    warning = outcomes.describe_missing_probes(state.plan)
    message = join(state.selection.message, warning and join("Warning:", warning))
    return SetStatus(Phase.CAPTURING, Reason.CAPTURING, message, fields)


def _still_ready(state: Planning) -> StatusFields:
    """With the pods, or the status would go on blaming them for what they lacked before they were ready."""
    return _UNPLANNED | status.of_planned_pods(state.plan.members, 0, about_pods.POD_READY())


def _failed(state: Planning, failure: Failed, now: float) -> Step:
    """Other runs get the pods while the bucket is away, so a retry goes back to Waiting."""
    failures = calling.counted(state.failures, now)
    timeout = min(calling.STORAGE_TIMEOUT_SECONDS, state.setting.upload_timeout_seconds)
    if not calling.is_worth_retrying(failure, failures, timeout, now):
        stopped = Problem(Outcome.NOT_STARTED)
        pods = [
            msgspec.structs.replace(pod, excluded_because=pod.excluded_because or stopped) for pod in state.plan.members
        ]
        return Ended(), [failure_status(failure, _UNPLANNED | status.of_planned_pods(pods, 0, Text()))]
    said: list[Action] = []
    if state.is_announced or calling.waiting_status(failure, failures, Phase.PENDING):
        message = join(failure.message, "Trying again.")
        said = [SetStatus(Phase.PENDING, Reason.WAITING_FOR_STORAGE, message, _still_ready(state))]
    if state.is_withdrawn:
        return Ended(), said
    look = FindPods(state.waiting.spec)
    again = Later(CONTROLLER.delay(failures.count), look)
    return replace(state.waiting, pending=look, planning_failures=failures), [Hold({}), *said, again]


def _failed_check(state: Planning, failure: Failed, now: float) -> Step:
    """Someone is waiting for the answer, so a bucket that is away gets only one more try."""
    if failure.retry is not Retry.BRIEFLY and (retried := calling.retry(state, failure, 0, Phase.PENDING, now)):
        return retried
    fields = preflight.fields(state.selection.pods, {})
    return Ended(), [SetStatus(Phase.FAILED, failure.reason, _cause(failure), fields)]
