"""Which new pods an unfinished ProfileSession is waiting for, and so get the sidecar without a label."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from pydantic import ValidationError

from rankscope import names
from rankscope.api.target import Target
from rankscope.cluster import Json, workloads
from rankscope.cluster.jobs import would_join
from rankscope.cluster.pods import Pod
from rankscope_operator.fairness import session_quota
from rankscope_operator.generations import is_at_work, needs_a_run
from rankscope_operator.kube.client import ApiError, Kube
from rankscope_operator.kube.targets import find_pod_set

_LOOKUP_SECONDS = 1.0  # well inside the timeout that the chart gives the webhook
_LOOKUP_KEPT_SECONDS = 5.0


@dataclass
class _PendingTarget:
    target: Target
    known: workloads.PodSet | None  # unless only the workload's object can say
    pods: workloads.PodSet | None = None
    looked_up: float = 0


def _may_be_named_after(target: Target, metadata: Json) -> bool:
    name: str = metadata.get("name") or metadata.get("generateName") or ""
    return target.workload is not None and name.startswith(target.workload.name)


class PendingTargets:
    """The targets of the unfinished ProfileSessions."""

    def __init__(self, kube: Kube, most_sessions: int) -> None:
        self._kube = kube
        self._quota = session_quota(most_sessions)  # the controller refuses the same ones, but may be away
        self._by_namespace: dict[str, dict[str, _PendingTarget]] = {}

    def observe(self, body: Json, deleted: bool) -> None:
        metadata = body["metadata"]
        targets = self._by_namespace.setdefault(metadata["namespace"], {})
        targets.pop(metadata["name"], None)
        self._quota.release(metadata["namespace"], metadata["name"])
        is_waiting = not deleted and needs_a_run(body) and not body["spec"].get("checkOnly")
        # Nobody has asked for a watch's capture, so it must not change the pods that a job creates meanwhile.
        is_automatic = names.WATCH_LABEL in (metadata.get("labels") or {})
        if is_waiting and not self._quota.claim(body, is_at_work(body)) and not is_automatic:
            with suppress(ValidationError):
                target = Target.model_validate(body["spec"]["target"])
                targets[metadata["name"]] = _PendingTarget(target, workloads.pod_set(target, None))
        if not targets:
            del self._by_namespace[metadata["namespace"]]

    async def want(self, namespace: str, pod: Json) -> bool:
        metadata = pod["metadata"]

        def holds_it(pods: workloads.PodSet | None) -> bool:
            if pods and pods.job:
                new = msgspec.convert({"metadata": metadata | {"name": "", "uid": ""}, "spec": pod["spec"]}, Pod)
                return would_join(new, pods.job)
            return pods is not None and pods.contains(metadata.get("name"), metadata.get("labels") or {})

        targets, now = self._by_namespace.get(namespace, {}).values(), time.monotonic()
        if any(holds_it(pending.known) for pending in targets):
            return True
        # The lookups share a second, so those of the pod's own workload go first.
        unknown = [pending for pending in targets if not pending.known]
        unknown.sort(key=lambda pending: not _may_be_named_after(pending.target, metadata))
        return any(
            map(
                holds_it,
                await asyncio.gather(*(self._pods_of(namespace, pending_target, now) for pending_target in unknown)),
            )
        )

    async def _pods_of(self, namespace: str, pending: _PendingTarget, now: float) -> workloads.PodSet | None:
        if pending.pods is None or now - pending.looked_up > _LOOKUP_KEPT_SECONDS:
            with suppress(ApiError, TimeoutError):
                pending.looked_up = now
                async with asyncio.timeout(_LOOKUP_SECONDS):
                    pending.pods = await find_pod_set(self._kube, namespace, pending.target)
        return pending.pods
