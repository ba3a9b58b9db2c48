"""spec.checkOnly: try the bucket, the pods' connections and their way to the bucket. No trainer is asked anything."""

import asyncio
import secrets
import time
from contextlib import suppress

from rankscope import __version__, durations, protocol
from rankscope.api.spec import Spec
from rankscope.api.status import Phase, Reason, RunRecord
from rankscope.cluster.pods import Pod
from rankscope.manifest import Manifest
from rankscope.outcomes import Outcome
from rankscope.protocol import Answer, Plan, PodReport, Problem, Progress, Request, Sign
from rankscope.run._decisions import preflight
from rankscope.run._decisions.readiness import Assessment, assess
from rankscope.storage import Location, StorageError
from rankscope.storage.location import MANIFEST, POD_REPORT, pod_path
from rankscope.storage.store import read_at_most
from rankscope_operator.agents.server import AgentConnection
from rankscope_operator.kube.client import ApiError
from rankscope_operator.sessions.context import SessionContext
from rankscope_operator.sessions.wait_for_pods import look_at_pods
from rankscope_operator.storage.buckets import Bucket
from rankscope_operator.storage.destinations import DestinationRefused
from rankscope_operator.storage.signer import Signer

_FOLDER = "_check"  # no ProfileSession can have this name; each check writes over the last
_LONGEST_WAIT = 30.0
_UPLOAD_PATIENCE = 2.0
_UPLOAD_SECONDS = 15.0


class UploadProbe:
    """A run with no collector. The sidecar stores its empty report, which is the upload that is tried."""

    def __init__(self, context: SessionContext, run: str, bucket: Bucket, folder: Location, pod: Pod) -> None:
        self.name = context.key.name
        self._hub, self._pod, self._store = context.hub, pod.metadata, bucket.store
        self._key = folder.key(pod_path(pod.metadata.name, POD_REPORT))
        self._signer = Signer(bucket.store, folder)
        self._plan = Plan(run, time.time(), 0, 0, {}, storage_ca=bucket.ca, patience=_UPLOAD_PATIENCE)
        self._reported = asyncio.Event()

    async def connected(self, sidecar: AgentConnection) -> None:
        await sidecar.send(self._plan)

    def disconnected(self, agent_id: str) -> None:
        """It is sent the plan again if it comes back in time."""

    def heard(self, agent_id: str, message: Progress | PodReport) -> None:
        if isinstance(message, PodReport) and message.run == self._plan.run:
            self._reported.set()

    async def answer(self, agent_id: str, request: Request) -> Answer:
        if isinstance(request, Sign) and request.name == POD_REPORT:
            return await self._signer.answer(self._pod.name, request)
        return Answer(request.id, error="the controller has no such run.", final=True)

    async def run(self) -> Problem | None:
        holders, agent_id = self._hub.holders, self._pod.uid
        if (holder := holders.setdefault(agent_id, self)) is not self:
            return Problem(Outcome.BUSY, f"It is in ProfileSession {holder.name}.")
        try:
            if sidecar := self._hub.sidecars.get(agent_id):
                await self.connected(sidecar)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._reported.wait(), _UPLOAD_SECONDS)
        finally:
            if holders.get(agent_id) is self:
                del holders[agent_id]
        with suppress(StorageError):
            stored = await asyncio.to_thread(read_at_most, self._store, self._key, protocol.MAX_MESSAGE_BYTES)
            if self._plan.run.encode() in stored:
                return None
        return Problem(Outcome.UPLOAD_FAILED, "Its sidecar's trial upload did not arrive; its log has the error.")


async def _assess_pods(context: SessionContext, spec: Spec) -> list[Assessment]:
    """Without py-spy, whose container could never be removed again."""
    harmless = spec.model_copy(update={"collectors": spec.collectors.model_copy(update={"pyspy": None})})
    deadline = time.time() + min(durations.seconds(spec.target.timeout), _LONGEST_WAIT)
    while True:
        _, candidates = await look_at_pods(context, harmless, {})
        pods = [assess(candidate, harmless.collectors.chosen(), delay=0, waited=0) for candidate in candidates]
        if preflight.is_settled(pods) or time.time() > deadline:
            return pods
        await asyncio.sleep(0.5 + len(pods) / 500)


async def _try_bucket(context: SessionContext, spec: Spec, run: str) -> tuple[Bucket, Location]:
    """Leaves the manifest of a run with no files, on which users can try their own keys."""
    bucket = await context.buckets.open(spec.destination, context.key.namespace)
    folder = bucket.location.join(context.key.namespace, _FOLDER)
    manifest = Manifest(
        namespace=context.key.namespace,
        name=_FOLDER,
        run=run,
        phase=Phase.SUCCEEDED,
        message="A check of the bucket.",
        spec={},
        window={},
        versions={"operator": __version__},
        pods=[],
        artifacts=[],
    )
    await asyncio.to_thread(bucket.store.put, folder.key(MANIFEST), manifest.encode(), "application/json")
    await asyncio.to_thread(read_at_most, bucket.store, folder.key(MANIFEST), protocol.MAX_MESSAGE_BYTES)
    return bucket, folder


async def check(context: SessionContext, spec: Spec) -> None:
    writer, run = context.writer, f"check-{secrets.token_hex(4)}"
    writer.is_counted = False
    writer.set_phase(Phase.PENDING, Reason.CHECKING, "Checking the pods and the bucket.")
    pods: list[Assessment] = []
    try:
        pods = await _assess_pods(context, spec)
        bucket, folder = await _try_bucket(context, spec, run)
    except ApiError as error:
        writer.set_phase(Phase.FAILED, Reason.INVALID_SPEC, f"Could not look up {spec.target}: {error}")
    except (DestinationRefused, StorageError) as error:
        reason = Reason.STORAGE_FAILED if isinstance(error, StorageError) else Reason.DESTINATION_REFUSED
        writer.set_phase(Phase.FAILED, reason, str(error), **preflight.conclude(pods, {})[3])
    else:
        trials = {pod.metadata.uid: UploadProbe(context, run, bucket, folder, pod) for pod in preflight.uploaders(pods)}
        problems = await asyncio.gather(*(trial.run() for trial in trials.values()))
        phase, reason, message, fields = preflight.conclude(pods, dict(zip(trials, problems, strict=True)))
        record = RunRecord(id=run, plan_sha256="", destination=spec.destination)
        writer.set_phase(phase, reason, message, url=folder.url, run=record, **fields)
