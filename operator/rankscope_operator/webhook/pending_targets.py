"""Which new pods an unfinished ProfileSession is waiting for, and so get the sidecar without a label."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

from pydantic import ValidationError

from rankscope import durations
from rankscope.api.status import Phase
from rankscope.api.target import Target
from rankscope.cluster import Json, workloads
from rankscope_operator.kube.client import ApiError, Kube
from rankscope_operator.kube.targets import find_pod_set

_LOOKUP_SECONDS = 1.0  # well inside the timeout that the chart gives the webhook
_LOOKUP_KEPT_SECONDS = 5.0
_LONGEST_RUN_SECONDS = 3600


@dataclass
class _Wish:
    target: Target
    expires: float  # a watch that was interrupted can miss a deletion
    pods: workloads.PodSet | None = None
    looked_up: float = 0


class Wishes:
    """The targets of the unfinished ProfileSessions."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._by_namespace: dict[str, dict[str, _Wish]] = {}

    def observe(self, body: Json, deleted: bool) -> None:
        metadata, status = body["metadata"], body.get("status") or {}
        wishes = self._by_namespace.setdefault(metadata["namespace"], {})
        wishes.pop(metadata["name"], None)
        ended = status.get("phase") in {phase for phase in Phase if phase.is_final}
        over = deleted or (ended and status.get("observedGeneration") == metadata["generation"])
        if not over and not body["spec"].get("checkOnly"):
            with suppress(ValidationError):
                target = Target.model_validate(body["spec"]["target"])
                expires = time.monotonic() + durations.seconds(target.timeout) + _LONGEST_RUN_SECONDS
                wishes[metadata["name"]] = _Wish(target, expires)
        if not wishes:
            del self._by_namespace[metadata["namespace"]]

    async def want(self, namespace: str, metadata: Json) -> bool:
        now = time.monotonic()
        wishes = [wish for wish in self._by_namespace.get(namespace, {}).values() if wish.expires > now]
        found = await asyncio.gather(*(self._pods_of(namespace, wish, now) for wish in wishes))
        return any(pods and pods.contains(metadata.get("name"), metadata.get("labels") or {}) for pods in found)

    async def _pods_of(self, namespace: str, wish: _Wish, now: float) -> workloads.PodSet | None:
        if pods := workloads.pod_set(wish.target, None):
            return pods
        if wish.pods is None or now - wish.looked_up > _LOOKUP_KEPT_SECONDS:
            with suppress(ApiError, TimeoutError):
                wish.looked_up = now
                async with asyncio.timeout(_LOOKUP_SECONDS):
                    wish.pods = await find_pod_set(self._kube, namespace, wish.target)
        return wish.pods
