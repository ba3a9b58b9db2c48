"""The jobs of a watch that have no pods to show for themselves, since a queue or a quota holds them."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable

from rankscope import names
from rankscope.api.target import WorkloadKind
from rankscope.api.watch import MAX_JOBS, JobName
from rankscope.cluster import Json, queues, workloads
from rankscope.cluster.trainers import can_train
from rankscope_operator.kube.client import ApiError, Kube

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10.0


async def without_pods(
    kube: Kube, namespace: str, pods: Counter[JobName], is_own: Callable[[dict[str, str]], bool]
) -> dict[JobName, str] | None:
    """None if the API did not answer. `is_own` takes a pod's labels."""
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            events = await kube.items(queues.events_path(namespace), queues.REFUSALS)
            held = queues.held_jobs(await _of_kueue(kube, namespace), events, time.time())
            found = {job: await workload_of(kube, namespace, job) for job in list(held)[:MAX_JOBS]}
    except (ApiError, TimeoutError) as error:
        log.warning("Could not list what is queued in %s: %r", namespace, error)
        return None
    return {
        job: held[job]
        for job, workload in found.items()
        if workload and queues.lacks_pods(job, workload, pods[job]) and _would_be_watched(workload, is_own)
    }


async def _of_kueue(kube: Kube, namespace: str) -> list[Json]:
    for path in queues.kueue_paths(namespace):
        try:
            return await kube.items(path)
        except ApiError as error:
            if error.status != 404:
                raise
    return []


async def workload_of(kube: Kube, namespace: str, job: JobName) -> Json | None:
    kind, pods = WorkloadKind(job.kind), [f"/api/v1/namespaces/{namespace}/pods"]
    for path in pods if kind is WorkloadKind.POD else workloads.list_paths(kind, namespace):
        try:
            if found := await kube.find(f"{path}/{job.name}"):
                return found
        except ApiError as error:
            if error.status != 403:  # the controller may read only the kinds that train
                raise
    return None


def _would_be_watched(workload: Json, is_own: Callable[[dict[str, str]], bool]) -> bool:
    """A TrainJob keeps its templates in its runtime."""
    templates = list(workloads.pod_templates(workload.get("spec")))
    for template in templates:
        labels = (template.get("metadata") or {}).get("labels") or {}
        choice = labels.get(names.INJECT_LABEL)
        if is_own(labels) and (choice == names.ENABLED or (choice is None and can_train(template))):
            return True
    return not templates and is_own({})
