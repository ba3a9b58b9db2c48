"""The phases Capturing and Uploading: hold the pods, serve their uploads, and wait for each to report."""

import asyncio
import logging
import time
from contextlib import suppress

from rankscope import names, protocol
from rankscope.api.spec import Spec
from rankscope.api.status import Phase, Reason
from rankscope.outcomes import Outcome
from rankscope.protocol import Answer, Grant, PodReport, Problem, Progress, Request, Sign
from rankscope.run._decisions import deadlines, outcomes, status
from rankscope.run._decisions.agent_id import by_pod, is_ephemeral, uid_of
from rankscope.run._decisions.deadlines import AgentProgress
from rankscope.run._decisions.plan import RunPlan, for_sidecar, report_name
from rankscope.storage import StorageError
from rankscope.storage.location import artifact_path, is_safe_name, pod_path
from rankscope.storage.store import read_at_most
from rankscope.wording import count
from rankscope_operator import collectors
from rankscope_operator.agents.server import AgentConnection
from rankscope_operator.collectors import Observation
from rankscope_operator.kube.client import ApiError
from rankscope_operator.kube.targets import find_pod_set, list_pods
from rankscope_operator.sessions.context import SessionContext
from rankscope_operator.storage.buckets import Bucket
from rankscope_operator.storage.destinations import DestinationRefused
from rankscope_operator.storage.signer import Signer

log = logging.getLogger(__name__)

_SEARCH_EVERY_SECONDS = 2.0
_REOPEN_EVERY_SECONDS = 10.0


class ActiveRun:
    def __init__(
        self, context: SessionContext, spec: Spec, bucket: Bucket, plan: RunPlan, resumed: bool = False
    ) -> None:
        self.name = context.key.name
        self.spec = spec
        self.plan = plan
        self.folder = bucket.location.join(context.key.namespace, context.key.name, plan.run)
        self.signer = Signer(bucket.store, self.folder)
        self.agents: dict[str, AgentProgress] = {}  # by seat; empty until the run is armed
        self.observations: dict[str, Observation] = {}  # by collector
        self._observing: dict[str, asyncio.Task[Observation]] = {}
        self._context = context
        self._ca = bucket.ca
        self._resumed = resumed
        self._members = {agent_id: member for member in plan.chosen for agent_id in member.agent_ids}
        self._grants: dict[str, dict[str, Grant]] = {}
        self._changed = asyncio.Event()
        self._opened = time.time()

    def __enter__(self) -> "ActiveRun":
        self._context.hub.holders.update(dict.fromkeys(self._members, self))
        return self

    def __exit__(self, *_: object) -> None:
        for task in self._observing.values():
            task.cancel()
        holders = self._context.hub.holders
        for agent_id in self._members:
            if holders.get(agent_id) is self:
                del holders[agent_id]

    async def arm(self, plan: RunPlan, grants: dict[str, dict[str, Grant]]) -> None:
        self.plan, self._grants = plan, grants
        now, sidecars = time.time(), self._context.hub.sidecars
        self.agents = {agent_id: AgentProgress(last_heard=now, away_since=now) for agent_id in self._members}
        await asyncio.gather(
            *(self.connected(sidecars[agent_id]) for agent_id in self._members if agent_id in sidecars)
        )
        seconds = protocol.DEFAULT_SECONDS if self.spec.window.steps else self.spec.window.seconds
        for name, options in self.spec.collectors.chosen().items():
            if observe := getattr(collectors.find(name), "observe", None):
                self._observing[name] = asyncio.create_task(observe(self._context, plan, seconds, options))

    @property
    def by_pod(self) -> dict[str, AgentProgress]:
        more = {
            member.uid: [problem for problem in (member.partial_problem, *observed) if problem]
            for member in self.plan.chosen
            for observed in [[observation.problems.get(member.name) for observation in self.observations.values()]]
        }
        return by_pod(self.agents, more)

    async def _finish_observing(self) -> None:
        for name, task in self._observing.items():
            try:
                self.observations[name] = await asyncio.wait_for(task, self.spec.window.seconds + 120)
            except Exception as error:
                log.exception("The %s collector failed", name)
                problem = Problem(Outcome.ERROR, f"The controller's part of {name} failed with {type(error).__name__}.")
                self.observations[name] = Observation(
                    problems=dict.fromkeys((m.name for m in self.plan.chosen), problem)
                )

    async def connected(self, sidecar: AgentConnection) -> None:
        agent_id = sidecar.identity.agent_id
        if (progress := self.agents.get(agent_id)) and progress.is_open:
            progress.away_since = None
            timeout_seconds = self._context.settings.upload_patience_seconds
            grants = self._grants.get(agent_id, {})
            await sidecar.send(
                for_sidecar(self.plan, self.spec, self._members[agent_id], agent_id, grants, self._ca, timeout_seconds)
            )

    def disconnected(self, agent_id: str) -> None:
        if progress := self.agents.get(agent_id):
            progress.away_since = time.time()

    def heard(self, agent_id: str, message: Progress | PodReport) -> None:
        if (progress := self.agents.get(agent_id)) and progress.is_open and message.run == self.plan.run:
            progress.uploading, progress.last_heard = True, self._capped_now()
            if isinstance(message, PodReport):
                progress.report = message
                self._grants.pop(agent_id, None)
            self._changed.set()

    def _capped_now(self) -> float:
        return min(time.time(), self.plan.start + deadlines.LONGEST_RUN_SECONDS)

    async def answer(self, agent_id: str, request: Request) -> Answer:
        progress = self.agents.get(agent_id)
        if progress is None or not progress.is_open or request.run != self.plan.run:
            return Answer(request.id, error="the controller has no such run.", final=True)
        if is_ephemeral(agent_id) and not request.name.startswith(names.EPHEMERAL_FOLDER):
            return Answer(request.id, error="that file name is not allowed.", final=True)
        progress.last_heard = self._capped_now()
        if isinstance(request, Sign) or time.time() - self._opened > 6 * _REOPEN_EVERY_SECONDS:
            await self.reopen_bucket()
        return await self.signer.answer(self._members[agent_id].name, request)

    async def reopen_bucket(self) -> None:
        """The keys in the Secret may have been renewed since the run began."""
        if time.time() - self._opened > _REOPEN_EVERY_SECONDS:
            self._opened = time.time()
            with suppress(ApiError, StorageError, DestinationRefused):
                bucket = await self._context.buckets.open(self.spec.destination, self._context.key.namespace)
                if self.folder.bucket == bucket.location.bucket:
                    self.signer.store = bucket.store

    def keys_before_restart(self) -> list[str]:
        """Where an earlier controller may have begun a multipart upload: only a large file has one."""
        reports = [
            (self._members[agent_id].name, progress.report)
            for agent_id, progress in self.agents.items()
            if self._resumed
        ]
        return [
            self.folder.key(artifact_path(pod, self.plan.run, upload.name))
            for pod, report in reports
            for upload in (report.uploads if report else ())
            if upload.bytes >= protocol.PART_BYTES and is_safe_name(upload.name)
        ]

    async def wait_for_reports(self) -> None:
        searched = shown = most_done = 0.0
        while waiting := {agent_id: progress for agent_id, progress in self.agents.items() if progress.is_open}:
            if time.time() - shown > len(self.agents) / 300:  # it goes through every artifact
                shown = time.time()
                self._show(waiting)
            if deadlines.only_laggards_remain(len(waiting), len(self.agents)):
                most_done = most_done or time.time()
                for progress in waiting.values():
                    progress.loss = deadlines.lagging(time.time() - most_done)
            if time.time() - searched > max(_SEARCH_EVERY_SECONDS, len(self.agents) / 100):  # it lists every pod
                searched = time.time()
                await self._give_up_on_the_lost(waiting)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._changed.wait()
            self._changed.clear()
            await asyncio.sleep(len(self.agents) / 5000)  # in a large job, take reports in batches
        await self._finish_observing()

    def _show(self, waiting: dict[str, AgentProgress]) -> None:
        window_is_over = not self.spec.window.steps and time.time() > self.plan.start + self.spec.window.seconds
        if window_is_over or all(progress.uploading for progress in waiting.values()):
            done = outcomes.conclude(self.plan, self.by_pod)
            pending = set(map(uid_of, waiting))
            fields = status.of_entries(done, len(self.plan.chosen), self.folder.url, pending)
            message = f"Waiting for the uploads of {count(len(pending), 'pod')}."
            self._context.writer.set_phase(Phase.UPLOADING, Reason.UPLOADING, message, **fields)

    async def departed(self, ended_only: bool) -> set[str]:
        """The pods that have gone, as far as the API server can say now."""
        kube, namespace = self._context.kube, self._context.key.namespace
        try:
            async with asyncio.timeout(10):
                pod_set = await find_pod_set(kube, namespace, self.spec.target)
                pods = await list_pods(kube, namespace, pod_set) if pod_set else []
        except (ApiError, TimeoutError):
            return set()
        staying = {pod.metadata.uid for pod in pods if not (pod.has_ended if ended_only else pod.is_leaving)}
        return {member.uid for member in self.plan.chosen} - staying

    async def _give_up_on_the_lost(self, waiting: dict[str, AgentProgress]) -> None:
        now, start = time.time(), self.plan.start
        away = [agent_id for agent_id, progress in waiting.items() if progress.away_since is not None]
        # Pods before reports: a sidecar stores its report before its pod ends.
        gone = await self.departed(ended_only=True) if away else set()
        latest_end = start + self.spec.window.seconds
        soonest_end = start if self.spec.window.steps else latest_end
        await asyncio.gather(
            *(self._fetch_report(agent_id) for agent_id in away if uid_of(agent_id) in gone or now > soonest_end)
        )
        timeout_seconds = self._context.settings.upload_patience_seconds
        for agent_id, progress in waiting.items():
            if progress.is_open:
                progress.loss = deadlines.loss(
                    progress, uid_of(agent_id) not in gone, soonest_end, latest_end, timeout_seconds, now
                )

    async def _fetch_report(self, agent_id: str) -> None:
        key = self.folder.key(pod_path(self._members[agent_id].name, report_name(agent_id)))
        with suppress(StorageError, protocol.ProtocolError):
            body = await asyncio.to_thread(read_at_most, self.signer.store, key, protocol.MAX_MESSAGE_BYTES)
            if isinstance(report := protocol.decode_from_sidecar(body), PodReport):
                self.heard(agent_id, report)
