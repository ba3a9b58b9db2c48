"""Ask the API server for a target's workload and pods."""

from rankscope.api.target import Target
from rankscope.cluster import workloads
from rankscope.cluster.pods import Pod, parse_pods
from rankscope.cluster.workloads import PodSet
from rankscope_operator.kube.client import ApiError, Kube


async def find_pod_set(kube: Kube, namespace: str, target: Target) -> PodSet | None:
    found = None
    for path in workloads.object_paths(target, namespace):
        try:
            found = found or await kube.find(path)
        except ApiError as error:
            if error.is_retryable or workloads.pod_set(target, None) is None:
                raise
    return workloads.pod_set(target, found)


async def list_pods(kube: Kube, namespace: str, pods: PodSet) -> list[Pod]:
    return parse_pods(await kube.raw("GET", f"/api/v1/namespaces/{namespace}/pods", query=pods.query))
