"""Add the sidecar to a pod, and prepare its trainers. A pure function: injecting twice changes nothing."""

import copy
from dataclasses import dataclass, field, replace

from rankscope import names
from rankscope.cluster import Json
from rankscope_operator.settings import InjectionSettings, SidecarSettings
from rankscope_operator.webhook.inject import ascend, nsys, probe, quotas, torch
from rankscope_operator.webhook.inject.editing import ROOT, VOLUME, Sharing, extend, main_container, mount, variables_of
from rankscope_operator.webhook.inject.sidecar_resources import NamespaceRules, NoRoom, sidecar_resources

__all__ = ["Injection", "has_sidecar", "inject"]

_IMAGE_USER = 65532
_OS_LABEL = "kubernetes.io/os"
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_NEVER_TRAINERS = {"istio-proxy", "linkerd-proxy", "vault-agent"}


@dataclass(frozen=True)
class Injection:
    sidecar: SidecarSettings
    options: InjectionSettings
    hub_host: str
    hub_address: str | None
    hub_port: int
    ca: str
    rules: NamespaceRules = field(default_factory=NamespaceRules)
    is_targeted: bool = False  # somebody's ProfileSession waits for the pod


def has_sidecar(pod: Json) -> bool:
    return _sidecar_of(pod) is not None


def _sidecar_of(pod: Json) -> Json | None:
    for container in pod["spec"].get("initContainers") or ():
        if container["name"] == names.SIDECAR and names.HUB_HOST_VARIABLE in variables_of(container):
            return container  # type: ignore[no-any-return]
    return None


def inject(original: Json, injection: Injection) -> Json:
    pod = copy.deepcopy(original)
    metadata, spec = pod.setdefault("metadata", {}), pod["spec"]
    if sidecar := _sidecar_of(pod):
        # A webhook built on an older API drops this field, and the sidecar would then block the pod for ever.
        sidecar["restartPolicy"] = "Always"
        return pod
    if (metadata.get("labels") or {}).get(names.INJECT_LABEL) == names.DISABLED:
        return pod
    annotations = metadata["annotations"] = metadata.get("annotations") or {}
    rules = replace(injection.rules, pods_to_come=quotas.pods_to_come(pod), is_placed=_is_placed_by_kueue(pod))
    injection = replace(injection, rules=rules)
    if obstacle := _obstacle(spec, annotations):
        annotations[names.SKIPPED_ANNOTATION] = obstacle
        return pod
    try:
        sidecar_resources(spec, injection.sidecar, injection.rules)
    except NoRoom as error:
        annotations[names.SKIPPED_ANNOTATION] = str(error)
        if not rules.is_placed:  # or more room in the namespace would be no fix
            annotations[names.SKIPPED_REASON_ANNOTATION] = names.NO_ROOM
        return pod

    chosen = _chosen(spec, annotations)
    sharing = Sharing(annotations)
    _prepare(chosen, metadata.get("labels") or {}, sharing, injection)
    # Last, and never among the containers: KubeRay and Volcano take the first of those for the trainer.
    sidecar = _sidecar(spec, chosen, sharing, injection)
    extend(spec, "initContainers", [*probe.init_containers(spec, sidecar, sharing), sidecar])
    extend(spec, "volumes", volumes := _volumes(sharing))
    # Only ours are listed, so the autoscaler may evict the pod exactly if it could have without them.
    scratch = [volume["name"] for volume in volumes if "emptyDir" in volume]
    annotations[_SAFE_TO_EVICT] = ",".join(filter(None, (annotations.get(_SAFE_TO_EVICT), *scratch)))
    known = {secret.get("name") for secret in spec.get("imagePullSecrets") or ()}
    extend(spec, "imagePullSecrets", [{"name": name} for name in injection.sidecar.pull_secrets if name not in known])
    return pod


def _is_placed_by_kueue(pod: Json) -> bool:
    """A bare pod is itself what Kueue admits, and is counted with the sidecar."""
    gates = {gate["name"] for gate in pod["spec"].get("schedulingGates") or ()}
    is_bare = "kueue.x-k8s.io/admission" in gates and not pod["metadata"].get("ownerReferences")
    return "kueue.x-k8s.io/topology" in gates and not is_bare


def _prepare(chosen: list[Json], labels: Json, sharing: Sharing, injection: Injection) -> None:
    """Kineto would take CUPTI from nsys, and its variable switches torch_npu to another mode. So a pod gets one."""
    wants_nsys, wants_ascend = (
        sharing.annotations.get(key) == names.ENABLED for key in (names.NSYS_ANNOTATION, names.ASCEND_ANNOTATION)
    )
    refusal = None
    if wants_nsys and wants_ascend:
        refusal = f"It has both {names.NSYS_ANNOTATION} and {names.ASCEND_ANNOTATION}. Remove one."
    elif wants_nsys:
        refusal = nsys.prepare(main_container(chosen, sharing.annotations), sharing)
    elif wants_ascend:
        refusal = ascend.prepare(chosen, sharing)
    else:
        torch.prepare(chosen, labels, sharing, injection.options, injection.is_targeted)
    if refusal:
        sharing.annotations[names.SKIPPED_ANNOTATION] = refusal
        sharing.sidecar_variables[names.UNPREPARED_VARIABLE] = refusal
    for container in chosen:
        output = sharing.folder(container, names.OUTPUT_FOLDERS_VARIABLE, "output")
        # First, so that the container's own variables can be made from it.
        if names.OUTPUT_DIR_VARIABLE not in variables_of(container):
            container["env"] = [{"name": names.OUTPUT_DIR_VARIABLE, "value": output}, *(container.get("env") or ())]


def _named_containers(annotations: Json) -> list[str]:
    return str(annotations.get(names.CONTAINERS_ANNOTATION, "")).replace(",", " ").split()


def _chosen(spec: Json, annotations: Json) -> list[Json]:
    if named := _named_containers(annotations):
        return [container for container in spec["containers"] if container["name"] in named]
    return [container for container in spec["containers"] if not _is_a_helper(container)]


def _is_a_helper(container: Json) -> bool:
    """Argo's executor is a pod's first container, and also starts the step's own command in another."""
    name, program = container["name"], (container.get("command") or [""])[0]
    is_argo_s = name == "wait" and program.endswith("argoexec")
    return name in _NEVER_TRAINERS or name.startswith("flyte-copilot-") or is_argo_s


def _obstacle(spec: Json, annotations: Json) -> str | None:
    """Why injecting would make the pod invalid, or be of no use."""
    everything = [*spec["containers"], *(spec.get("initContainers") or ())]
    if _runs_on_windows(spec):
        return "It runs on Windows."
    for name in (container["name"] for container in everything):
        if name == names.SIDECAR or probe.is_our_container(name):
            return f"It has a container of its own named {name}."
    if any(
        volume["name"].startswith(VOLUME) and _is_our_volume(volume["name"]) for volume in spec.get("volumes") or ()
    ):
        return f"It has a volume whose name Rankscope needs ({VOLUME}config, -token, -state, -output, -c0 and so on)."
    if not (chosen := _chosen(spec, annotations)):
        return f"It has no container that {names.CONTAINERS_ANNOTATION} or the default would choose."
    mounts = [mount["mountPath"] for container in chosen for mount in container.get("volumeMounts") or ()]
    if any(f"{path}/".startswith(f"{ROOT}/") for path in mounts):
        return f"It mounts a volume of its own at {ROOT}."
    return None


def _runs_on_windows(spec: Json) -> bool:
    def rules_out_linux(expression: Json) -> bool:
        has_linux = "linux" in (expression.get("values") or ())
        return (expression["key"], expression["operator"]) == (_OS_LABEL, "NotIn" if has_linux else "In")

    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}).get("nodeSelectorTerms") or ()
    # Any one term may place the pod, and all of a term's expressions must hold.
    by_affinity = terms and all(any(map(rules_out_linux, term.get("matchExpressions") or ())) for term in terms)
    named = (spec.get("os") or {}).get("name"), (spec.get("nodeSelector") or {}).get(_OS_LABEL)
    return bool(by_affinity) or "windows" in named


def _is_our_volume(name: str) -> bool:
    suffix = name.removeprefix(VOLUME)
    return suffix in ("config", "token", "state", "output", probe.PROGRAM_VOLUME) or (
        suffix[:1] == "c" and suffix[1:].isdigit()
    )


def _volumes(sharing: Sharing) -> list[Json]:
    """The kubelet makes all that a trainer needs, so it never waits for the sidecar. A sizeLimit would evict it."""
    items = [
        {"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}
        for path, key in sharing.files.items()
    ]
    token = {"audience": names.TOKEN_AUDIENCE, "expirationSeconds": 3600, "path": "token"}
    in_memory = ["state", *([probe.PROGRAM_VOLUME] if any(sharing.probed.values()) else [])]
    return [
        *({"name": VOLUME + folder, "emptyDir": {}} for folder in sharing.folders),
        *([{"name": f"{VOLUME}config", "downwardAPI": {"items": items}}] if items else []),
        {"name": f"{VOLUME}token", "projected": {"sources": [{"serviceAccountToken": token}]}},
        *({"name": VOLUME + name, "emptyDir": {"medium": "Memory"}} for name in in_memory),
    ]


def _sidecar(spec: Json, chosen: list[Json], sharing: Sharing, injection: Injection) -> Json:
    variables = {
        names.HUB_HOST_VARIABLE: injection.hub_host,
        names.HUB_ADDRESS_VARIABLE: injection.hub_address,
        names.HUB_PORT_VARIABLE: str(injection.hub_port),
        names.HUB_CA_VARIABLE: injection.ca,
        names.TOKEN_FILE_VARIABLE: f"{ROOT}/token/token",
        names.STATE_DIR_VARIABLE: f"{ROOT}/state",
        **sharing.sidecar_variables,
    }
    # The trainer's UID, where it is known, can read traces whatever the trainer's umask.
    security = (spec.get("securityContext") or {}) | (
        main_container(chosen, sharing.annotations).get("securityContext") or {}
    )
    user = security.get("runAsUser") or injection.sidecar.run_as_user
    if not user and (spec.get("securityContext") or {}).get("runAsUser") == 0:
        user = _IMAGE_USER  # the kubelet would refuse the inherited root, and the pod would never start
    return {
        "name": names.SIDECAR,
        "image": injection.sidecar.image,
        "imagePullPolicy": injection.sidecar.pull_policy,
        "command": ["rankscope-sidecar"],
        "restartPolicy": "Always",
        "env": [
            *({"name": name, "value": value} for name, value in variables.items() if value),
            {"name": names.MEMORY_LIMIT_VARIABLE, "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}},
        ],
        "resources": sidecar_resources(spec, injection.sidecar, injection.rules),
        "securityContext": {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        # Pod Security's restricted level demands a profile, and OpenShift's anyuid forbids one.
        | ({"seccompProfile": {"type": "RuntimeDefault"}} if security.get("seccompProfile") else {})
        | ({"runAsUser": user} if user else {}),
        "volumeMounts": [*map(mount, sharing.folders), mount("token", read_only=True), mount("state")],
    }
