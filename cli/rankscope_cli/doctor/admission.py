"""Dry runs: what the API server, with all its webhooks, quotas and policies, would make of an injected pod."""

import copy
from dataclasses import dataclass
from functools import partial

from rankscope import names
from rankscope.api.target import WorkloadKind
from rankscope.client.kube.connection import ApiRefused, Connection
from rankscope.client.targets.inventory import HOW_TO_INJECT, Entry, has_inject_label
from rankscope.cluster import Json, workloads
from rankscope.messages.wording import clip
from rankscope_cli.doctor.model import Check, Result

ROOM_ADVICE = "Give the namespace's quota and limits room for the sidecar, or lower the chart's sidecar.resources."

# It passes the Pod Security level restricted, and a quota that wants resources stated.
PROBE: Json = {
    "metadata": {"labels": {names.INJECT_LABEL: names.ENABLED}},
    "spec": {
        "containers": [
            {
                "name": "trainer",
                "image": "never-pulled",
                "resources": {"limits": {"cpu": "100m", "memory": "128Mi"}, "requests": {"cpu": "50m"}},
                "securityContext": {
                    "runAsNonRoot": True,
                    "allowPrivilegeEscalation": False,
                    "capabilities": {"drop": ["ALL"]},
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            }
        ]
    },
}


@dataclass(frozen=True)
class Trial:
    pod: Json | None = None  # as it would be admitted
    refusal: str | None = None
    is_our_fault: bool = False  # it is admitted without the sidecar
    needs_label: bool = False  # with only its own labels, it gets no sidecar

    @property
    def sidecar(self) -> Json | None:
        containers = self.pod["spec"].get("initContainers", ()) if self.pod else ()
        return next((item for item in containers if item["name"] == names.SIDECAR and "restartPolicy" in item), None)

    @property
    def note(self) -> str | None:
        """What the webhook left undone, in its own words."""
        return (self.pod["metadata"].get("annotations") or {}).get(names.SKIPPED_ANNOTATION) if self.pod else None

    @property
    def fix(self) -> str:
        annotations = (self.pod["metadata"].get("annotations") or {}) if self.pod else {}
        refusal = self.refusal or ""  # in the API server's words
        if (
            annotations.get(names.SKIPPED_REASON_ANNOTATION) == names.NO_ROOM
            or "quota" in refusal
            or "LimitRange" in refusal
        ):
            return ROOM_ADVICE
        if self.refusal:
            return (
                f"Have that policy allow the containers {names.SIDECAR}*, or change the chart's sidecar values to suit "
                "it. Until then, do not label these pods: they could not be created."
            )
        return "Change that in the pod template. See docs/guides/workloads.md."


def _as_pod(template: Json, label: str | None) -> Json:
    metadata, spec = template.get("metadata") or {}, copy.deepcopy(template["spec"])
    for key in "nodeName", "ephemeralContainers":
        spec.pop(key, None)
    # A StatefulSet's claims, and what some operators add, are mounted by the template but not declared in it.
    containers = [*spec["containers"], *(spec.get("initContainers") or ())]
    mounted = {mount["name"] for container in containers for mount in container.get("volumeMounts") or ()}
    volumes = spec.get("volumes") or []
    spec["volumes"] = volumes + [
        {"name": name, "emptyDir": {}} for name in mounted - {item["name"] for item in volumes}
    ]
    marks = {
        "labels": (metadata.get("labels") or {}) | ({names.INJECT_LABEL: label} if label else {}),
        "annotations": metadata.get("annotations") or {},
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "rankscope-doctor-", **marks}, "spec": spec}


def try_pod(cluster: Connection, template: Json) -> Trial:
    def admit(label: str | None) -> Json:
        return cluster.call("try a pod", cluster.path("pods"), {"dryRun": "All"}, "POST", _as_pod(template, label))

    try:
        labelled = admit(names.ENABLED)
        as_it_is = labelled if has_inject_label(template) else admit(None)
        return Trial(labelled, needs_label=Trial(as_it_is).sidecar is None)
    except ApiRefused as error:
        refusal = clip(error.said.partition("is forbidden: ")[2] or error.said, 500)
    try:
        admit(names.DISABLED)
    except ApiRefused:
        return Trial(refusal=refusal)
    return Trial(refusal=refusal, is_our_fault=True)


def _as_its_controller_labels_it(template: Json, entry: Entry) -> Json:
    """By that label, the webhook tells a batch workload's pod from a web server's."""
    workload, metadata = entry.target.workload, template.get("metadata") or {}
    if workload is None or workload.kind is WorkloadKind.POD:
        return template
    kind = WorkloadKind.RAY_CLUSTER if workload.kind is WorkloadKind.RAY_JOB else workload.exact_kind
    added = {label: workload.name[:63].rstrip("-.")} if (label := workloads.name_label(kind)) else {}
    return template | {"metadata": metadata | {"labels": added | (metadata.get("labels") or {})}}


def try_workload(cluster: Connection, entry: Entry) -> list[Trial]:
    """Each of its pod templates; or where it has none to read, one of its pods."""
    templates = list(workloads.pod_templates((entry.body or {}).get("spec")))
    if not templates and entry.all_pods:
        name = (entry.workers or entry.all_pods)[0].metadata.name
        try:
            pod = cluster.call(f"read the pod {name}", cluster.path("pods", name))
        except ApiRefused as error:
            return [Trial(refusal=error.said)]
        if Trial(pod).sidecar:
            return [Trial(pod)]
        templates = [pod]
    return [try_pod(cluster, _as_its_controller_labels_it(template, entry)) for template in templates]


def check_trials(entry: Entry, trials: list[Trial]) -> Check:
    check = partial(Check, "dry run")
    if not trials:
        return check(Result.SKIPPED, f"{entry.reference} has no pod template and no pod to try.")
    if trial := next((trial for trial in trials if trial.is_our_fault), None):
        return check(Result.FAILED, f"Its pod is refused once it has the sidecar: {trial.refusal}", trial.fix)
    if trial := next((trial for trial in trials if trial.note), None):
        return check(Result.FAILED, f"The webhook cannot prepare its pod. {trial.note}", trial.fix)
    if trial := next((trial for trial in trials if trial.refusal), None):
        return check(Result.SKIPPED, f"One more pod of it is refused, with and without the sidecar: {trial.refusal}")
    if not all(trial.sidecar for trial in trials):
        return check(Result.SKIPPED, "The webhook added no sidecar to try; see above.")
    if all(trial.needs_label for trial in trials):
        return check(
            Result.WARNING, "Its new pods get no sidecar. With the label they would, and be admitted.", HOW_TO_INJECT
        )
    return check(Result.OK, "A new pod of it would be admitted with the sidecar.")
