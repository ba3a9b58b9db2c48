"""Pods that crashed while no controller heard them. They may be deleted before one does, as a JobSet's are.

Each replica follows the cluster's failed pods from its start, so a standby has them when it takes over.
"""

import asyncio
import logging
import time
from bisect import bisect_left
from typing import NamedTuple

import msgspec

from rankscope.cluster.pods import Pod
from rankscope.retry import CONTROLLER
from rankscope_operator.kube.client import ApiError, Kube
from rankscope_operator.kube.following import changes
from rankscope_operator.watches.membership import last_words_of

log = logging.getLogger(__name__)

_PODS = "/api/v1/pods"
_FAILED = {"fieldSelector": "status.phase=Failed"}
_KEPT_SECONDS = 300.0
_MOST_IN_A_NAMESPACE = 2048  # those whose ranks ended first, since a culprit ends before its peers
_SWEEP_SECONDS = 10.0
_RECENT_SECONDS = 900.0  # older failures would crowd the new ones out


class _Failure(NamedTuple):
    ended: float  # its first rank, by its node's clock
    uid: str
    seen: float
    pod: Pod


class FailedPods:
    def __init__(self) -> None:
        self._kept: dict[str, list[_Failure]] = {}  # by namespace
        self._swept_at = 0.0

    def add(self, pod: Pod, now: float) -> None:
        """Each is kept as it was when it failed. Its last state no longer shows whether its deletion came first."""
        endings = last_words_of(pod).endings  # none if a controller has stored its crash
        if not endings or pod.metadata.deletion_grace_period_seconds == 0:
            return
        if now - self._swept_at > _SWEEP_SECONDS:
            recent = {
                name: [one for one in some if one.seen > now - _KEPT_SECONDS] for name, some in self._kept.items()
            }
            self._kept, self._swept_at = {name: some for name, some in recent.items() if some}, now
        kept = self._kept.setdefault(pod.metadata.namespace, [])
        failure = _Failure(min(ending.at for ending in endings), pod.metadata.uid, now, pod)
        at = bisect_left(kept, failure[:2])
        if not (at < len(kept) and kept[at].uid == failure.uid):
            kept.insert(at, failure)
            del kept[_MOST_IN_A_NAMESPACE:]

    def since(self, namespace: str, moment: float, now: float) -> list[Pod]:
        return [one.pod for one in self._kept.get(namespace, ()) if one.seen > max(moment, now - _KEPT_SECONDS)]

    async def _list(self, kube: Kube) -> str:
        """Those that failed before this replica began to follow. Returns the version from which to do so."""
        async for page in kube.pages(_PODS, _FAILED):
            for pod in (msgspec.json.decode(item, type=Pod) for item in page.items):
                if any(ending.at > time.time() - _RECENT_SECONDS for ending in last_words_of(pod).endings):
                    self.add(pod, time.monotonic())
        return page.metadata.resource_version

    async def follow(self, kube: Kube) -> None:
        """Until it is cancelled. After an outage of the API server it goes on where it was, if the server still can."""
        version, failures = "", 0
        while True:
            try:
                version = version or await self._list(kube)
                async for change in changes(kube, _PODS, version, _FAILED):
                    version, failures = change.version, 0
                    if change.name and not change.has_gone:
                        self.add(msgspec.json.decode(change.body, type=Pod), time.monotonic())
                version = ""
            except (ApiError, msgspec.DecodeError) as error:
                version = "" if isinstance(error, ApiError) and error.status == 410 else version
                if (failures := failures + 1) == 1:
                    log.warning("Could not follow the pods that fail: %s", error)
            await asyncio.sleep(CONTROLLER.delay(max(failures, 1)))
