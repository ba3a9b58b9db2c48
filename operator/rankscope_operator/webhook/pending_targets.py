"""Which new pods an unfinished ProfileSession is waiting for, and so get the sidecar without a label."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from rankscope import durations
from rankscope.api.target import Target
from rankscope.cluster import Json, workloads
from rankscope_operator.generations import needs_a_run
from rankscope_operator.kube.client import ApiError, Kube
from rankscope_operator.kube.targets import find_pod_set

_LOOKUP_SECONDS = 1.0  # well inside the timeout that the chart gives the webhook
_LOOKUP_KEPT_SECONDS = 5.0
_LONGEST_RUN_SECONDS = 3600


@dataclass
class _PendingTarget:
    target: Target
    expires: float  # a watch that was interrupted can miss a deletion
    pods: workloads.PodSet | None = None
    looked_up: float = 0


class PendingTargets:
    """The targets of the unfinished ProfileSessions."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._by_namespace: dict[str, dict[str, _PendingTarget]] = {}

    def observe(self, body: Json, deleted: bool) -> None:
        metadata = body["metadata"]
        targets = self._by_namespace.setdefault(metadata["namespace"], {})
        targets.pop(metadata["name"], None)
        if not deleted and needs_a_run(body) and not body["spec"].get("checkOnly"):
            with suppress(ValidationError):
                target = Target.model_validate(body["spec"]["target"])
                expires = time.monotonic() + durations.seconds(target.timeout) + _LONGEST_RUN_SECONDS
                targets[metadata["name"]] = _PendingTarget(target, expires)
        if not targets:
            del self._by_namespace[metadata["namespace"]]

    async def want(self, namespace: str, metadata: Json) -> bool:
        now = time.monotonic()
        targets = [pending for pending in self._by_namespace.get(namespace, {}).values() if pending.expires > now]
        found = await asyncio.gather(*(self._pods_of(namespace, pending, now) for pending in targets))
        return any(pods and pods.contains(metadata.get("name"), metadata.get("labels") or {}) for pods in found)

    async def _pods_of(self, namespace: str, pending: _PendingTarget, now: float) -> workloads.PodSet | None:
        if pods := workloads.pod_set(pending.target, None):
            return pods
        if pending.pods is None or now - pending.looked_up > _LOOKUP_KEPT_SECONDS:
            with suppress(ApiError, TimeoutError):
                pending.looked_up = now
                async with asyncio.timeout(_LOOKUP_SECONDS):
                    pending.pods = await find_pod_set(self._kube, namespace, pending.target)
        return pending.pods
