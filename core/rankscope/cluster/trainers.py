"""Which pods can be trainers, and so are prepared by their namespace's label. No I/O."""

import re

from rankscope import names
from rankscope.cluster import Json, launchers
from rankscope.cluster.quantities import quantity

# Not every extended resource: a web server may have a network interface or a FUSE device of its own.
_ACCELERATOR = re.compile(
    r"gpu|accelerator|ascend|neuron|gaudi|spyre|tenstorrent|^(nvidia|amd)\.com/(?!.*(rdma|hostdev|sriov|mlnx))"
    r"|\bv?([thinpx]pu|mlu|[dg]cu)(?![a-z])",
    re.IGNORECASE,
)
_GPU_SHARES = ("gpu-fraction", "gpu-memory")  # annotations, with which Run:ai and KAI give a part of a GPU
_BATCH_OWNER = re.compile(
    r".*(job|jobset|workflow)|raycluster|sparkapplication|appwrapper|nodeset|taskaction", re.IGNORECASE
)
# For pods whose direct owner says nothing, as a LeaderWorkerSet's StatefulSet does, or that have none.
_BATCH_LABELS = (
    "batch.kubernetes.io/job-name",
    "training.kubeflow.org/job-name",
    "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/name",
    "ray.io/cluster",
    "volcano.sh/job-name",
    "kueue.x-k8s.io/pod-group-name",
    "HPJob",
    "skypilot-cluster",
    "skypilot-cluster-name",
)


def can_train(pod: Json) -> bool:
    metadata, spec = pod.get("metadata") or {}, pod["spec"]
    annotations = metadata.get("annotations") or {}
    return (
        any(_BATCH_OWNER.fullmatch(owner["kind"]) for owner in metadata.get("ownerReferences") or ())
        or any(label in (metadata.get("labels") or {}) for label in _BATCH_LABELS)
        or any(key in annotations for key in _GPU_SHARES)
        or any(map(_names_a_rendezvous, spec["containers"]))
        or names.ENABLED in (annotations.get(names.NSYS_ANNOTATION), annotations.get(names.ASCEND_ANNOTATION))
        or bool(spec.get("resourceClaims"))
        or any(map(looks_like_a_trainer, spec["containers"]))
    )


def _names_a_rendezvous(container: Json) -> bool:
    return {variable["name"] for variable in container.get("env") or ()} >= {"MASTER_ADDR", "WORLD_SIZE"}


def words_of(container: Json) -> list[str]:
    """Its command and arguments, as far as the spec gives them."""
    return [*(container.get("command") or ()), *(container.get("args") or ())]


def looks_like_a_trainer(container: Json) -> bool:
    """It has an accelerator, or runs a launcher of ranks. A LimitRange may give every container zero GPUs."""
    resources = container.get("resources") or {}
    amounts = (resources.get("requests") or {}) | (resources.get("limits") or {})
    return (
        any(_ACCELERATOR.search(name) and quantity(amount) for name, amount in amounts.items())
        or bool(resources.get("claims"))
        or launchers.launcher_levels(" ".join(words_of(container))) > 0
    )
