"""A watch's ports in a cluster: pods, ProfileSessions, the bucket, Events and the status."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

from rankscope import names
from rankscope.analysis.collected import File
from rankscope.api.job_report import JOBS_FOLDER, Price
from rankscope.api.schedule import TemplateMetadata
from rankscope.api.status import Status
from rankscope.api.target import Selector, WorkloadKind
from rankscope.api.watch import WATCHES_FOLDER, CaptureState, Incident, JobName, JobState, WatchSpec, WatchStatus
from rankscope.cluster import Json, workloads
from rankscope.cluster.fates import main_container
from rankscope.messages.text import Text
from rankscope.run.agents import AgentRegistry
from rankscope.run.decisions.ids import AgentId
from rankscope.storage import Location
from rankscope.storage.location import REPORT, is_safe_name
from rankscope.storage.store import NoSuchObject, Store, read_at_most
from rankscope.watch import last_output
from rankscope.watch.cases import name_for
from rankscope.watch.driver import QUEUED_SECONDS, CaptureRefused
from rankscope.watch.episode import Stop
from rankscope.watch.event_text import news
from rankscope.watch.members import Member
from rankscope_operator import metrics
from rankscope_operator.generations import has_ended, readable_status
from rankscope_operator.kube.client import ApiError, Kube
from rankscope_operator.kube.events import post_event
from rankscope_operator.kube.keys import Key
from rankscope_operator.kube.statuses import Gone, StoredStatus, Superseded
from rankscope_operator.storage.buckets import Buckets
from rankscope_operator.watches import membership, queued
from rankscope_operator.watches.pods import WatchedPods

log = logging.getLogger(__name__)

_LIST_SECONDS = 120.0  # at most, to see labels that have changed, and pods that do not start
_PODS_A_SECOND = 10
_STARTING_LIST_SECONDS = 10.0  # while a sidecar runs and its job's container does not, to see that start or fail
_MIN_LIST_SECONDS = 2.0
_PAUSE_PER_LIST = 3  # times its length, since a watch decides nothing while it lists a large namespace
_LOOKUP_SECONDS = 5.0
_MAX_FILE_BYTES = 8 << 20


class ClusterPorts:
    def __init__(
        self,
        kube: Kube,
        agents: AgentRegistry,
        buckets: Buckets,
        key: Key,
        spec: WatchSpec,
        taken_by: Callable[[], list[Selector | None]],
        status: StoredStatus,
        start_again: Callable[[], None],
        pods: WatchedPods,
    ) -> None:
        self._pods = pods
        self._status = status
        self._start_again = start_again
        self.spec = spec
        self.namespace = key.namespace
        self.price: Price | None = None
        self._kube = kube
        self._agents = agents
        self._buckets = buckets
        self._key = key
        self._taken_by = taken_by
        self._membership = membership.Membership()
        self._listed_at = -float("inf")
        self._list_every = _LIST_SECONDS
        self._pause = _MIN_LIST_SECONDS  # between the starts of two lists, at least
        self._listed_for: object = None  # the agents, their jobs and the selectors at that time
        self._running: set[str] = set()  # the captures whose answer the status does not have yet
        self._containers: dict[str | None, str] = {}  # the main one of each pod that has several
        self._live_pods = Counter[JobName]()
        self._sessions = names.api_path(key.namespace, names.SESSIONS)

    async def members(self, fresh: bool) -> list[Member] | None:
        """They are made anew when a pod changes or names a job. Of a few pods, a sidecar that comes or goes tells."""
        namespace, since = self._key.namespace, time.monotonic() - self._listed_at
        if since < self._pause and not fresh:
            return None
        agents, identities = set(self._agents.by_namespace[namespace]), self._agents.job_identities
        told = {agent.pod_uid: identities[agent.pod_uid] for agent in agents if agent.pod_uid in identities}
        wanted = None if self._pods.are_followed else agents, told, self.spec.selector, self._taken_by()
        if wanted == self._listed_for and since < self._list_every and not (fresh or self._pods.have_changed):
            return None
        self._listed_at = time.monotonic()
        try:
            if (pods := await self._pods.now()) is None:
                return None
            members = await asyncio.to_thread(self._membership.members, pods, *wanted[1:])
        except (ApiError, TimeoutError) as error:
            log.warning("Could not list the pods of %s: %r", namespace, error)
            return None
        finally:
            self._pause = max(_MIN_LIST_SECONDS, _PAUSE_PER_LIST * (time.monotonic() - self._listed_at))
        self._listed_for = wanted
        self._containers = {pod.metadata.name: main_container(pod) for pod in pods if len(pod.spec.containers) > 1}
        starting = (AgentId(member.uid) for member in members if not (member.running_since or member.is_elsewhere))
        usual = min(_LIST_SECONDS, max(QUEUED_SECONDS, len(pods) / _PODS_A_SECOND))
        self._list_every = usual if agents.isdisjoint(starting) else _STARTING_LIST_SECONDS
        self._live_pods = Counter(member.job for member in members if not member.is_deleted and not member.exits)
        return members

    async def without_pods(self) -> dict[JobName, str] | None:
        is_own = partial(membership.is_own, self.spec.selector, self._taken_by())
        return await queued.without_pods(self._kube, self._key.namespace, self._live_pods, is_own)

    async def stop_of(self, job: JobName, staying: int) -> Stop:
        if not (paths := workloads.list_paths(kind := WorkloadKind(job.kind), self._key.namespace)):
            return Stop()
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                found = [workload for path in paths if (workload := await self._kube.find(f"{path}/{job.name}"))]
        except (ApiError, TimeoutError):
            return Stop()
        is_asked_for = all(membership.is_stopped(kind, workload, staying) for workload in found)
        return Stop(is_asked_for, next(filter(None, map(workloads.passed_deadline, found)), None))

    async def created(self, job: JobName) -> float | None:
        found = await queued.workload_of(self._kube, self.namespace, job)
        return datetime.fromisoformat(found["metadata"]["creationTimestamp"]).timestamp() if found else None

    async def start_capture(self, incident: Incident, spec: Json) -> None:
        history = {names.HISTORY_ANNOTATION: f"{incident.before_micros},{incident.during_micros}"}
        await self._create(incident.session or incident.id, spec, history if incident.before_micros else {})

    async def start_survey(self, name: str, spec: Json) -> None:
        await self._create(name, spec, {})
        await self._prune(name)

    async def _create(self, name: str, spec: Json, annotations: dict[str, str]) -> None:
        key, marks = self._key, self.spec.template.metadata or TemplateMetadata()
        owner = {"apiVersion": names.API_VERSION, "kind": names.WATCH_KIND, "name": key.name, "uid": key.uid}
        metadata = {
            "name": name,
            "labels": (marks.labels or {}) | {names.WATCH_LABEL: key.name},
            "annotations": (marks.annotations or {}) | annotations,
            "ownerReferences": [owner | {"controller": True}],
        }
        try:
            session = {"apiVersion": names.API_VERSION, "kind": names.SESSION_KIND, "metadata": metadata, "spec": spec}
            await self._kube.raw("POST", self._sessions, session)
        except ApiError as error:
            if error.is_retryable:
                raise
            if error.status != 409:
                raise CaptureRefused(error) from None

    async def capture_status(self, incident: Incident) -> Status | None:
        found = await self._kube.find(f"{self._sessions}/{incident.session}")
        return (readable_status(found) or Status()) if found else None

    async def _prune(self, announced: str) -> None:
        query = {"labelSelector": f"{names.WATCH_LABEL}={self._key.name}"}
        listed = await self._kube.items(self._sessions, query)
        for session in surplus(listed, self._key.uid, self.spec, self._running - {announced}):
            metadata = session["metadata"]
            try:
                await self._kube.raw(
                    "DELETE", f"{self._sessions}/{metadata['name']}", {"preconditions": {"uid": metadata["uid"]}}
                )
            except ApiError as error:
                log.warning("Could not prune %s: %s", metadata["name"], error)

    async def _folder(self, *parts: str) -> tuple[Store, Location]:
        bucket = await self._buckets.open(self.spec.template.spec.destination, self.namespace)
        return bucket.store, bucket.location.join(self.namespace, *parts)

    async def _write(self, files: dict[str, File], *parts: str) -> str:
        store, folder = await self._folder(*parts)
        await self._buckets.write(self.namespace, store, {folder.key(name): file for name, file in files.items()})
        return folder.url

    async def _read(self, name: str, *parts: str) -> bytes | None:
        store, folder = await self._folder(*parts)
        try:
            return await self._buckets.call(self.namespace, read_at_most, store, folder.key(name), _MAX_FILE_BYTES)
        except NoSuchObject:
            return None

    async def store(self, incident: Incident, files: dict[str, File]) -> str:
        return await self._write(files, WATCHES_FOLDER, self._key.name, incident.id)

    async def read(self, incident: Incident, name: str) -> bytes | None:
        return await self._read(name, WATCHES_FOLDER, self._key.name, incident.id)

    async def store_watch(self, files: dict[str, File]) -> str:
        return await self._write(files, WATCHES_FOLDER, self._key.name)

    async def store_job(self, folder: str, files: dict[str, File]) -> str:
        return await self._write(files, JOBS_FOLDER, folder)

    async def read_job(self, folder: str, name: str) -> bytes | None:
        return await self._read(name, JOBS_FOLDER, folder)

    async def read_captured(self, report: str, path: str) -> bytes:
        """Whoever may write a session's status chooses `report`, so it must be in the namespace's own folder."""
        namespace, run = self._key.namespace, Location.parse(report.removesuffix(REPORT))
        bucket = await self._buckets.open(self.spec.template.spec.destination, namespace)
        if not (bucket.location.join(namespace).contains(run) and is_safe_name(path)):
            raise ValueError(f"{report} is outside the folder of {namespace}.")
        return await self._buckets.call(namespace, read_at_most, bucket.store, run.key(path), _MAX_FILE_BYTES)

    async def log(self, incident: Incident, container: str | None, start: float, end: float | None) -> str:
        path = f"/api/v1/namespaces/{self._key.namespace}/pods/{incident.pod}/log"
        query = {"timestamps": "true", "tailLines": str(last_output.READ_LINES)}
        query |= {
            "limitBytes": str(last_output.READ_BYTES),
            "container": container or self._containers.get(incident.pod, ""),
        }
        for previous in ("false", "true") if end else ("false",):  # the container may have started again
            with suppress(ApiError):
                body = await self._kube.raw("GET", path, query=query | {"previous": previous}, accept="*/*")
                if text := last_output.between(body.decode(errors="replace"), start, end):
                    return text
        return ""

    async def announce(self, incident: Incident, stage: str) -> None:
        is_warning, reason, message = news(incident, stage)
        await self._post("Warning" if is_warning else "Normal", reason, message, f"{incident.id}.{stage.lower()}")
        if is_warning and not incident.announced:
            metrics.INCIDENTS.labels(incident.type).inc()
        if incident.session and incident.capture is not CaptureState.RUNNING:
            await self._prune(incident.session)

    async def announce_unwatched(self, job: JobName, note: Text, started: float) -> None:
        once = name_for(self._key.uid, JobState.UNWATCHED, job, started)
        await self._post("Warning", JobState.UNWATCHED, f"{job.kind} {job.name} is not watched. {note}", once)

    async def _post(self, kind: str, reason: str, message: str, once: str) -> None:
        key = self._key
        about = {"kind": names.WATCH_KIND, "namespace": key.namespace, "name": key.name, "uid": key.uid}
        await post_event(self._kube, about, kind, reason, message, once)

    async def publish(self, status: WatchStatus) -> None:
        self._running = {
            incident.session or incident.id
            for incident in status.incidents or ()
            if incident.capture is CaptureState.RUNNING
        }
        try:
            with suppress(Gone):
                await self._status.write(status.as_json())
        except Superseded:
            self._start_again()
            raise


def surplus(sessions: list[Json], watch_uid: str, spec: WatchSpec, unread: set[str]) -> list[Json]:
    """`unread` are those whose answer has not reached their incident."""

    def is_spent(session: Json) -> bool:
        metadata = session["metadata"]
        is_own = any(owner["uid"] == watch_uid for owner in metadata.get("ownerReferences") or ())
        return is_own and metadata["name"] not in unread and has_ended(session)

    ended = sorted(
        filter(is_spent, sessions), key=lambda session: session["metadata"]["creationTimestamp"], reverse=True
    )
    with_findings = [session for session in ended if session["status"].get("findings")]
    others = [session for session in ended if not session["status"].get("findings")]
    return with_findings[spec.findings_history_limit :] + others[spec.history_limit :]
