"""What each pod is for in its job. Ranks are compared only with those of the same role. No I/O."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from rankscope.cluster.pods import REPLICA_INDEX, REPLICA_TYPE, Pod
from rankscope.cluster.workloads import RANKLESS_PARTS


@dataclass(frozen=True)
class Role:
    name: str = ""  # empty for the trainers. Each role may number its ranks from 0.
    may_hold_no_rank: bool = False


_LAUNCHER = Role(may_hold_no_rank=True)  # any rank that it does hold is one of the trainers


def _kubeflow_launcher(pod: Pod) -> Role | None:
    labels = pod.metadata.labels
    if labels.get("training.kubeflow.org/job-role") != "launcher":
        return None
    # mpi-operator numbers a launcher that trains too.
    return _LAUNCHER if REPLICA_INDEX not in labels or REPLICA_TYPE in labels else Role()


def _ray_head(pod: Pod) -> Role | None:
    return _LAUNCHER if pod.metadata.labels.get("ray.io/node-type") == "head" else None


def _named_part(pod: Pod) -> Role | None:
    keys = (REPLICA_TYPE, "jobset.sigs.k8s.io/replicatedjob-name", "volcano.sh/task-spec")
    return _LAUNCHER if any(pod.metadata.labels.get(key) in RANKLESS_PARTS for key in keys) else None


# The first that knows the pod gives its role.
ROLES: list[Callable[[Pod], Role | None]] = [
    _kubeflow_launcher,
    _ray_head,
    _named_part,
]


def role_of(pod: Pod) -> Role:
    return next(filter(None, (rule(pod) for rule in ROLES)), Role())


def part_of(pod: Pod) -> str:
    """The name of its kind of pod in its workload. Only their ranks show whether two kinds are two roles."""
    keys = ("jobset.sigs.k8s.io/replicatedjob-name", "volcano.sh/task-spec", "ray.io/group")
    return next(filter(None, map(pod.metadata.labels.get, keys)), "")


def _is_master(pod: Pod) -> bool:
    labels = pod.metadata.labels
    return "master" in (labels.get(REPLICA_TYPE), labels.get("volcano.sh/task-spec"))


def in_rank_order(pods: list[Pod]) -> list[tuple[Pod, int | None]]:
    """Each pod with its place in the job, which is None for a head or a launcher."""

    def natural(pod: Pod) -> tuple[bool, list[tuple[str, int]]]:
        words = re.findall(r"(\D*)(\d*)", pod.metadata.name)
        return not _is_master(pod), [(text, int(digits or -1)) for text, digits in words]

    workers = sorted((pod for pod in pods if not role_of(pod).may_hold_no_rank), key=natural)
    masters = sum(_is_master(pod) for pod in workers)
    places = [None if pod.index is None else pod.index + (0 if _is_master(pod) else masters) for pod in workers]
    if None in places or len(set(places)) < len(places):
        places = list(range(len(workers)))  # no indexes, or several groups that each count from 0
    placed = sorted(zip(workers, places, strict=True), key=lambda pair: pair[1] or 0)
    return [*((pod, None) for pod in pods if role_of(pod).may_hold_no_rank), *placed]
