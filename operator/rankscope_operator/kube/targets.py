"""Ask the API server for a target's workload and pods."""

from rankscope.api.target import Target
from rankscope.cluster import workloads
from rankscope.cluster.pods import Pod
from rankscope.cluster.workloads import PodSet
from rankscope_operator.kube.client import ApiError, Kube

_LONGEST_QUERY = 4096  # characters. Proxies in front of an API server refuse a long URL.


async def find_pod_set(kube: Kube, namespace: str, target: Target) -> PodSet | None:
    found = None
    for path in workloads.object_paths(target, namespace):
        try:
            found = found or await kube.find(path)
        except ApiError as error:
            if error.is_retryable or workloads.pod_set(target, None) is None:
                raise
    return workloads.pod_set(target, found)


async def list_pods(kube: Kube, namespace: str, pods: PodSet, page_seconds: float | None = None) -> list[Pod]:
    path, query = f"/api/v1/namespaces/{namespace}/pods", pods.query
    if sum(map(len, query.values())) <= _LONGEST_QUERY:
        return await kube.items(path, query, Pod, page_seconds)
    listed = await kube.items(path, None, Pod, page_seconds)
    return [pod for pod in listed if pods.contains(pod.metadata.name, pod.metadata.labels)]
