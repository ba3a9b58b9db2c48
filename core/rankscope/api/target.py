"""Which pods a ProfileSession profiles."""

from enum import StrEnum
from typing import Annotated

from pydantic import ConfigDict, Field

from rankscope.api.model import Model, ObjectName, duration_within, rule, rules
from rankscope.messages import about_settings
from rankscope.messages.text import MAX_FIELD_CHARACTERS
from rankscope.messages.wording import clip

_LABEL = r"[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?"
LabelKey = Annotated[str, Field(max_length=317, pattern=rf"^([a-z0-9][-a-z0-9.]*/)?{_LABEL}$")]
LabelValue = Annotated[str, Field(max_length=63, pattern=rf"^({_LABEL})?$")]


class WorkloadKind(StrEnum):
    JOB = "Job"
    PYTORCH_JOB = "PyTorchJob"
    MPI_JOB = "MPIJob"
    JOB_SET = "JobSet"
    TRAIN_JOB = "TrainJob"
    LEADER_WORKER_SET = "LeaderWorkerSet"
    RAY_CLUSTER = "RayCluster"
    RAY_JOB = "RayJob"
    VOLCANO_JOB = "VolcanoJob"
    HYPERPOD_JOB = "HyperPodPyTorchJob"
    SKY_CLUSTER = "SkyCluster"
    SLURM_JOB = "SlurmJob"
    RENDEZVOUS = "Rendezvous"
    STATEFUL_SET = "StatefulSet"
    DEPLOYMENT = "Deployment"
    POD = "Pod"


class Workload(Model):
    kind: WorkloadKind
    """The workload's kind. Volcano's Job is VolcanoJob, or Job with Volcano's apiVersion."""
    name: ObjectName
    """The workload's name, or a Slurm job's number. It need not exist yet."""
    api_version: Annotated[str, Field(max_length=253)] | None = None
    """Only tells Volcano's Job (batch.volcano.sh/v1alpha1) from the built-in one."""

    @property
    def exact_kind(self) -> WorkloadKind:
        volcano = self.kind is WorkloadKind.JOB and (self.api_version or "").startswith("batch.volcano.sh/")
        return WorkloadKind.VOLCANO_JOB if volcano else self.kind


class Operator(StrEnum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"


class Requirement(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
                "In and NotIn need values; Exists and DoesNotExist take none",
                "values",
            )
        )
    )

    key: LabelKey
    """The label's key."""
    operator: Operator
    """How the label relates to the values."""
    values: Annotated[list[LabelValue], Field(max_length=1024)] | None = None
    """The values, for In and NotIn."""

    def matches(self, labels: dict[str, str]) -> bool:
        found = self.key in labels if not self.values else labels.get(self.key) in self.values
        return found == (self.operator in (Operator.IN, Operator.EXISTS))

    def __str__(self) -> str:
        if self.values:
            return f"{self.key} {self.operator.lower()} ({','.join(self.values)})"
        return self.key if self.operator is Operator.EXISTS else f"!{self.key}"


class Selector(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "(has(self.matchLabels) && size(self.matchLabels) > 0) || "
                "(has(self.matchExpressions) && size(self.matchExpressions) > 0)",
                "an empty selector would take every pod of the namespace; give matchLabels or matchExpressions",
            )
        )
    )

    match_labels: Annotated[dict[str, LabelValue], Field(max_length=64)] | None = None
    """Labels that a pod must have, with these values."""
    match_expressions: Annotated[list[Requirement], Field(max_length=64)] | None = None
    """Further requirements, all of which must hold."""

    def matches(self, labels: dict[str, str]) -> bool:
        return (self.match_labels or {}).items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions or ()
        )

    def __str__(self) -> str:
        """The selector as kubectl's -l and the API take it."""
        pairs = [f"{key}={value}" for key, value in (self.match_labels or {}).items()]
        return ",".join([*pairs, *map(str, self.match_expressions or ())])


class Target(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule("has(self.workload) != has(self.selector)", "give exactly one of workload and selector"),
            rule(
                "!has(self.minPods) || !has(self.maxPods) || self.minPods <= self.maxPods",
                about_settings.MIN_OVER_MAX(),
                "minPods",
            ),
        )
    )

    workload: Workload | None = None
    """A workload of this namespace, whose pods are profiled. Give this or selector."""
    selector: Selector | None = None
    """A label selector for pods of this namespace. Give this or workload."""
    min_pods: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Wait until this many pods are ready to profile. The default is the workload's size, or 1 if that is unknown."""
    max_pods: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Profile only a sample of this many pods, spread over the nodes."""
    timeout: Annotated[str, duration_within("1s", "720h")] = "10m"
    """How long to wait for pods. After it the run goes on with those that are ready, or fails if none is."""

    def __str__(self) -> str:
        """For messages. A selector can have 1.5 MiB, and scrubbing that would hold up the controller."""
        if self.workload:
            return f"{self.workload.kind} {self.workload.name}"
        return clip(f"the selector {self.selector}", MAX_FIELD_CHARACTERS)
