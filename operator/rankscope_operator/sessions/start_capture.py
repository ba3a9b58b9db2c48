"""From a roster to armed sidecars. The plan is in the bucket and the status before any trainer is disturbed."""

import asyncio
import hashlib
import secrets
import time
from collections import defaultdict

import msgspec

from rankscope.api.spec import Spec
from rankscope.api.status import Phase, Reason, RunRecord, Span
from rankscope.protocol import Grant, State
from rankscope.run._decisions import plan, status
from rankscope.run._decisions.plan import RunPlan
from rankscope.storage.location import PLAN, is_safe_name
from rankscope_operator.sessions.active_run import ActiveRun
from rankscope_operator.sessions.context import SessionContext
from rankscope_operator.sessions.wait_for_pods import Muster
from rankscope_operator.storage.buckets import Bucket

_FIRST_GUESS_SECONDS = 0.15  # of how long writing the plan takes


def draft_run(context: SessionContext, spec: Spec, bucket: Bucket, muster: Muster) -> ActiveRun:
    now, target = time.time(), spec.target
    expected = target.min_pods or min(muster.size or 0, target.max_pods or muster.size or 0)
    members = plan.members(muster.selected, target.max_pods, spec.collectors.chosen())
    draft = RunPlan(plan.run_name(now, secrets.token_hex(4)), spec.as_json(), now, members, expected)
    return ActiveRun(context, spec, bucket, draft)


async def start(context: SessionContext, run: ActiveRun, muster: Muster) -> None:
    """Raises StorageError if the bucket does not take the plan."""
    spec, store = run.spec, run.signer.store
    states = {item.candidate.pod.metadata.uid: item.candidate.state for item in muster.selected.pods}
    chosen = run.plan.chosen
    wanted = [
        (agent_id, member.name, name)
        for member in chosen
        for agent_id in member.agent_ids
        for name in plan.first_names(agent_id, states[member.uid])
        if is_safe_name(name)
    ]
    signed = await asyncio.to_thread(run.signer.grants, [(pod, name) for _, pod, name in wanted])
    grants = defaultdict[str, dict[str, Grant]](dict)
    for (agent_id, _, name), grant in zip(wanted, signed, strict=True):
        grants[agent_id][name] = grant

    ready, preparation = [states[member.uid] or State() for member in chosen], _FIRST_GUESS_SECONDS
    while True:
        began = time.time()
        timed = msgspec.structs.replace(run.plan, start=round(began + plan.lead(spec, ready, preparation), 3))
        body = msgspec.json.encode(timed)
        await asyncio.to_thread(store.put, run.folder.key(PLAN), body, "application/json")
        context.writer.set_phase(
            Phase.CAPTURING,
            Reason.CAPTURING,
            muster.selected.message,
            url=run.folder.url,
            run=RunRecord(id=timed.run, plan_sha256=hashlib.sha256(body).hexdigest(), destination=spec.destination),
            window=Span(
                start=status.moment(timed.start),
                end=None if spec.window.steps else status.moment(timed.start + spec.window.seconds),
            ),
            **status.of_members(timed.members, len(chosen), "Capturing."),
        )
        await context.writer.flush()
        if context.writer.deleted:
            return
        if timed.start - time.time() >= plan.least_lead(spec, ready):
            await run.arm(timed, grants)
            return
        preparation = min(2 * (time.time() - began), 30)  # that took too long to be in time: choose a later start
