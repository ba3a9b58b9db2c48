"""Pods that crashed and were deleted while no controller heard them, as a JobSet's are during a failover.

Each replica follows the cluster's failed pods from its start, so a standby has them when it takes over.
"""

import asyncio
import logging
import time
from collections import defaultdict
from contextlib import aclosing

import msgspec

from rankscope.cluster.pods import Pod
from rankscope.retry import CONTROLLER
from rankscope_operator.kube.client import ONLY_METADATA, ApiError, Kube
from rankscope_operator.kube.following import changes
from rankscope_operator.watches.membership import last_words_of

log = logging.getLogger(__name__)

_PODS = "/api/v1/pods"
_FAILED = {"fieldSelector": "status.phase=Failed"}
_KEPT_SECONDS = 300.0
_MOST_IN_A_NAMESPACE = 2048  # the first to go, since a culprit ends before its peers


class DepartedPods:
    def __init__(self) -> None:
        self._kept = defaultdict[str, list[tuple[float, Pod]]](list)  # by namespace, with when each went

    def add(self, pod: Pod, now: float) -> None:
        if not last_words_of(pod).endings:  # a controller has stored its crash, or it had none
            return
        for namespace in [name for name, pods in self._kept.items() if pods[-1][0] < now - _KEPT_SECONDS]:
            del self._kept[namespace]
        pods = self._kept[pod.metadata.namespace]
        while pods and pods[0][0] < now - _KEPT_SECONDS:
            del pods[0]
        if len(pods) < _MOST_IN_A_NAMESPACE:
            pods.append((now, pod))

    def since(self, namespace: str, moment: float, now: float) -> list[Pod]:
        return [pod for went, pod in self._kept.get(namespace, ()) if went > max(moment, now - _KEPT_SECONDS)]

    async def follow(self, kube: Kube) -> None:
        """Until it is cancelled."""
        failures = 0
        while True:
            try:
                async with aclosing(kube.pages(_PODS, None, 1, ONLY_METADATA)) as pages:
                    version, failures = (await anext(pages)).metadata.resource_version, 0
                async for _, body, is_deleted in changes(kube, _PODS, version, _FAILED):
                    if is_deleted:
                        self.add(msgspec.json.decode(body, type=Pod), time.monotonic())
            except (ApiError, msgspec.DecodeError) as error:
                if (failures := failures + 1) == 1:
                    log.warning("Could not follow the pods that fail: %s", error)
            await asyncio.sleep(CONTROLLER.delay(max(failures, 1)))
