"""The phases Capturing and Uploading: hold the pods, serve their uploads, and wait for each to report."""

import asyncio
import logging
import time
from contextlib import suppress

from rankscope import names, protocol
from rankscope.api.spec import Spec
from rankscope.api.status import Phase, Reason
from rankscope.outcomes import Outcome
from rankscope.protocol import Answer, Grant, Problem, Progress, Report, Request, Sign
from rankscope.run._decisions import agent_id, deadlines, outcomes, status
from rankscope.run._decisions.deadlines import Watch
from rankscope.run._decisions.plan import RunPlan, for_sidecar, report_name
from rankscope.storage import StorageError
from rankscope.storage.location import artifact_path, is_safe_name, pod_path
from rankscope.storage.store import read_at_most
from rankscope.wording import count
from rankscope_operator import collectors
from rankscope_operator.agents.server import Sidecar
from rankscope_operator.collectors import Observation
from rankscope_operator.kube.client import ApiError
from rankscope_operator.kube.targets import find_pod_set, list_pods
from rankscope_operator.sessions.context import Context
from rankscope_operator.storage.buckets import Bucket
from rankscope_operator.storage.destinations import DestinationRefused
from rankscope_operator.storage.signer import Signer

log = logging.getLogger(__name__)

_SEARCH_EVERY_SECONDS = 2.0
_REOPEN_EVERY_SECONDS = 10.0


class Run:
    def __init__(self, context: Context, spec: Spec, bucket: Bucket, plan: RunPlan, resumed: bool = False) -> None:
        self.name = context.key.name
        self.spec = spec
        self.plan = plan
        self.folder = bucket.location.join(context.key.namespace, context.key.name, plan.run)
        self.signer = Signer(bucket.store, self.folder)
        self.watches: dict[str, Watch] = {}  # by seat; empty until the run is armed
        self.observations: dict[str, Observation] = {}  # by collector
        self._observing: dict[str, asyncio.Task[Observation]] = {}
        self._context = context
        self._ca = bucket.ca
        self._resumed = resumed
        self._members = {seat: member for member in plan.chosen for seat in member.seats}
        self._grants: dict[str, dict[str, Grant]] = {}
        self._changed = asyncio.Event()
        self._opened = time.time()

    def __enter__(self) -> "Run":
        self._context.hub.holders.update(dict.fromkeys(self._members, self))
        return self

    def __exit__(self, *_: object) -> None:
        for task in self._observing.values():
            task.cancel()
        holders = self._context.hub.holders
        for seat in self._members:
            if holders.get(seat) is self:
                del holders[seat]

    async def arm(self, plan: RunPlan, grants: dict[str, dict[str, Grant]]) -> None:
        self.plan, self._grants = plan, grants
        now, sidecars = time.time(), self._context.hub.sidecars
        self.watches = {seat: Watch(last_heard=now, away_since=now) for seat in self._members}
        await asyncio.gather(*(self.connected(sidecars[seat]) for seat in self._members if seat in sidecars))
        seconds = protocol.DEFAULT_SECONDS if self.spec.window.steps else self.spec.window.seconds
        for name, options in self.spec.collectors.chosen().items():
            if observe := getattr(collectors.find(name), "observe", None):
                self._observing[name] = asyncio.create_task(observe(self._context, plan, seconds, options))

    @property
    def by_pod(self) -> dict[str, Watch]:
        more = {
            member.uid: [problem for problem in (member.hindrance, *observed) if problem]
            for member in self.plan.chosen
            for observed in [[observation.problems.get(member.name) for observation in self.observations.values()]]
        }
        return agent_id.by_pod(self.watches, more)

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

    async def connected(self, sidecar: Sidecar) -> None:
        seat = sidecar.identity.seat
        if (watch := self.watches.get(seat)) and watch.is_open:
            watch.away_since = None
            patience = self._context.settings.upload_patience_seconds
            grants = self._grants.get(seat, {})
            await sidecar.send(for_sidecar(self.plan, self.spec, self._members[seat], seat, grants, self._ca, patience))

    def disconnected(self, seat: str) -> None:
        if watch := self.watches.get(seat):
            watch.away_since = time.time()

    def heard(self, seat: str, message: Progress | Report) -> None:
        if (watch := self.watches.get(seat)) and watch.is_open and message.run == self.plan.run:
            watch.uploading, watch.last_heard = True, self._capped_now()
            if isinstance(message, Report):
                watch.report = message
                self._grants.pop(seat, None)
            self._changed.set()

    def _capped_now(self) -> float:
        return min(time.time(), self.plan.start + deadlines.LONGEST_RUN_SECONDS)

    async def answer(self, seat: str, request: Request) -> Answer:
        watch = self.watches.get(seat)
        if watch is None or not watch.is_open or request.run != self.plan.run:
            return Answer(request.id, error="the controller has no such run.", final=True)
        if agent_id.is_visitor(seat) and not request.name.startswith(names.VISITOR_FOLDER):
            return Answer(request.id, error="that file name is not allowed.", final=True)
        watch.last_heard = self._capped_now()
        if isinstance(request, Sign) or time.time() - self._opened > 6 * _REOPEN_EVERY_SECONDS:
            await self.reopen_bucket()
        return await self.signer.answer(self._members[seat].name, request)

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
        reports = [(self._members[seat].name, watch.report) for seat, watch in self.watches.items() if self._resumed]
        return [
            self.folder.key(artifact_path(pod, self.plan.run, upload.name))
            for pod, report in reports
            for upload in (report.uploads if report else ())
            if upload.bytes >= protocol.PART_BYTES and is_safe_name(upload.name)
        ]

    async def wait_for_reports(self) -> None:
        searched = shown = most_done = 0.0
        while waiting := {seat: watch for seat, watch in self.watches.items() if watch.is_open}:
            if time.time() - shown > len(self.watches) / 300:  # it goes through every artifact
                shown = time.time()
                self._show(waiting)
            if deadlines.only_laggards_remain(len(waiting), len(self.watches)):
                most_done = most_done or time.time()
                for watch in waiting.values():
                    watch.loss = deadlines.lagging(time.time() - most_done)
            if time.time() - searched > max(_SEARCH_EVERY_SECONDS, len(self.watches) / 100):  # it lists every pod
                searched = time.time()
                await self._give_up_on_the_lost(waiting)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._changed.wait()
            self._changed.clear()
            await asyncio.sleep(len(self.watches) / 5000)  # in a large job, take reports in batches
        await self._finish_observing()

    def _show(self, waiting: dict[str, Watch]) -> None:
        window_is_over = not self.spec.window.steps and time.time() > self.plan.start + self.spec.window.seconds
        if window_is_over or all(watch.uploading for watch in waiting.values()):
            done = outcomes.conclude(self.plan, self.by_pod)
            pending = set(map(agent_id.uid_of, waiting))
            fields = status.of_entries(done, len(self.plan.chosen), self.folder.url, pending)
            message = f"Waiting for the uploads of {count(len(pending), 'pod')}."
            self._context.reporter.say(Phase.UPLOADING, Reason.UPLOADING, message, **fields)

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

    async def _give_up_on_the_lost(self, waiting: dict[str, Watch]) -> None:
        now, start = time.time(), self.plan.start
        away = [seat for seat, watch in waiting.items() if watch.away_since is not None]
        # Pods before reports: a sidecar stores its report before its pod ends.
        gone = await self.departed(ended_only=True) if away else set()
        latest_end = start + self.spec.window.seconds
        soonest_end = start if self.spec.window.steps else latest_end
        await asyncio.gather(
            *(self._fetch_report(seat) for seat in away if agent_id.uid_of(seat) in gone or now > soonest_end)
        )
        patience = self._context.settings.upload_patience_seconds
        for seat, watch in waiting.items():
            if watch.is_open:
                watch.loss = deadlines.loss(
                    watch, agent_id.uid_of(seat) not in gone, soonest_end, latest_end, patience, now
                )

    async def _fetch_report(self, seat: str) -> None:
        key = self.folder.key(pod_path(self._members[seat].name, report_name(seat)))
        with suppress(StorageError, protocol.ProtocolError):
            body = await asyncio.to_thread(read_at_most, self.signer.store, key, protocol.MAX_MESSAGE_BYTES)
            if isinstance(report := protocol.decode_from_sidecar(body), Report):
                self.heard(seat, report)
