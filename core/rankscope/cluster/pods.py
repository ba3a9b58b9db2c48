"""The parts of a pod that Rankscope reads, and what they say about the ranks in it. No I/O."""

import re
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec

from rankscope import names
from rankscope.cluster import launchers
from rankscope.cluster.quantities import quantity

DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
REPLICA_TYPE = "training.kubeflow.org/replica-type"
REPLICA_INDEX = "training.kubeflow.org/replica-index"
_TRACERS = {
    "torch": names.FOLDERS_VARIABLE,
    "nsys": names.NSYS_FOLDERS_VARIABLE,
    "ascend": names.ASCEND_FOLDERS_VARIABLE,
}
_SIGNS_OF_PREPARATION = ("KINETO_USE_DAEMON", "RANKSCOPE_KINETO_USE_DAEMON", "PROF_CONFIG_PATH")
_INDEX_KEYS = (
    REPLICA_INDEX,
    "batch.kubernetes.io/job-completion-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "volcano.sh/task-index",
    "apps.kubernetes.io/pod-index",
)


class _Part(msgspec.Struct, rename="camel", frozen=True, gc=False):
    pass


class Variable(_Part, frozen=True):
    name: str
    value: str = ""
    value_from: _Part | None = None


class SecurityContext(_Part, frozen=True):
    privileged: bool = False


class Container(_Part, frozen=True):
    name: str
    image: str = ""
    command: list[str] = []
    args: list[str] = []
    env: list[Variable] = []
    resources: dict[str, Any] = {}
    target_container_name: str | None = None
    security_context: SecurityContext = SecurityContext()
    restart_policy: str | None = None

    def variable(self, name: str) -> str | None:
        return next((variable.value for variable in self.env if variable.name == name), None)

    @property
    def variables(self) -> dict[str, str]:
        """One that only the kubelet can read has a reference to itself."""
        return {item.name: f"$({item.name})" if item.value_from else item.value for item in self.env}

    @property
    def storage_limit(self) -> int:
        return int(quantity((self.resources.get("limits") or {}).get("ephemeral-storage") or 0))


class Owner(_Part, frozen=True):
    kind: str
    name: str = ""


class Metadata(_Part, frozen=True):
    name: str
    uid: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: datetime | None = None
    deletion_timestamp: str | None = None
    owner_references: list[Owner] = []
    deletion_grace_period_seconds: int | None = None
    namespace: str = ""


class Gate(_Part, frozen=True):
    name: str


class PodSpec(_Part, frozen=True):
    containers: list[Container]
    init_containers: list[Container] = []
    ephemeral_containers: list[Container] = []
    host_network: bool = False
    host_pid: bool = msgspec.field(default=False, name="hostPID")
    node_name: str | None = None
    scheduling_gates: list[Gate] = []


class ContainerStatus(_Part, frozen=True):
    name: str
    state: dict[str, Any] = {}
    last_state: dict[str, Any] = {}
    started: bool | None = None

    @property
    def ending(self) -> dict[str, Any]:
        """Its latest, also if it has been started again. Empty if it has never ended."""
        return self.state.get("terminated") or self.last_state.get("terminated") or {}


class PodCondition(_Part, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class PodStatus(_Part, frozen=True):
    phase: str = "Pending"
    reason: str = ""  # with the message, why the kubelet has ended the pod
    message: str = ""
    start_time: datetime | None = None
    conditions: list[PodCondition] = []
    init_container_statuses: list[ContainerStatus] = []
    ephemeral_container_statuses: list[ContainerStatus] = []
    container_statuses: list[ContainerStatus] = []


class Pod(_Part, frozen=True):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = PodStatus()

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_leaving(self) -> bool:
        return self.has_ended or self.metadata.deletion_timestamp is not None

    def condition(self, kind: str) -> PodCondition | None:
        return next((condition for condition in self.status.conditions if condition.type == kind), None)

    @property
    def sidecars(self) -> list[str]:
        """The init containers that run beside the others, ours among them."""
        return [container.name for container in self.spec.init_containers if container.restart_policy == "Always"]

    @property
    def failed_init_containers(self) -> list[ContainerStatus]:
        """Those that the pod has failed with. A sidecar is killed at the end of any pod."""
        statuses = self.status.init_container_statuses if self.status.phase == "Failed" else ()
        failed = (status for status in statuses if status.state.get("terminated", {}).get("exitCode"))
        return [status for status in failed if status.name not in self.sidecars]

    @property
    def is_stopped_by_its_queue(self) -> bool:
        """Kueue preempts a workload that it cannot suspend by deleting its pods, one after another."""
        return (target := self.condition("TerminationTarget")) is not None and target.status == "True"

    @property
    def sidecar(self) -> Container | None:
        return next((item for item in self.spec.init_containers if item.variable(names.HUB_HOST_VARIABLE)), None)

    @property
    def is_injected(self) -> bool:
        return self.sidecar is not None

    @property
    def tracer(self) -> str | None:
        """The collector that the webhook prepared it for, of the three that exclude each other."""
        sidecar = self.sidecar
        return next((name for name, folders in _TRACERS.items() if sidecar and sidecar.variable(folders)), None)

    @property
    def is_unguarded(self) -> bool:
        """Whether its trainers would crash if they ended inside a torch window."""
        has_probe = any(container.name == names.PROBE_INSTALLER for container in self.spec.init_containers)
        has_exit_guard = names.GUARD_SOURCE_ANNOTATION in self.metadata.annotations  # from an earlier release
        return self.tracer == "torch" and not has_probe and not has_exit_guard

    @property
    def default(self) -> Container:
        """The container that kubectl would choose."""
        named = self.metadata.annotations.get(DEFAULT_CONTAINER)
        return next((item for item in self.spec.containers if item.name == named), self.spec.containers[0])

    @property
    def default_container(self) -> str:
        return self.default.name

    @property
    def workflows(self) -> list[str]:
        """The names of Argo's or Flyte's, of which it is a step."""
        return [owner.name for owner in self.metadata.owner_references if owner.kind.lower().endswith("workflow")]

    @property
    def is_a_slurm_node(self) -> bool:
        """Slinky's, whose slurmd runs one job after another."""
        return any(owner.kind == "NodeSet" for owner in self.metadata.owner_references)

    @property
    def ephemeral_agents(self) -> list[Container]:
        return [
            container
            for container in self.spec.ephemeral_containers
            if container.name.startswith(names.EPHEMERAL_CONTAINER)
        ]

    @property
    def running_ephemeral_agent(self) -> Container | None:
        ended = {status.name for status in self.status.ephemeral_container_statuses if "terminated" in status.state}
        return next((container for container in self.ephemeral_agents if container.name not in ended), None)

    @property
    def index(self) -> int | None:
        """Its number among the pods of its replica type."""
        return index_in(self.metadata.annotations | self.metadata.labels)

    @property
    def launched_ranks(self) -> int | None:
        """How many processes torchrun is told to start, where the spec gives a plain number."""
        total = 0
        for container in self.spec.containers:
            if all(container.variable(name) is None for name in _SIGNS_OF_PREPARATION):
                continue
            command = " ".join([*container.command, *container.args])
            command = re.sub(r"\$\((\w+)\)", lambda found: container.variable(found[1]) or found[0], command)  # noqa: B023
            total += launchers.launched_ranks(command, container.variable("PET_NPROC_PER_NODE")) or 0
        return total or None

    @property
    def launcher_levels(self) -> int:
        command = " ".join(word for container in self.spec.containers for word in (*container.command, *container.args))
        return launchers.launcher_levels(command)

    @property
    def storage_limit(self) -> int | None:
        """The kubelet evicts a pod whose emptyDirs, logs and layers pass its containers' limits at their peak."""
        sidecars = most = 0
        for container in self.spec.init_containers:
            most = max(most, sidecars + container.storage_limit)
            if container.restart_policy == "Always":
                sidecars += container.storage_limit
        return max(most, sidecars + sum(container.storage_limit for container in self.spec.containers)) or None


def index_in(marks: Mapping[str, str]) -> int | None:
    """`marks` are a pod's annotations and labels."""
    found = (marks[key] for key in _INDEX_KEYS if key in marks)
    return next((int(text) for text in found if re.fullmatch(r"[0-9]{1,6}", text)), None)


class _ListMetadata(_Part, frozen=True):
    rest: str = msgspec.field(default="", name="continue")


class PodPage(_Part, frozen=True):
    items: list[Pod]
    metadata: _ListMetadata = _ListMetadata()


@lru_cache(256)
def _container(encoded: bytes) -> Container:
    return msgspec.msgpack.decode(encoded, type=Container)


def parse_to_keep(body: bytes | msgspec.Raw) -> Pod:
    """Pods that come in a row share their equal containers, which are most of a pod's memory."""
    pod = msgspec.json.decode(body, type=Pod)
    for containers in (pod.spec.containers, pod.spec.init_containers):
        containers[:] = (_container(msgspec.msgpack.encode(container)) for container in containers)
    return pod


def parse_page(body: bytes) -> PodPage:
    return msgspec.json.decode(body, type=PodPage)
