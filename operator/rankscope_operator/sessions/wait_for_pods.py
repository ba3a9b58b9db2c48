"""The phase Pending: look at the pods until a run can start, or never will."""

import asyncio
import logging
import time
from dataclasses import dataclass

from rankscope.api.spec import Spec
from rankscope.api.status import Phase
from rankscope.cluster.pods import Pod
from rankscope.outcomes import Outcome
from rankscope.protocol import Problem
from rankscope.run._decisions import plan, selection, status
from rankscope.run._decisions.agent_id import ephemeral_agent_id
from rankscope.run._decisions.readiness import Candidate
from rankscope.run._decisions.selection import Selection
from rankscope_operator.agents.ephemeral import ensure_agent
from rankscope_operator.kube.client import ApiError
from rankscope_operator.kube.targets import find_pod_set, list_pods
from rankscope_operator.sessions.context import SessionContext

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Muster:
    selected: Selection
    size: int | None


def _holder(context: SessionContext, uid: str) -> str | None:
    holders = context.hub.holders
    if (holder := holders.get(uid) or holders.get(ephemeral_agent_id(uid))) is None:
        return None
    is_namesake = holder.name == context.key.name
    return "a deleted ProfileSession of this name" if is_namesake else f"ProfileSession {holder.name}"


async def _send_visitors(
    context: SessionContext, spec: Spec, pods: list[Pod], refusals: dict[str, Problem]
) -> dict[str, Problem]:
    """Why each pod that gets no visitor does not. One cannot be removed, so a sample is taken before any is sent."""
    assert spec.collectors.pyspy
    running = selection.sample([pod for pod in pods if pod.status.phase == "Running"], None)
    invited = sorted(running, key=lambda pod: pod.running_ephemeral_agent is None)[: spec.target.max_pods]
    slots, requested = asyncio.Semaphore(16), spec.collectors.pyspy.container

    async def send(pod: Pod) -> None:
        async with slots:
            if problem := await ensure_agent(
                context.kube, context.tls, context.settings, context.key.namespace, pod, requested
            ):
                refusals[pod.metadata.uid] = problem

    await asyncio.gather(*(send(pod) for pod in invited if pod.metadata.uid not in refusals))
    outside = {pod.metadata.uid for pod in running} - {pod.metadata.uid for pod in invited}
    return refusals | dict.fromkeys(outside, Problem(Outcome.NOT_SAMPLED))


async def look_at_pods(
    context: SessionContext, spec: Spec, refusals: dict[str, Problem]
) -> tuple[int | None, list[Candidate]]:
    pod_set = await find_pod_set(context.kube, context.key.namespace, spec.target)
    if pod_set is None:
        return None, []
    pods = [pod for pod in await list_pods(context.kube, context.key.namespace, pod_set) if not pod.is_leaving]
    agent_ids = [pod.metadata.uid for pod in pods if not _holder(context, pod.metadata.uid)]
    unvisited = {}
    if spec.collectors.pyspy:
        unvisited = await _send_visitors(context, spec, pods, refusals)
        agent_ids += list(map(ephemeral_agent_id, agent_ids))
    states, now = await context.hub.probe(agent_ids), time.time()
    return pod_set.size, [
        Candidate(
            pod,
            states.get(uid),
            _holder(context, uid),
            age=now - pod.status.start_time.timestamp() if pod.status.start_time else 0,
            ephemeral=states.get(ephemeral_agent_id(uid)),
            no_ephemeral=unvisited.get(uid),
        )
        for pod in pods
        for uid in [pod.metadata.uid]
    ]


async def wait_for_pods(context: SessionContext, spec: Spec, since: float) -> Muster:
    """Returns without yielding after its last look, so the caller can take the pods before another run does."""
    enough_since: float | None = None
    began, refusals = time.time(), dict[str, Problem]()
    while True:
        try:
            size, candidates = await look_at_pods(context, spec, refusals)
        except ApiError as error:
            if not error.is_retryable:
                raise
            log.warning("Could not list the pods of %s: %s", context.key.name, error)
            await asyncio.sleep(1)
            continue
        now = time.time()
        # After a restart of the controller the sidecars need a moment to dial again, even if the timeout is over.
        waited = now - since if now - context.hub.started > selection.LATECOMER_SECONDS else now - max(since, began)
        decided = selection.decide(spec, size, candidates, waited, now - (enough_since or now))
        if decided.go:
            return Muster(decided, size)
        enough_since = (enough_since or now) if decided.enough else None
        fields = status.of_members(plan.members(decided, None), 0, "Ready.")
        context.writer.set_phase(Phase.PENDING, decided.reason, decided.message, **fields)
        await asyncio.sleep(min(0.25 + (now - began) / 60, 5) + len(candidates) / 500)
