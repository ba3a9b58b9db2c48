"""A run's pods, from the API server and from their agents."""

import asyncio
import logging
import time
from dataclasses import replace

from rankscope.api.spec import Spec
from rankscope.api.status import Reason
from rankscope.cluster.fates import Fate, fate_of
from rankscope.cluster.jobs import choose
from rankscope.cluster.pods import Pod
from rankscope.records.outcomes import Outcome
from rankscope.records.protocol import Problem
from rankscope.run.decisions.ids import AgentId, AgentKind
from rankscope.run.ports import CallFailed
from rankscope.run.states.events import Failed, PodsFound, Retry
from rankscope_operator.agents.ephemeral import ensure_agent
from rankscope_operator.kube.client import ApiError
from rankscope_operator.kube.namespaces import Interest
from rankscope_operator.kube.targets import find_pod_set, list_pods
from rankscope_operator.sessions.candidates import candidates_of, for_ephemeral_agents
from rankscope_operator.sessions.context import SessionContext

log = logging.getLogger(__name__)

_PATCHES_AT_ONCE = 16
_ANSWER_SECONDS = 10.0


class PodDiscovery:
    def __init__(self, context: SessionContext) -> None:
        self._context = context
        self._refusals: dict[str, Problem] = {}  # of ephemeral agents, by the pod's UID
        self._interest = Interest()
        self._missed_an_answer = False  # at the last look, from an agent that is connected

    def close(self) -> None:
        if shared := self._context.namespaces.followed(self._context.key.namespace):
            shared.interests.discard(self._interest)

    async def pause(self, seconds: float, until_a_change: bool) -> None:
        shared, interest = self._context.namespaces.follow(self._context.key.namespace), self._interest
        if interest not in shared.interests:
            shared.interests.add(interest)
            interest.changed.set()  # it has missed what happened since its look
        await shared.wait(interest, seconds, until_a_change and not self._missed_an_answer)

    async def find_pods(self, spec: Spec) -> PodsFound:
        try:
            size, listed = await self._look(spec)
        except ApiError as error:
            log.warning("Could not list the pods of %s: %s", self._context.key.name, error)
            retry = Retry.ALWAYS if error.is_retryable else Retry.NEVER
            raise CallFailed(Failed(Reason.INVALID_SPEC, f"Could not look up {spec.target}: {error}", retry)) from None
        pods = [pod for pod in listed if not pod.is_leaving]
        candidates = candidates_of(pods, time.time())
        kinds, without_agent = [AgentKind.SIDECAR], {}
        if spec.collectors.pyspy:
            kinds.append(AgentKind.EPHEMERAL)
            without_agent = await self._add_ephemeral_agents(spec, for_ephemeral_agents(pods, candidates))
        free = [pod.metadata.uid for pod in pods if not self._holder(pod.metadata.uid)]
        agents, asked = self._context.agents, [AgentId(uid, kind) for uid in free for kind in kinds]
        states = await agents.probe(asked)
        self._missed_an_answer = any(agent in agents.connections and agent not in states for agent in asked)
        answered = [
            replace(
                candidate,
                state=states.get(AgentId(uid)),
                held_by=self._holder(uid),
                ephemeral=states.get(AgentId(uid, AgentKind.EPHEMERAL)),
                no_ephemeral=without_agent.get(uid),
            )
            for candidate in candidates
            for uid in [candidate.pod.uid]
        ]
        return PodsFound(answered, size)

    async def staying(self, spec: Spec, ended_only: bool) -> set[str] | None:
        if (pods := await self._list_afresh(spec)) is None:
            return None
        return {pod.metadata.uid for pod in pods if not (pod.has_ended if ended_only else pod.is_leaving)}

    async def fates(self, spec: Spec) -> dict[str, Fate] | None:
        pods = await self._list_afresh(spec)
        return None if pods is None else {pod.metadata.uid: fate_of(pod) for pod in pods}

    async def _list_afresh(self, spec: Spec) -> list[Pod] | None:
        """The target's pods, and for an unlabelled kind the others too."""
        kube, namespace = self._context.kube, self._context.key.namespace
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                pod_set = await find_pod_set(kube, namespace, spec.target)
            return await list_pods(kube, namespace, pod_set, _ANSWER_SECONDS) if pod_set else []
        except (ApiError, TimeoutError):
            return None

    async def _look(self, spec: Spec) -> tuple[int | None, list[Pod]]:
        """It asks the API server only where the namespace's watch cannot tell, or shows that something has changed."""
        kube, namespace, interest = self._context.kube, self._context.key.namespace, self._interest
        shared, has_changed = self._context.namespaces.followed(namespace), interest.changed.is_set()
        interest.changed.clear()
        if shared:
            shared.interests.add(interest)
        if has_changed or not (interest.pods and shared) or shared.may_recheck():
            interest.pods = await find_pod_set(kube, namespace, spec.target)
            interest.target = spec.target
        if interest.pods is None:
            return None, []
        if (pods := shared.matching(interest.pods) if shared else None) is None:
            pods = await list_pods(kube, namespace, interest.pods)
        interest.size = len(pods)
        pods, size = choose(interest.pods, pods, self._context.agents.job_identities)
        return size, pods

    def _holder(self, uid: str) -> str | None:
        handlers = self._context.agents.handlers
        if (holder := handlers.get(AgentId(uid)) or handlers.get(AgentId(uid, AgentKind.EPHEMERAL))) is None:
            return None
        is_namesake = holder.name == self._context.key.name
        return "a deleted ProfileSession of this name" if is_namesake else f"ProfileSession {holder.name}"

    async def _add_ephemeral_agents(self, spec: Spec, running: list[Pod]) -> dict[str, Problem]:
        """Why each pod that gets none does not. One cannot be removed, so the sample is taken before any is added."""
        assert spec.collectors.pyspy
        context, container = self._context, spec.collectors.pyspy.container
        sampled, slots = running[: spec.target.max_pods], asyncio.Semaphore(_PATCHES_AT_ONCE)

        async def add(pod: Pod) -> None:
            async with slots:
                namespace = context.key.namespace
                if problem := await ensure_agent(
                    context.kube, context.tls, context.settings, namespace, pod, container
                ):
                    self._refusals[pod.metadata.uid] = problem

        await asyncio.gather(*(add(pod) for pod in sampled if pod.metadata.uid not in self._refusals))
        return self._refusals | {pod.metadata.uid: Problem(Outcome.NOT_SAMPLED) for pod in running[len(sampled) :]}
